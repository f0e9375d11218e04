// The arguments of kernels/quantize.h. The host includes this too.
#pragma once

#include "common/params.h"

namespace kiln::device {

/// Tensors are [outer, token, head, dim].
struct QuantizeParams {
  static constexpr int pack_width = 8, longest_transform = 256;

  GridMap grid;
  View x, out;
  PerHead scale;
  Divisor by_row_packs, by_heads, by_tokens;
  Divisor by_group;  ///< The heads that share a scale.
  i64 packs;
  int transformed_packs;  ///< Of each Hadamard transform. 0: there is none.
  float gain;             ///< Makes that orthogonal.
};

}  // namespace kiln::device
