#pragma once

#include <functional>

#include "cli/report.h"

namespace kiln::cli {

struct Invocation {
  std::function<Report()> command;  ///< For --help and --version too.
  bool json = false;
};

/// Throws `invalid_argument` for bad usage.
Invocation parse_arguments(int argc, const char* const* argv);

}  // namespace kiln::cli
