// A tile in shared memory, in the 128-byte swizzle that TMA and wgmma share.
#pragma once

#include "kernels/hopper/ptx.h"
#include "kernels/hopper/wgmma.h"

namespace kiln::device::hopper {

/// Made of atoms: 8 rows of one slab. They lie slab by slab; or, if `RowsTogether`, all the slabs
/// of 8 rows lie together, so that a page is one run of memory.
template <class T, int Rows, int Dim, bool RowsTogether = false>
class SwizzledTile {
  static constexpr int atom_bytes = 8 * slab_bytes;
  static_assert(Rows % 8 == 0);

 public:
  static constexpr int dim = Dim, slab_count = slabs(Dim, sizeof(T));
  static constexpr int slab_columns = slab_bytes / sizeof(T);
  static constexpr int bytes = Rows * slab_count * slab_bytes;
  static constexpr bool rows_together = RowsTogether;

  /// `column` starts a unit of 16 bytes.
  KILN_FN void* at(u32 row, u32 column) {
    const u32 unit = column % slab_columns * sizeof(T) / 16;
    return data_ + bytes_of_rows(row) + column / slab_columns * slab_step + row % 8 * slab_bytes +
           (unit ^ row % 8) * 16;
  }

  /// From a row to the one `rows` below it: a multiple of 8, with which the swizzle repeats.
  static constexpr u32 bytes_of_rows(u32 rows) { return rows / 8 * row_step; }

  /// For wgmma: the rows from `row` on, of the tile `index` places after this one.
  KILN_FN Descriptor descriptor(u32 index, u32 row = 0) const {
    constexpr u32 swizzle_128 = 1U << 30;
    const u32 start = (shared_address(data_) >> 4 & 0x3fff) | slab_step >> 4 << 16;
    return {start + index * (bytes >> 4) + (bytes_of_rows(row) >> 4), swizzle_128 | row_step >> 4};
  }

  /// What to add to a descriptor for product `step` of a sum along a row, or down a column.
  static constexpr u32 along_row(int step) { return (step / 4 * slab_step + step % 4 * 32) >> 4; }
  static constexpr u32 down_column(int step) { return step * 2 * row_step >> 4; }

 private:
  static constexpr u32 slab_step = RowsTogether ? atom_bytes : Rows * slab_bytes;
  static constexpr u32 row_step = RowsTogether ? slab_count * atom_bytes : atom_bytes;

  alignas(atom_bytes) u8 data_[bytes];
};

}  // namespace kiln::device::hopper
