// Tile policy: the parameters with which each template is instantiated.
#pragma once

#include <cstdint>

#include "kiln/target.h"
#include "lib/select/choice.h"
#include "lib/shape/problem.h"

namespace kiln {

enum class Phase : std::uint8_t { prefill, decode };

constexpr std::string_view name(Phase phase) {
  return phase == Phase::prefill ? "prefill" : "decode";
}

struct Request {
  const Problem& problem;
  const TargetInfo& target;
  Phase phase;
  Choice choice;
};

// The result may need more shared memory than the target has, if even the smallest tiling does.
KernelSpec hopper_kernel(const Request& request);
KernelSpec tile_kernel(const Request& request);
KernelSpec block_kernel(const Request& request);
KernelSpec warp_kernel(const Request& request);
KernelSpec cpu_kernel(const Request& request);

/// Lets a kernel run `MergeSplits`.
void add_merge(KernelSpec& spec, const Problem& problem);

KernelSpec merge_splits_kernel(const Problem& problem, const TargetInfo& target);
KernelSpec merge_pair_kernel(DType dtype, const TargetInfo& target);
KernelSpec append_kernel(const Problem& problem, const TargetInfo& target);

}  // namespace kiln
