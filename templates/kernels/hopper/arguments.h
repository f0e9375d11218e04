// What the host and the Hopper kernel must agree on: arguments, copy shapes and shared memory.
#pragma once

#include "common/params.h"

namespace kiln::device::hopper {

inline constexpr int warpgroup = 128;

/// Tiles are cut into slabs of this many bytes a row: the span of the swizzle.
inline constexpr int slab_bytes = 128;

constexpr int slabs(int dim, int element_bytes) {
  return ceil_div(dim * element_bytes, slab_bytes);
}

/// Whether one copy brings a page's rows whole, which takes a five-dimensional tensor map. A copy
/// for each slab of each small page would be too many for TMA. Rows that end inside a
/// slab need those all the same, for the zeros that fill it, and so do pages of any length.
constexpr bool copies_whole_rows(int page_size, int page_rows, int dim, int element_bytes) {
  return page_rows != 0 && page_size != whole_sequence && dim * element_bytes % slab_bytes == 0;
}

/// Blocks of native FP8 values that can wait to be transposed.
inline constexpr int raw_stages = 2;

/// A tile of so many rows has head dims over 256, and two warpgroups share out its columns.
inline constexpr int wide_rows = 64;

struct Footprint {
  int rows = 0, keys = 0;
  int q_stages, stages, head_dim, v_head_dim, operand_bytes;

  constexpr int bytes() const {
    constexpr int barriers = 1024;
    const int k_slabs = slabs(head_dim, operand_bytes);
    if (rows == wide_rows) {
      const int widest = slabs(max(head_dim, v_head_dim), operand_bytes);
      const int handover = warpgroup * (keys + 8);
      return (q_stages * rows * k_slabs + stages * keys * widest) * slab_bytes +
             round_up(handover, barriers) + 2 * barriers;
    }
    const int v_rows = operand_bytes == 1 ? round_up(v_head_dim, 16) * slabs(keys, 1)
                                          : keys * slabs(v_head_dim, operand_bytes);
    const int raw_rows = operand_bytes == 1 ? raw_stages * keys * slabs(v_head_dim, 1) : 0;
    return (q_stages * rows * k_slabs + stages * (keys * k_slabs + v_rows) + raw_rows + rows) *
               slab_bytes +
           barriers;
  }
};

struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// Zero between launches: the last block to finish resets it.
struct TileCounter {
  u32 taken, finished;
};

struct Arguments : Params {
  bool runs_beside = false;  ///< The decode before it: see vendor/nvidia/pdl.h.
  Packing packing{};         ///< Its heads are those of a box of `q_map`.
  Divisor by_pack{};
  TileCounter* counter = nullptr;  ///< If null, blocks take tiles in a fixed rotation.
  u32 pairs_end = 0;               ///< Later pieces are taken singly, to level the finish.
  TensorMap q_map{}, k_map{}, v_map{};
};

}  // namespace kiln::device::hopper
