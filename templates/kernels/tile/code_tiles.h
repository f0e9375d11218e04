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
    return *reinterpret_cast<const float*>(scales_[row] + shifts_[row].scale);
  }

  template <int Share, class Row>
  KILN_FN void fill(const Row& row, int first_row) {
    const auto* scale = reinterpret_cast<decltype(row.values)>(row.scales);
    const Shifts shifts{u8(bit_cast<u64>(row.values) % 16), u8(bit_cast<u64>(scale) % 16)};
    const auto* first = row.values - shifts.codes;
    copy_rows<RowWalk<u8, Share, Dim>>(
        first, [&](int r, int column) { return rows_[first_row + r] + column; });
    if (lane_index() >= Share) return;
    const int own = first_row + lane_index();
    shifts_[own] = shifts;
    copy_first_async(rows_[own] + Dim, first + Dim, shifts.codes);
    copy_first_async(scales_[own], scale - shifts.scale, row ? shifts.scale + 4 : 0);
  }

 private:
  struct alignas(2) Shifts {
    u8 codes, scale;
  };

  alignas(16) u8 rows_[Rows][shifted_row_bytes(Dim)];
  u8 scales_[Rows][16];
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
