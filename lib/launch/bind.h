// From validated arguments to the structs that kernels take.
#pragma once

#include "common/params.h"
#include "kiln/kernel.h"
#include "lib/shape/problem.h"

namespace kiln {

/// A tensor whose last `axes` of (outer, row, head) come first. Strides that nothing multiplies
/// become 0, since frameworks leave any value there.
device::View view_of(const Tensor& tensor, int axes);

/// All but the grid and the decode plan.
device::Params bind(const Problem& problem, const Arguments& arguments, const LaunchBounds& bounds);

/// Room in the workspace for the rows that the pass before attention rewrites.
struct Staging {
  void *q, *k, *v;
};

/// For the pass before attention. With RoPE, this also points `params` at the staged rows.
device::AppendParams bind_append(const Problem& problem, const Arguments& arguments,
                                 device::Params& params, const Staging& staging);

}  // namespace kiln
