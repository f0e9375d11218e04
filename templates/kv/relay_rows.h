// Brings rows that must be converted to shared memory.
#pragma once

#include "common/stage_rows.h"

namespace kiln::device {

/// Four lanes share a row. Each stores 32 bytes in two halves, and with eight those would meet in
/// the banks.
template <class T, int Rows, int Dim>
using RelayWalk = RowWalk<T, Rows, Dim, 16, 4>;

/// Goes through registers, with about 8 loads at a time. `read(walk, loaded)` starts this
/// lane's loads for each step of a walk. `put(row, column, loaded)` stores one step's, which are
/// zeros where nothing is read. `ready()` is called once, when the first loads are under way.
template <class Loaded, int Rows, int Dim, class T, class Read, class Ready, class Put>
KILN_FN void relay_rows(const T* source, Read read, Ready ready, Put put) {
  using Walk = RelayWalk<T, Rows, Dim>;
  constexpr int passes = ceil_div(Rows, Walk::row_step), most = max(8 / Walk::steps, 1);
  constexpr int batch = [] {
    int divisor = min(most, passes);
    while (passes % divisor != 0) --divisor;
    return divisor;
  }();
  constexpr int rows = batch * Walk::row_step;
  Loaded loaded[batch][Walk::steps];
  const auto start = [&](int first_row) {
    KILN_UNROLL
    for (int i = 0; i < batch; ++i) {
      KILN_UNROLL
      for (Loaded& each : loaded[i]) each = {};
      read(Walk(source, first_row + i * Walk::row_step), loaded[i]);
    }
  };
  start(0);
  ready();
  KILN_NO_UNROLL
  for (int first_row = 0;; start(first_row += rows)) {
    KILN_UNROLL
    for (int i = 0; i < batch * Walk::steps; ++i) {
      const Walk walk(first_row + i / Walk::steps * Walk::row_step);
      const int step = i % Walk::steps;
      if (walk.writes(step)) put(walk.row, walk.column(step), loaded[i / Walk::steps][step]);
      if (i % 2 == 1) sync_warp();  // Or ptxas would widen them all at once, and spill.
    }
    if (rows >= Rows || first_row + rows >= Rows) return;
  }
}

/// 16 bytes, which move in one access.
using Words = Pack<u32, 4>;

}  // namespace kiln::device
