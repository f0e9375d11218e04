// The tile kernel's shared memory. The host includes this too, to choose a tiling that fits.
#pragma once

#include "common/params.h"
#include "common/row_tile.h"

namespace kiln::device::tile {

/// Of the tile that holds values. Where they can be latent, it can hold keys in their stead.
constexpr int value_tile_dim(int head_dim, int v_head_dim) {
  return may_be_latent(head_dim, v_head_dim) ? head_dim : v_head_dim;
}

/// From one row of 8-bit codes to the next: an odd number of units, of which one is to spare.
constexpr int shifted_row_bytes(int dim) { return 16 * ((dim / 16 + 1) | 1); }

/// Floats after each row of the key warps' results.
inline constexpr int result_padding = 8;

struct Footprint {
  int rows = 0, keys = 0, key_warps = 1;
  int stages, head_dim, v_head_dim, kv_bits;
  bool scaled;  ///< Keys and values lie there as codes, with their scales.
  /// The next work's queries and first block arrive while this one finishes. The results of the
  /// `key_warps` must then fit the last stage; otherwise they have all of the memory.
  bool streams;

  constexpr int result_bytes() const {
    return key_warps > 1 ? 4 * key_warps * rows * (v_head_dim + result_padding + 2) : 0;
  }

  constexpr int tile_bytes(int dim) const {
    if (!scaled) return keys * row_bytes(dim, kv_bits / 8);
    const int row = kv_bits == 4 ? row_bytes(dim / 2, 1) + dim / 16 : shifted_row_bytes(dim) + 18;
    return round_up(keys * row, 128);
  }

  constexpr int bytes() const {
    const int q = rows * row_bytes(head_dim, 2);
    const int kv = tile_bytes(head_dim) + tile_bytes(value_tile_dim(head_dim, v_head_dim));
    const int stage = round_up(streams ? max(kv, result_bytes()) : kv, 128);
    const int notes = round_up(4 * rows + 160, 128);
    return max((streams ? 2 : 1) * q + stages * stage + notes, result_bytes());
  }
};

}  // namespace kiln::device::tile
