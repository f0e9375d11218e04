#pragma once

#include "lib/kernels/config.h"

namespace kiln {

// The public write of a cache, which is a launch by itself, on the binary of the append.

/// Keeps of a shape only what that binary depends on. Throws unless it is paged, and has no RoPE.
Shape written_shape(const Shape& shape, DType dtype);
KernelSpec append_kernel(const Problem& problem, const TargetInfo& target);
/// The arguments are valid.
void bind_write(const WriteArguments& arguments, Command& command);

}  // namespace kiln
