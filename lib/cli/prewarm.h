// kiln prewarm: fill the cache for some targets, with no device.
#pragma once

#include "lib/cli/commands.h"

namespace kiln::cli {

struct PrewarmFlags : ShapeFlags {
  KernelOptions kernel{};              ///< But for its target.
  std::vector<std::string> targets{};  ///< If empty: this machine's.
  int jobs = 0;                        ///< 0: one for each CPU thread.
  bool dry_run = false;
};

Report prewarm(const PrewarmFlags& flags);

}  // namespace kiln::cli
