// The tensors of K and V: the format that they call for, and whether they have a shape's.
#pragma once

#include <span>

#include "base/stored_row.h"
#include "lib/shape/problem.h"

namespace kiln {

/// Sets `v_head_dim` and the format. The elements have the right count of axes.
void read_format(const KvTensors& keys, const KvTensors& values, Shape& shape);

/// Of rows of `dim` values. `leading` are the extents before the last, which `axes` names with it.
void check_format(const Problem& problem, const KvTensors& rows, int dim,
                  std::span<const std::int64_t> leading, const char* axes, Device device);

/// For a cache that is written to. Its tensors may overlap only as a latent cache's do.
void check_writable(const Problem& problem, const KvTensors& keys, const KvTensors& values,
                    Device device);

/// For rows that a write quantises. A value that lies within its key cannot have another scale.
void check_latent_scales(const Tensor& keys, const Tensor& values, const Scale& k_scale,
                         const Scale& v_scale);

}  // namespace kiln
