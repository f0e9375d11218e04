#pragma once

#include "lib/kernels/config.h"

namespace kiln {

// The public `quantize`, which is a launch by itself.
KernelSpec quantize_kernel(DType dtype, const TargetInfo& target);
/// The arguments are valid, and not empty.
void bind_quantize(const QuantizeArguments& arguments, const TargetInfo& target, Command& command);

}  // namespace kiln
