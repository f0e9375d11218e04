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

  // `column` is a multiple of N. Interleaved columns share an angle in twos.
  constexpr int sharing = Style == Rope::interleaved ? 2 : 1;
  const int first_pair = Style == Rope::interleaved ? column / 2
                         : column < half            ? column
                                                    : column - half;
  float cos[N], sin[N];
  const auto read = [&](const auto* cosines, const auto* sines) {
    KILN_UNROLL
    for (int i = 0; i < N; ++i) {
      cos[i] = widen((cosines + first_pair)[i / sharing]);
      sin[i] = widen((sines + first_pair)[i / sharing]);
    }
  };
  p.tables_are_fp32 ? read(p.cos.at<const float>(0, angle, 0), p.sin.at<const float>(0, angle, 0))
                    : read(p.cos.at<const Table>(0, angle, 0), p.sin.at<const Table>(0, angle, 0));
  KILN_UNROLL
  for (int i = 0; i < N; ++i) {
    const bool first = Style == Rope::neox ? column < half : (N > 1 ? i : column) % 2 == 0;
    const float sign = first == (position < 0) ? 1 : -1;
    x[i] = x[i] * cos[i] + partner[i] * (sign * sin[i]);
  }
}

}  // namespace kiln::device
