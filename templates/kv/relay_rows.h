// Brings rows that must be converted to shared memory.
#pragma once

#include "common/stage_rows.h"

namespace kiln::device {

/// Goes through registers, with about `InFlight` loads at a time. `reader(walk)` gives a function
/// of a column, which loads what that lane needs for it. `put(row, column, loaded)` stores that; it
/// is all zeros where nothing is read.
template <int Rows, int Dim, int InFlight, class T, class Reader, class Put>
KILN_FN void relay_rows(const T* source, Reader reader, Put put) {
  using Walk = RowWalk<T, Rows, Dim>;
  constexpr int passes = ceil_div(Rows, Walk::row_step), most = max(InFlight / Walk::steps, 1);
  constexpr int batch = [] {
    int divisor = min(most, passes);
    while (passes % divisor != 0) --divisor;
    return divisor;
  }();
  KILN_NO_UNROLL
  for (int first_row = 0; first_row < Rows; first_row += batch * Walk::row_step) {
    decltype(reader(Walk(0))(0)) loaded[batch][Walk::steps] = {};
    KILN_UNROLL
    for (int i = 0; i < batch; ++i) {
      const Walk walk(source, first_row + i * Walk::row_step);
      const auto load = reader(walk);
      KILN_UNROLL
      for (int step = 0; step < Walk::steps; ++step) {
        if (walk.reads(step)) loaded[i][step] = load(walk.column(step));
      }
    }
    KILN_UNROLL
    for (int i = 0; i < batch * Walk::steps; ++i) {
      const Walk walk(first_row + i / Walk::steps * Walk::row_step);
      const int step = i % Walk::steps;
      if (walk.writes(step)) put(walk.row, walk.column(step), loaded[i / Walk::steps][step]);
    }
  }
}

/// 16 bytes, which move in one access.
using Words = Pack<u32, 4>;

/// The `reader` that takes them as they are.
template <class Walk, class Loaded = Words>
KILN_FN auto read_words(const Walk& walk) {
  return [from = walk.from](int column) {
    return load_global(reinterpret_cast<const Loaded*>(from + column));
  };
}

}  // namespace kiln::device
