// FP8 keys and values, with a scale for each sequence and KV head. kv/plain.h gives the contract.
#pragma once

#include "kv/plain.h"
#include "kv/relay_rows.h"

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

  template <class To, int Rows, int Dim, int Depth, class Ready, class Place>
  KILN_FN static void stage(const T* row, Ready ready, Place place) {
    if constexpr (same<To, T>) {
      PlainKv<T>::template stage<To, Rows, Dim, Depth>(row, ready, place);
    } else {
      static_assert(Dim % 16 == 0);
      const auto read = []<class Loaded>(const auto& walk, Loaded* loaded) {
        if (walk.from == nullptr) return;
        walk.for_each_step([&](int step, int offset) {
          loaded[step] =
              load_global(reinterpret_cast<const Loaded*>(walk.from + walk.first_column + offset));
        });
      };
      relay_rows<Words, Rows, Dim>(row, read, ready, [&](int r, int column, const Words& loaded) {
        KILN_UNROLL
        for (int half = 0; half < 2; ++half) {
          Words wide;
          widen_word<To, T>(loaded.at[2 * half], wide.at[0], wide.at[1]);
          widen_word<To, T>(loaded.at[2 * half + 1], wide.at[2], wide.at[3]);
          *reinterpret_cast<Words*>(place(r, column + 8 * half)) = wide;
        }
      });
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
