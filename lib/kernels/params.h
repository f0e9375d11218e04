// From validated arguments to the structs that kernels take.
#pragma once

#include "base/stored_row.h"
#include "common/params.h"
#include "kiln/kernel.h"
#include "lib/shape/problem.h"

namespace kiln {

/// A tensor whose last `axes` of (outer, row, head) come first. Strides that nothing multiplies
/// become 0, since frameworks leave any value there.
device::View view_of(const Tensor& tensor, int axes);

device::Store store_of(const KvTensors& rows);
device::Indices indices_of(const Tensor& tensor);
device::PerHead per_head(const Scale& scale);

/// All but what the stages plan.
device::Params params_of(const Problem& problem, const Arguments& arguments,
                         const LaunchBounds& bounds);

}  // namespace kiln
