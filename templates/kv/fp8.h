// FP8 keys and values, with a scale for each sequence and KV head. kv/plain.h gives the contract.
#pragma once

#include "kv/plain.h"

namespace kiln::device {

/// As `copy_rows`, to a 16-bit type. Rows pass through registers, up to 4 loads at a time.
template <class To, int Rows, int Dim, class From, class Place>
KILN_FN void widen_rows(const From* source, Place place) {
  using Walk = RowWalk<From, Rows, Dim>;
  constexpr int batch = min(4 / Walk::steps, Rows / Walk::row_step);
  static_assert(Walk::width == 16 && Rows % (batch * Walk::row_step) == 0);
  using Words = Pack<u32, Walk::width / 4>;
  KILN_NO_UNROLL
  for (int first_row = 0; first_row < Rows; first_row += batch * Walk::row_step) {
    Words loaded[batch * Walk::steps] = {};
    KILN_UNROLL
    for (int i = 0; i < batch * Walk::steps; ++i) {
      const Walk walk(source, first_row + i / Walk::steps * Walk::row_step);
      const int step = i % Walk::steps;
      if (walk.reads(step)) {
        loaded[i] = load_global(reinterpret_cast<const Words*>(walk.from + walk.column(step)));
      }
    }
    KILN_UNROLL
    for (int i = 0; i < batch * Walk::steps; ++i) {
      const Walk walk(first_row + i / Walk::steps * Walk::row_step);
      if (!walk.writes(i % Walk::steps)) continue;
      KILN_UNROLL
      for (int half = 0; half < 2; ++half) {
        Words wide;
        widen_word<To, From>(loaded[i].at[2 * half], wide.at[0], wide.at[1]);
        widen_word<To, From>(loaded[i].at[2 * half + 1], wide.at[2], wide.at[3]);
        *static_cast<Words*>(place(walk.row, walk.column(i % Walk::steps) + 8 * half)) = wide;
      }
    }
  }
}

/// Values are multiplied as they are stored, and each scale is applied once: to the gain of the
/// scores, or to the result.
template <class T>
struct Fp8Kv : PlainKv<T> {
  KILN_FN static float key_scale(const Params& p, const Sequence& sequence, int head) {
    return p.k_scale.at(sequence.index, int(p.by_group.quotient(head)));
  }
  KILN_FN static float value_scale(const Params& p, const Sequence& sequence, int head) {
    return p.v_scale.at(sequence.index, int(p.by_group.quotient(head)));
  }

  template <class To, int Rows, int Dim, int Depth = 16, class Place>
  KILN_FN static void stage(const T* row, Place place) {
    if constexpr (same<To, T>) {
      copy_rows<Rows, Dim, Depth>(row, place);
    } else {
      widen_rows<To, Rows, Dim>(row, place);
    }
  }

  /// New rows that are FP8 already have the cache's scale.
  template <class From, int N>
  KILN_FN static void store(T* row, int column, float (&values)[N], float scale) {
    if constexpr (!same<From, fp8>) {
      KILN_UNROLL
      for (float& value : values) value /= scale;
    }
    store_floats(row + column, values);
  }
};

}  // namespace kiln::device
