// The CPU kernel's scratch memory. The host includes this too, to size a launch.
#pragma once

#include "common/types.h"

namespace kiln::device::cpu {

/// The most KV heads that a thread decodes together, and the most rows that they have in all.
inline constexpr int joint_heads = 32, joint_rows = 256;

/// The most keys in a block for narrow panels.
inline constexpr int narrow_keys = 32;

/// Floats from one row to the next: whole cache lines, and an odd number of them, so that walking
/// down a column uses every set of the cache.
constexpr int row_stride(int dim) { return (ceil_div(dim, 16) | 1) * 16; }

/// An upper bound, which the kernel checks.
constexpr int scratch_bytes(int rows, int keys, int head_dim, int v_head_dim) {
  constexpr int widest_panel = 32, state_per_row = 64;
  constexpr int addresses = 2 * narrow_keys * joint_heads * 48;  // Of two blocks' rows.
  const int row_pair = row_stride(round_up(head_dim, 32)) + row_stride(round_up(v_head_dim, 32));
  rows = max(rows, joint_rows);
  return 4 * ((rows + keys) * row_pair + keys * widest_panel + rows * state_per_row) + addresses;
}

}  // namespace kiln::device::cpu
