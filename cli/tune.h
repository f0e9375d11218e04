// kiln tune: find the fastest knobs for some shapes on this device, and store them.
#pragma once

#include "cli/report.h"
#include "kiln/prewarm.h"
#include "reference/workload.h"

namespace kiln::cli {

struct TuneFlags {
  std::vector<std::string> files{};
  ShapeChoices choices{};
  /// Every combination is timed. One that is empty takes sizes that suit the phase and the device.
  std::vector<std::int64_t> batch{}, seq{}, q_len{};
  std::int64_t window_left = 1023;
  std::vector<reference::GivenValue> values{};
  bool dry_run = false;
  bool reset = false;
};

Report tune(const TuneFlags& flags);

}  // namespace kiln::cli
