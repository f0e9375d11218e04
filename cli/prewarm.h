// kiln prewarm: fill the cache for some models and targets, with no device.
#pragma once

#include "cli/report.h"
#include "kiln/prewarm.h"

namespace kiln::cli {

struct PrewarmFlags {
  std::vector<std::string> files{};
  ShapeChoices choices{};
  int jobs = 0;  ///< 0: one for each CPU.
  bool dry_run = false;
};

/// Also prints what was assumed, and what was not understood.
PrewarmPlan read_plan(const std::vector<std::string>& files, const ShapeChoices& choices);

Report prewarm(const PrewarmFlags& flags);

}  // namespace kiln::cli
