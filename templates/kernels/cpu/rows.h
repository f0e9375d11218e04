// From rows, however they are stored, to the words that the products multiply; and back.
#pragma once

#include "common/query_row.h"
#include "kernels/cpu/vectors.h"
#include "kv/plain.h"

namespace kiln::device::cpu {

/// Words round the weights. A row of very few values can cancel to less than that error.
template <class Config>
using Word = Choose<(Config::v_head_dim < 8 || !Config::KV::fits_bf16), FloatWord,
                    WordFor<typename Config::Q>>;

/// Vectors in a packed row of `Dim` values.
template <class Config, int Dim>
inline constexpr int row_vectors = ceil_div(Dim, vector_floats* Word<Config>::depth);

/// Vector `j` of a row of `Dim` values, at any alignment. Past the row's end it is zero.
template <class Format, int Dim>
KILN_FN Pack<typename Format::Value, vector_floats> values_of(const typename Format::Row& row,
                                                              int j) {
  Pack<typename Format::Value, vector_floats> values{};
  if (j < Dim / vector_floats) {
    Format::template unpack<vector_floats>(values.at, row, j * vector_floats);
  } else if (Dim % vector_floats != 0 && j == Dim / vector_floats) {
    Format::template unpack<Dim % vector_floats>(values.at, row, j * vector_floats);
  }
  return values;
}

/// Vector `j` of a packed row. A word has adjacent dims.
template <class Config, class Format, int Dim>
KILN_FN Floats words_of(const typename Format::Row& row, int j) {
  constexpr int depth = Word<Config>::depth;
  __builtin_assume(j < row_vectors<Config, Dim>);
  Pack<typename Format::Value, vector_floats> values[depth];
  KILN_UNROLL
  for (int i = 0; i < depth; ++i) values[i] = values_of<Format, Dim>(row, j * depth + i);
  return Word<Config>::of(values);
}

/// As a `Format` for `words_of`.
template <class Config>
struct QueryFormat {
  using Value = typename Config::Q;
  using Row = QueryRow<Config>;

  template <int Count>
  KILN_FN static void unpack(Value* to, const Row& row, int column) {
    PlainKv<Value>::template unpack<Count>(to, row.at(column), 0);
  }
};

template <class Config>
KILN_FN Floats query_words(const QueryRow<Config>& row, int j) {
  return words_of<Config, QueryFormat<Config>, Config::head_dim>(row, j);
}

/// Rounds a row of results, at any alignment.
template <class Config, class T>
KILN_FN void store_row(T* __restrict to, const float* sums, float factor) {
  int d = 0;
  if constexpr (same<T, bf16> && Word<Config>::depth == 2) {
    for (; d + 2 * vector_floats <= Config::v_head_dim; d += 2 * vector_floats) {
      const Floats x[]{vector_at(sums + d) * factor, vector_at(sums + d + vector_floats) * factor};
      const Floats words = Word<Config>::template pack<1>(x);
      KILN_MEMCPY(to + d, &words, sizeof(words));
    }
  }
  KILN_NO_UNROLL
  for (; d < Config::v_head_dim; ++d) to[d] = narrow<T>(sums[d] * factor);
}

}  // namespace kiln::device::cpu
