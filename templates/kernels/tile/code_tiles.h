// Quantised rows and their scales in shared memory, as they are stored.
//
// `fill<Share>(row, first_row)` is run by whole warps, and starts the copies of so many rows. Lane
// `r` holds row `first_row + r`, as kv/scaled.h finds it.
#pragma once

#include "common/stage_rows.h"
#include "kernels/tile/tiling.h"

namespace kiln::device::tile {

/// 8 bits, with an fp32 scale for each row. Engines put that after its row, which leaves rows
/// aligned only for words. So this takes the aligned units that hold a row, in which it then lies
/// shifted.
template <class T, int Rows, int Dim>
class ShiftedTile {
 public:
  using Element = T;

  KILN_FN const u8* codes(int row) const { return rows_[row] + shifts_[row].codes; }
  KILN_FN float scale(int row) const {
    return *reinterpret_cast<const float*>(rows_[row] + shifts_[row].scale);
  }

  template <int Share, class Row>
  KILN_FN void fill(const Row& row, int first_row) {
    using Byte = decltype(row.values);
    const auto scale = reinterpret_cast<Byte>(row.scales);
    const bool follows = !any_lane(row && scale != row.values + Dim);
    KILN_UNROLL
    for (int first = 0; first < Share; first += rows_at_once) {
      const int r = first + lane_index() / units, offset = lane_index() % units * 16;
      const Byte from = shuffle_wide(row.values, r % lanes);
      const u32 tail = shift_of(from) + (follows ? 4 : 0);
      if (r >= min(first + rows_at_once, Share)) continue;
      copy_first_async(rows_[first_row + r] + offset, from - shift_of(from) + offset,
                       from == nullptr ? 0
                       : offset < Dim  ? 16
                                       : tail);
    }
    if (lane_index() >= Share) return;
    const int own = first_row + lane_index();
    const u32 shift = shift_of(row.values);
    shifts_[own] = {u16(shift), u16(follows ? shift + Dim : Dim + 16 + shift_of(scale))};
    if (follows) return;
    copy_first_async(rows_[own] + Dim + 16, scale - shift_of(scale), row ? shift_of(scale) + 4 : 0);
  }

 private:
  /// A row's units go in one instruction, and so in the fewest requests to the L2 cache.
  static constexpr int units = Dim / 16 + 1, rows_at_once = lanes / units;

  struct alignas(4) Shifts {
    u16 codes, scale;
  };

  KILN_FN static u32 shift_of(const void* address) { return bit_cast<u64>(address) % 16; }

  alignas(16) u8 rows_[Rows][shifted_row_bytes(Dim)];
  Shifts shifts_[Rows];
};

/// With an FP8 scale for each 16 values. Columns count bytes.
template <int Rows, int Dim>
struct Fp4Tile : RowTile<fp4, Rows, Dim / 2> {
  u32 scales[Rows][Dim / 64];

  template <int Share, class Row>
  KILN_FN void fill(const Row& row, int first_row) {
    const auto place = [&](int r, int column) { return this->at(first_row + r, column); };
    if (all_aligned(row.values, 16)) {
      copy_rows<RowWalk<u8, Share, Dim / 2>>(row.values, place);
    } else {
      copy_rows<RowWalk<u8, Share, Dim / 2, 16, 4, 4>>(row.values, place);
    }
    const bool in_words = all_aligned(row.scales, 4);
    if (lane_index() >= Share) return;
    u32* own = scales[first_row + lane_index()];
    if (in_words) {
      KILN_UNROLL
      for (int i = 0; i < Dim / 64; ++i) copy_async<4>(own + i, row.scales + 4 * i, bool(row));
    } else {
      KILN_NO_UNROLL
      for (int i = 0; i < Dim / 16; ++i)
        reinterpret_cast<u8*>(own)[i] = row ? row.scales[i].bits : 0;
    }
  }
};

template <class T, int Rows, int Dim>
using CodeTile = Choose<same<T, fp4>, Fp4Tile<Rows, Dim>, ShiftedTile<T, Rows, Dim>>;

}  // namespace kiln::device::tile
