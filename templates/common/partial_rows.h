// Joins the results of warps that took different keys of the same rows.
#pragma once

#include "schedule/work.h"

namespace kiln::device {

/// Lies in shared memory. Each of `Parts` warps fills its part; after a barrier, the block stores.
/// `Padding` follows each row, and spreads rows over the banks.
template <class Config, int Parts, int Padding = 0>
struct PartialRows {
  Softmax<> state[Parts][Config::rows];
  float values[Parts][Config::rows][Config::v_head_dim + Padding];

  /// More than one column at a time needs aligned rows.
  template <int Width = 1>
  KILN_FN void store(const Params& p, const Work<Config>& work) const {
    static_assert(Config::threads >= Config::rows && Config::v_head_dim % Width == 0);
    // Each row gets a power of two of threads, which takes no division.
    int span_bits = 0;
    KILN_UNROLL
    for (int most = Config::threads / 2; most > 0; most /= 2)
      span_bits += work.rows <= most ? 1 : 0;
    const int span = 1 << span_bits;
    const int row = thread_index() >> span_bits, first = thread_index() & (span - 1);
    if (row >= work.rows) return;

    Softmax<> total;
    float weights[Parts];
    KILN_UNROLL
    for (int part = 0; part < Parts; ++part) total.absorb(state[part][row]);
    KILN_UNROLL
    for (int part = 0; part < Parts; ++part) {
      weights[part] = exp2(state[part][row].row_max - total.row_max);
    }

    work.writer(p, row, total, first == 0).with_row([&](auto* to, float factor) {
      KILN_NO_UNROLL
      for (int column = first * Width; column < Config::v_head_dim; column += span * Width) {
        float sums[Width] = {};
        KILN_UNROLL
        for (int part = 0; part < Parts; ++part) {
          float x[Width];
          load_floats(x, &values[part][row][column]);
          KILN_UNROLL
          for (int i = 0; i < Width; ++i) sums[i] += weights[part] * x[i];
        }
        KILN_UNROLL
        for (float& sum : sums) sum *= factor;
        store_floats(to + column, sums);
      }
    });
  }
};

}  // namespace kiln::device
