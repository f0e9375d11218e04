#pragma once

#include "lib/kernels/config.h"

namespace kiln {

// The public merge of two results, which is a launch by itself.
KernelSpec merge_pair_kernel(DType dtype, const TargetInfo& target);
/// The arguments are valid.
void bind_merge_pair(const MergeArguments& arguments, Command& command);

}  // namespace kiln
