// The two matrix products for many rows: vectors run along the rows, and K and V are broadcast.
#pragma once

#include "kernels/cpu/tiling.h"
#include "kernels/cpu/vectors.h"
#include "schedule/work.h"

namespace kiln::device::cpu {

/// Words round the weights. A row of very few values can cancel to less than that error.
template <class Config>
using Word = Choose<(Config::v_head_dim < 8), FloatWord,
                    WordFor<typename Config::Q, typename Config::KV::Value>>;

/// Packs a row of Q or K into words, each with adjacent dims.
template <class Word, class Format, int Dim>
KILN_FN void pack_row(float* words, const typename Format::Row& row) {
  constexpr int vectors = ceil_div(Dim, vector_floats);
  for (int j = 0; j < vectors; j += Word::depth, words += vector_floats) {
    const Floats x = widen_vector<Format, Dim>(row, j);
    if constexpr (Word::depth == 1) {
      vector_at(words) = x;
    } else if constexpr (same<typename Format::Value, bf16> && Dim % (2 * vector_floats) == 0) {
      Format::template unpack<2 * vector_floats>(reinterpret_cast<bf16*>(words), row,
                                                 j * vector_floats);
    } else {
      const Floats next = j + 1 < vectors ? widen_vector<Format, Dim>(row, j + 1) : 0;
      const Floats dims[]{alternate<0>(x, next), alternate<1>(x, next)};
      vector_at(words) = Word::pack(dims);
    }
  }
}

/// A block of one head's keys and values. It is packed into words once, and then serves every panel
/// of the tile from the L2 cache. A word of `v` holds the same dim of adjacent keys.
template <class Config>
class PackedKeys {
  using KV = typename Config::KV;
  static constexpr int depth = Word<Config>::depth;

 public:
  static constexpr int size = Config::keys;
  static constexpr int k_words = ceil_div(Config::head_dim, depth);

  KILN_FN void load(const Params& p, const Work<Config>& work, int /*heads*/, int first) {
    for (int key = 0; key < min(size, work.keys.slots.end - first); key += depth) {
      typename KV::Row values[depth];
      for (int i = 0; i < depth; ++i) {
        const u32 slot = u32(first) + key + i;
        if (first == work.keys.slots.begin) prefetch_slot(p, work, slot + 8);
        const KvPlace place = work.place(p, slot);
        pack_row<Word<Config>, KV, Config::head_dim>(
            k[key + i], row_or_zeros<KV, Config::head_dim>(p, p.k, place, work.kv_head));
        values[i] = row_or_zeros<KV, Config::v_head_dim>(p, p.v, place, work.kv_head);
      }
      for (int j = 0; j < ceil_div(Config::v_head_dim, vector_floats); ++j) {
        Floats x[depth];
        for (int i = 0; i < depth; ++i) x[i] = widen_vector<KV, Config::v_head_dim>(values[i], j);
        vector_at(&v[key / depth][j * vector_floats]) = Word<Config>::pack(x);
      }
    }
  }

  /// Starts part `part` of `parts` of the block at `first` on its way.
  KILN_FN static void prefetch_part(const Params& p, const Work<Config>& work, u32 first, int part,
                                    int parts) {
    for (int key = part * size / parts; key < (part + 1) * size / parts; ++key) {
      prefetch_slot(p, work, first + key);
    }
  }

  alignas(64) float k[size][row_stride(k_words)];
  alignas(64) float v[size / depth][row_stride(Config::v_head_dim)];

 private:
  /// The rows of a head lie pages of memory apart, where the hardware does not prefetch.
  [[gnu::noinline]] static void prefetch_slot(const Params& p, const Work<Config>& work, u32 slot) {
    prefetch_key<Config>(p, work.place(p, slot), work.kv_head, p.latent);
  }
};

template <class Config>
class WideProducts {
  /// Two keep a panel in the L1 cache, and waste little on a short tile.
  static constexpr int vectors = 2, depth = Word<Config>::depth;
  static constexpr int v_head_dim = Config::v_head_dim;

 public:
  using Block = PackedKeys<Config>;
  static constexpr int rows = vectors * vector_floats;
  static constexpr int key_step = vector_registers * 3 / 4 / vectors;
  static_assert(key_step % depth == 0);

  template <class RowOf>
  KILN_FN void start(int /*head*/, RowOf query_row) {
    for (int first = 0; first < rows; first += vector_floats) {
      alignas(64) float words[vector_floats][q_words];
      KILN_NO_UNROLL
      for (int r = 0; r < vector_floats; ++r) {
        query_row(first + r + 16).prefetch();
        pack_row<Word<Config>, QueryFormat<Config>, Config::head_dim>(words[r],
                                                                      query_row(first + r));
      }
      for (int d = 0; d < q_words; d += vector_floats) {
        transpose(&q_[d][first], rows, &words[0][d], q_words);
      }
    }
    __builtin_memset(out_, 0, sizeof(out_));
  }

  /// Rounds `count` up to `key_step`.
  KILN_FN void score(float (*dots)[rows], const Block& block, int first, int count) const {
    for (int key = 0; key < count; key += key_step) {
      const auto* k = block.k + first + key;
      outer_products<Word<Config>, key_step, vectors>(
          Block::k_words, [&](int i, i64 d) { return k[i][d]; },
          [&](int j, i64 d) { return vector_at(&q_[d][j * vector_floats]); },
          [&](int i, int j, Floats sum) { vector_at(&dots[key + i][j * vector_floats]) = sum; });
    }
  }

  /// Spoils `weights`.
  KILN_FN void accumulate(float (*weights)[rows], const Block& block, int first, int count,
                          const float* rescale) {
    if constexpr (depth > 1) pack_weights(weights, count);
    const auto add_columns = [&]<int Columns>(int d) {
      const auto* v = block.v + first / depth;
      outer_products<Word<Config>, Columns, vectors>(
          ceil_div(count, depth), [&](int i, i64 key) { return v[key][d + i]; },
          [&](int j, i64 key) { return vector_at(&weights[key][j * vector_floats]); },
          [&](int i, int j, Floats sum) {
            Floats& out = vector_at(&out_[d + i][j * vector_floats]);
            out = out * vector_at(rescale + j * vector_floats) + sum;
          });
    };
    constexpr int step = key_step, rest = v_head_dim % step;
    for (int d = 0; d + step <= v_head_dim; d += step) add_columns.template operator()<step>(d);
    if constexpr (rest != 0) add_columns.template operator()<rest>(v_head_dim - rest);
  }

  template <class Store>
  KILN_FN void finish(int count, Store store) const {
    for (int first = 0; first < count; first += vector_floats) {
      alignas(64) float sums[vector_floats][out_words];
      for (int d = 0; d < out_words; d += vector_floats) {
        transpose(&sums[0][d], out_words, &out_[d][first], rows);
      }
      for (int r = 0; r < min(vector_floats, count - first); ++r) store(first + r, sums[r]);
    }
  }

 private:
  static constexpr int q_words = round_up(Block::k_words, vector_floats);
  static constexpr int out_words = round_up(v_head_dim, vector_floats);

  KILN_FN static void pack_weights(float (*weights)[rows], int count) {
    if (count % 2 != 0) __builtin_memset(weights[count], 0, sizeof(weights[count]));
    for (int key = 0; key < count; key += 2) {
      for (int r = 0; r < rows; r += vector_floats) {
        const Floats pair[]{vector_at(&weights[key][r]), vector_at(&weights[key + 1][r])};
        vector_at(&weights[key / 2][r]) = Word<Config>::pack(pair);
      }
    }
  }

  alignas(64) float q_[q_words][rows];
  alignas(64) float out_[out_words][rows];
};

}  // namespace kiln::device::cpu
