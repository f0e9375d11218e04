// RDNA's V_WMMA_F32_16X16X16 for 32 lanes, with the register layout of each generation.
#pragma once

#include "emulator/amd_product.h"

namespace kiln::device {

/// The RDNA 3 ISA guide, section 7.9. A lane holds a row of A and a column of B, which lanes 16 to
/// 31 must repeat. Each register of D holds two rows.
struct Rdna3Layout {
  using Words = Vector<u32, 8>;
  static Place a(int row, int column) { return {row, column}; }
  static Place b(int row, int column) { return {column, row}; }
  static Place d(int row, int column) { return {row % 2 * 16 + column, row / 2}; }
};

/// The RDNA 4 ISA guide, section 7.12.2, which spells each place in the bits of a row and a column.
struct Rdna4Layout {
  using Words = Vector<u32, 4>;
  static int bit(int x, int i) { return x >> i & 1; }
  static Place half(int lane, int vgpr, int position) { return {lane, 2 * vgpr + position}; }

  static Place a(int row, int column) {
    return half(bit(column, 2) << 4 | row, bit(column, 3) << 1 | bit(column, 1), bit(column, 0));
  }
  static Place b(int row, int column) {
    return half(bit(row, 2) << 4 | column, bit(row, 3) << 1 | bit(row, 1), bit(row, 0));
  }
  static Place d(int row, int column) { return {bit(row, 3) << 4 | column, row & 0b111}; }
};

using WmmaLayout = Choose<rdna_generation == 3, Rdna3Layout, Rdna4Layout>;

template <class T>
KILN_FN Vector<float, 8> wmma_16x16x16(WmmaLayout::Words a, WmmaLayout::Words b,
                                       Vector<float, 8> c) {
  return warp_product<T, WmmaLayout>(a, b, c);
}

KILN_FN u32 swap_halves(u32 x) { return shuffle(x, (thread_index() % lanes) ^ 16); }

}  // namespace kiln::device
