// The two structs that say which kernel is wanted.
#pragma once

#include "kiln/c_api.h"
#include "kiln/runtime.h"

namespace kiln::c {

DType require_dtype(kiln_dtype dtype);

/// With the defaults for what is 0. The dtype is read apart.
Shape to_shape(const kiln_shape& given);
/// One choice for each field that is set.
ShapeChoices to_choices(const kiln_shape& given);

/// Null gives the defaults.
KernelOptions to_kernel_options(const char* name, const kiln_kernel_options* options);

}  // namespace kiln::c
