// What `kiln tune` found. docs/tuning.md says how it is found, stored and used.
#pragma once

#include <string>

namespace kiln {

/// The kernels that are fastest for one shape on one model of device, as `KernelOptions` forces
/// them: such as "hopper:keys=96:stages=2". One that is empty is the default.
struct Tuning {
  std::string prefill{}, decode{};

  bool operator==(const Tuning&) const = default;
};

}  // namespace kiln
