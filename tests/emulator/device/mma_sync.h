// NVIDIA's warp-wide matrix instructions, with the fragment layouts of the PTX ISA.
#pragma once

#include "emulator/vendor.h"

namespace kiln::device {

/// Each eight lanes give the rows of a matrix, and each four get one of them, two values to a lane.
template <bool Transposed, int Count>
[[gnu::noinline]] void ldmatrix(u32 (&x)[Count], const void* base, u32 offset) {
  struct Registers {
    const u16* row;
    u16 values[Count][2];
  } own{reinterpret_cast<const u16*>(static_cast<const u8*>(base) + offset), {}};
  emulator::require_aligned(own.row, 16);

  if (const Warp warp(own); warp.leads()) {
    KILN_UNROLL
    for (int giver = 0; giver < 8 * Count; ++giver) {
      for (int i = 0; i < 8; ++i) {
        const int row = Transposed ? i : giver % 8, column = Transposed ? giver % 8 : i;
        warp[4 * row + column / 2].values[giver / 8][column % 2] = warp[giver].row[i];
      }
    }
  }
  KILN_MEMCPY(x, own.values, sizeof(x));
}

[[gnu::noinline]] inline u32 movmatrix(u32 x) {
  const emulator::Offer* words = emulator::exchange(x);
  const int lane = thread_index() % 32, row = lane / 4;
  const auto at = [&](int column) {
    return u32(u16(words[4 * column + row / 2] >> 16 * (row % 2)));
  };
  return at(lane % 4 * 2) | at(lane % 4 * 2 + 1) << 16;
}

inline float half_of(u32 pair, int i) { return widen(fp16{u16(pair >> 16 * i)}); }
[[gnu::noinline]] inline u32 add_pairs(u32 a, u32 b) {
  return narrow_pair<fp16>(half_of(a, 0) + half_of(b, 0), half_of(a, 1) + half_of(b, 1));
}
[[gnu::noinline]] inline u32 multiply_pairs(u32 a, u32 b) {
  return narrow_pair<fp16>(half_of(a, 0) * half_of(b, 0), half_of(a, 1) * half_of(b, 1));
}

/// "Matrix Fragments for mma.m16n8k16 with floating point type": where a lane's element `i` lies.
struct Fragments {
  struct Cell {
    int row, column;
  };
  explicit Fragments(int lane) : group(lane >> 2), in_group(lane % 4) {}

  Cell a(int i) const {
    return {i < 2 || (4 <= i && i < 6) ? group : group + 8, pair(i) + (i < 4 ? 0 : 8)};
  }
  Cell b(int i) const { return {pair(i) + (i < 2 ? 0 : 8), group}; }
  Cell c(int i) const { return {i < 2 ? group : group + 8, pair(i)}; }
  int pair(int i) const { return in_group * 2 + (i & 1); }

  int group, in_group;
};

template <class T>
[[gnu::noinline]] void mma_m16n8k16(float* d, const u32* a, const u32* b) {
  struct Registers {
    const T *a, *b;
    float* d;
  } own{reinterpret_cast<const T*>(a), reinterpret_cast<const T*>(b), d};
  const Warp warp(own);
  if (!warp.leads()) return;

  using Row = Vector<float, 8>;
  float left[16][16], right[16][8], product[16][8];
  const auto at = [](auto& matrix, Fragments::Cell cell) -> float& {
    return matrix[cell.row][cell.column];
  };
  KILN_UNROLL
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 8; ++i) at(left, Fragments(lane).a(i)) = widen(warp[lane].a[i]);
    for (int i = 0; i < 4; ++i) at(right, Fragments(lane).b(i)) = widen(warp[lane].b[i]);
  }
  KILN_UNROLL
  for (int i = 0; i < 16; ++i) {
    Row row = 0;
    for (int k = 0; k < 16; ++k) row += left[i][k] * bit_cast<Row>(right[k]);
    KILN_MEMCPY(product[i], &row, sizeof(row));
  }
  KILN_UNROLL
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4; ++i) warp[lane].d[i] += at(product, Fragments(lane).c(i));
  }
}

}  // namespace kiln::device
