#pragma once

#include "lib/kernels/config.h"

namespace kiln {

/// Of a block that merges splits: four columns for each thread.
inline int merged_heads(const Problem& problem) {
  return std::max(4 * pack_threads / problem.v_head_dim, 1);
}

// The public merge of two results, which is a launch by itself.
KernelSpec merge_pair_kernel(DType dtype, const TargetInfo& target);
/// The arguments are valid.
void bind_merge_pair(const MergeArguments& arguments, Command& command);

}  // namespace kiln
