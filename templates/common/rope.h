// Rotary position embedding, from the caller's tables.
#pragma once

#include "common/math.h"
#include "common/params.h"

namespace kiln::device {

enum class Rope : u8 { none, neox, interleaved };

/// Reads columns [column, column + N) of `row`, rotated to `position`. The N columns lie in one
/// half of the rotated part, or wholly after it. `Table` is the type of tables that are not fp32.
template <Rope Style, class Table, int N, class T>
KILN_FN void load_rotated(float (&x)[N], const AppendParams& p, const T* row, int column,
                          int position) {
  load_floats(x, row + column);
  if (Style == Rope::none || column >= p.rope_dim) return;

  // Positions are negative where there are more queries than keys. The clamp keeps a length that
  // only the device knows from reading past the tables.
  const int angle = min(position < 0 ? -position : position, p.rope_positions - 1);
  const auto entry = [&](const View& table, int pair) {
    return p.tables_are_fp32 ? table.at<const float>(0, angle, 0)[pair]
                             : widen(table.at<const Table>(0, angle, 0)[pair]);
  };

  const int half = p.rope_dim / 2;
  float partner[N];
  if constexpr (Style == Rope::neox) {
    load_floats(partner, row + (column < half ? column + half : column - half));
  } else if constexpr (N == 1) {
    load_floats(partner, row + (column ^ 1));
  } else {
    KILN_UNROLL
    for (int i = 0; i < N; ++i) partner[i] = x[i ^ 1];
  }
  KILN_UNROLL
  for (int i = 0; i < N; ++i) {
    const bool first = Style == Rope::neox ? column < half : (column + i) % 2 == 0;
    const int pair = Style == Rope::neox ? column + i - (first ? 0 : half) : (column + i) / 2;
    const float sin = first == (position < 0) ? entry(p.sin, pair) : -entry(p.sin, pair);
    x[i] = x[i] * entry(p.cos, pair) + partner[i] * sin;
  }
}

}  // namespace kiln::device
