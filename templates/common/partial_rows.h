// Joins the results of warps that took different keys of the same rows.
#pragma once

#include "schedule/work.h"

namespace kiln::device {

/// Lies in shared memory. Each of `Parts` warps fills its part; after a barrier, the block stores.
template <class Config, int Parts>
struct PartialRows {
  Softmax<> state[Parts][Config::rows];
  float values[Parts][Config::rows][Config::v_head_dim];

  KILN_FN void store(const Params& p, const Work<Config>& work) const {
    static_assert(Config::threads >= Config::rows);
    const int span = Config::threads / work.rows;
    const int row = thread_index() / span, first = thread_index() % span;
    if (row >= work.rows) return;

    Softmax<> total;
    float weights[Parts];
    KILN_UNROLL
    for (int part = 0; part < Parts; ++part) total.absorb(state[part][row]);
    KILN_UNROLL
    for (int part = 0; part < Parts; ++part) {
      weights[part] = exp2(state[part][row].row_max - total.row_max);
    }

    const RowWriter<Config> writer = work.writer(p, row, total, first == 0);
#pragma unroll 4
    for (int column = first; column < Config::v_head_dim; column += span) {
      float sum = 0;
      KILN_UNROLL
      for (int part = 0; part < Parts; ++part) sum += weights[part] * values[part][row][column];
      writer.store(column, sum);
    }
  }
};

}  // namespace kiln::device
