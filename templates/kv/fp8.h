// FP8 keys and values, with a scale for each sequence and KV head. kv/plain.h gives the contract.
#pragma once

#include "kv/plain.h"

namespace kiln::device {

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

  // What kv/relay.h asks of a format.

  /// From this column on, values are stored as operands, in `row.tail`.
  static constexpr int tail_start = 0x7fffffff;
  using Unit = Words;  ///< The codes of 16 values,
  struct Scale {};     ///< and what they share.

  KILN_FN static const u8* codes_of(const T* row) { return reinterpret_cast<const u8*>(row); }
  static constexpr int alignment = 16;  ///< Of those, at the least.

  /// Gives a function from a column of that lane's row to its `Scale`. Run by whole warps.
  KILN_FN static auto scales_of_lane(const T* /*own*/, int /*lane*/) {
    return [](int /*column*/) { return Scale{}; };
  }

  template <class To>
  KILN_FN static void widen_unit(Words (&wide)[2], const Unit& unit, Scale /*scale*/) {
    KILN_UNROLL
    for (int i = 0; i < 4; ++i) {
      widen_word<To, T>(unit.at[i], wide[i / 2].at[i % 2 * 2], wide[i / 2].at[i % 2 * 2 + 1]);
    }
  }

  /// New rows that are FP8 already have the cache's scale.
  template <class From, int Dim, int N, class Read>
  KILN_FN static void store(T* row, int column, Read read, float scale) {
    float values[N];
    read(values, column);
    if constexpr (!same<From, fp8>) {
      KILN_SIMD(N)
      for (float& value : values) value /= scale;
    }
    store_floats(row + column, values);
  }
};

}  // namespace kiln::device
