// Stands for a vendor, so that the library's own compiler can run a template as a block of one
// thread.
#pragma once

#include <cmath>

#define KILN_FN inline
#define KILN_MEMCPY __builtin_memcpy

#include "common/soft_float.h"
#include "vendor/host/one_lane.h"

// GCC does not know these pragmas.
#undef KILN_UNROLL
#undef KILN_NO_UNROLL
#define KILN_UNROLL
#define KILN_NO_UNROLL

namespace kiln::device {

using soft::narrow, soft::widen, std::exp2, std::fmax, std::log2;

}  // namespace kiln::device
