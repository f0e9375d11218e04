// kiln cache: inspect, maintain and ship the cache.
#pragma once

#include "lib/cli/commands.h"

namespace kiln::cli {

struct ShowFlags {
  std::string key{};
  bool source = false;
  std::optional<std::string> binary_file{};
};

Report cache_list();
Report cache_show(const ShowFlags& flags);
Report cache_stats();

}  // namespace kiln::cli
