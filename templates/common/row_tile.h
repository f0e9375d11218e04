// Rows in shared memory, laid out for copies and matrix loads alike. The host includes this too.
#pragma once

#include "common/types.h"

namespace kiln::device {

/// A matrix load reads 16 bytes from each of 8 rows, which must lie in different banks. Rows of
/// whole 128-byte lines are swizzled for that, and others are padded to an odd number of units.
/// Padding is second best: a line that straddles the banks takes more requests to the L2 cache.
constexpr int row_bytes(int dim, int element_bytes) {
  const int units = ceil_div(dim, 16) * element_bytes;
  return 16 * (units % 8 == 0 ? units : units | 1);
}

template <class T, int Rows, int Dim>
class RowTile {
  static constexpr u32 stride = row_bytes(Dim, sizeof(T));
  static constexpr bool swizzled = stride % 128 == 0;

 public:
  using Element = T;
  static constexpr int rows = Rows, dim = Dim;

  /// Elements are adjacent only within a unit of 16 bytes.
  T* at(u32 row, u32 column) {
    // In two parts, so that the compiler can see which columns lie at constant offsets.
    const u32 byte = column * u32(sizeof(T)), in_line = byte % 128 ^ (swizzled ? row % 8 * 16 : 0);
    return reinterpret_cast<T*>(data_ + (row * stride + in_line) + byte / 128 * 128);
  }

 private:
  alignas(swizzled ? 128 : 16) u8 data_[Rows * stride];
};

}  // namespace kiln::device
