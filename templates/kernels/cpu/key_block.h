// A block of one head's keys and values, as the products read it.
#pragma once

#include "kernels/cpu/key_stream.h"
#include "kernels/cpu/rows.h"
#include "kernels/cpu/tiling.h"

namespace kiln::device::cpu {

/// They stay where they lie, and become words each time that they are read.
template <class Config, int Size>
class StoredKeys {
  using KV = typename Config::KV;

 public:
  static constexpr int size = Size, depth = Word<Config>::depth;

  static constexpr int k_vectors = row_vectors<Config, Config::head_dim>;
  static constexpr int v_vectors = row_vectors<Config, Config::v_head_dim> * depth;

  /// The stream's steps that `load` takes over so many keys.
  static constexpr int steps(int /*keys*/) { return 0; }

  KILN_FN void load(KeyStream<Config>& stream, int head) { rows_ = stream.rows(head); }
  KILN_FN int count() const { return rows_.count; }

  KILN_FN Floats k_words(i64 key, int j) const {
    return words_of<Config, KV, Config::head_dim>(rows_[key].k, j);
  }

  /// A word has the same dim of `depth` keys, from `depth * group` on. Its vector is `first + j`,
  /// where `first` is a multiple of `depth`.
  KILN_FN Floats v_words(i64 group, int first, int j) const {
    Floats rows[depth], columns[depth];
    KILN_UNROLL
    for (int i = 0; i < depth; ++i) {
      rows[i] = words_of<Config, KV, Config::v_head_dim>(rows_[group * depth + i].v,
                                                         u32(first) / depth + j / depth);
    }
    Word<Config>::zip(columns, rows);
    return columns[j % depth];
  }

 private:
  HeadRows<KV> rows_;
};

/// They become words once, for all of the head's panels.
template <class Config, int Size>
struct PackedKeys {
  using Stored = StoredKeys<Config, Size>;
  static constexpr int size = Size, depth = Stored::depth;
  static constexpr int steps(int keys) { return keys / depth; }
  static constexpr int k_vectors = Stored::k_vectors, v_vectors = Stored::v_vectors;

  [[gnu::noinline]] void load(KeyStream<Config>& __restrict stream, int head) {
    Stored stored;
    stored.load(stream, head);
    const int count = loaded = stored.count();
    KILN_NO_UNROLL
    for (int key = 0; key < count; key += depth) {
      stream.step();
      KILN_UNROLL
      for (int i = key; i < key + depth; ++i) {
        for (int j = 0; j < k_vectors; ++j)
          vector_at(&k[i][j * vector_floats]) = stored.k_words(i, j);
      }
      for (int first = 0; first < v_vectors; first += depth) {
        Floats words[depth];
        for (int j = 0; j < depth; ++j) words[j] = stored.v_words(key / depth, first, j);
        KILN_MEMCPY(&v[key / depth][first * vector_floats], words, sizeof(words));
      }
    }
  }

  KILN_FN int count() const { return loaded; }
  KILN_FN Floats k_words(i64 key, int j) const { return vector_at(&k[key][j * vector_floats]); }
  KILN_FN Floats v_words(i64 group, int first, int j) const {
    return vector_at(&v[group][(first + j) * vector_floats]);
  }

  alignas(64) float k[Size][row_stride(k_vectors * vector_floats)];
  alignas(64) float v[Size / depth][row_stride(v_vectors * vector_floats)];
  int loaded;
};

}  // namespace kiln::device::cpu
