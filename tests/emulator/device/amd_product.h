// What MFMA and WMMA share: a 16 x 16 x 16 product of matrices that lie across a warp's registers.
#pragma once

#include "emulator/vendor.h"

namespace kiln::device {

/// Where an element lies. `item` counts 16-bit values in an operand, and floats in a result.
struct Place {
  int lane, item;
};

/// `Layout::a(i, k)`, `b(k, j)` and `d(i, j)` place the elements of D = A * B + C. C lies as D
/// does.
template <class T, class Layout, class Words, class Sums>
[[gnu::noinline]] Sums warp_product(Words a, Words b, Sums c) {
  using Operand = Pack<T, sizeof(Words) / sizeof(T)>;
  struct Registers {
    Operand a, b;
    Sums c;
  } own{bit_cast<Operand>(a), bit_cast<Operand>(b), c};

  const Warp warp(own);
  if (!warp.leads()) return own.c;

  // If the warp has room for an operand twice, it must hold it twice.
  if constexpr (lanes * sizeof(Operand) > 16 * 16 * sizeof(T)) {
    Words differ = 0;
    KILN_UNROLL
    for (int lane = 0; lane < 16; ++lane) {
      const Registers &low = warp[lane], &high = warp[lane + 16];
      differ |= (bit_cast<Words>(low.a) ^ bit_cast<Words>(high.a)) |
                (bit_cast<Words>(low.b) ^ bit_cast<Words>(high.b));
    }
    emulator::require(__builtin_reduce_or(differ) == 0,
                      "the halves of a warp hold different operands");
  }

  // Subnormal operands are zero, as on gfx90a, which is the worst case.
  constexpr u16 exponent = same<T, fp16> ? 0x7c00 : 0x7f80;
  const auto read = [](T x) { return widen(T{u16((x.bits & exponent) == 0 ? 0 : x.bits)}); };
  using Row = Vector<float, 16>;
  float b_rows[16][16];
  KILN_UNROLL
  for (int k = 0; k < 16; ++k) {
    KILN_UNROLL
    for (int j = 0; j < 16; ++j) {
      const auto [lane, item] = Layout::b(k, j);
      b_rows[k][j] = read(warp[lane].b.at[item]);
    }
  }
  KILN_UNROLL
  for (int i = 0; i < 16; ++i) {
    Row row = 0;
    KILN_UNROLL
    for (int k = 0; k < 16; ++k) {
      const auto [lane, item] = Layout::a(i, k);
      row += read(warp[lane].a.at[item]) * bit_cast<Row>(b_rows[k]);
    }
    KILN_UNROLL
    for (int j = 0; j < 16; ++j) {
      const auto [lane, item] = Layout::d(i, j);
      reinterpret_cast<float*>(&warp[lane].c)[item] += row[j];
    }
  }
  return own.c;
}

}  // namespace kiln::device
