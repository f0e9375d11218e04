// The two matrix products for many rows: vectors run along the rows, and K and V are broadcast.
#pragma once

#include "kernels/cpu/key_block.h"

namespace kiln::device::cpu {

template <class Config>
class WideProducts {
  /// Two keep a panel in the L1 cache, and waste little on a short tile.
  static constexpr int vectors = 2, depth = Word<Config>::depth;
  static constexpr int v_head_dim = Config::v_head_dim;

 public:
  using Block = PackedKeys<Config, Config::keys>;
  static constexpr int rows = vectors * vector_floats;
  static constexpr int key_step = vector_registers * 3 / 4 / vectors;
  static_assert(key_step % depth == 0);

  KILN_FN static int block_size(const Params& /*p*/, int /*panels*/) { return Block::size; }

  /// The stream's steps that both products take over so many keys.
  static constexpr int steps(int keys) { return keys / key_step + ceil_div(v_head_dim, key_step); }

  template <class RowOf>
  KILN_FN void start(RowOf query_row) {
    for (int first = 0; first < rows; first += vector_floats) {
      alignas(64) float words[vector_floats][q_words];
      KILN_NO_UNROLL
      for (int r = 0; r < vector_floats; ++r) {
        query_row(first + r + rows).prefetch();
        const QueryRow<Config> q = query_row(first + r);
        for (int j = 0; j < Block::k_vectors; ++j)
          vector_at(&words[r][j * vector_floats]) = query_words(q, j);
      }
      for (int d = 0; d < q_words; d += vector_floats) {
        transpose(&q_[d][first], rows, &words[0][d], q_words);
      }
    }
    __builtin_memset(out_, 0, sizeof(out_));
  }

  /// Rounds `count` up to `key_step`.
  KILN_FN void score(float (*dots)[rows], const Block& block, int first, int count,
                     KeyStream<Config>& stream) const {
    for (int key = 0; key < count; key += key_step) {
      stream.step();
      const auto* k = block.k + first + key;
      outer_products<Word<Config>, key_step, vectors>(
          ceil_div(Config::head_dim, depth), [&](int i, i64 d) { return k[i][d]; },
          [&](int j, i64 d) { return vector_at(&q_[d][j * vector_floats]); },
          [&](int i, int j, Floats sum) { vector_at(&dots[key + i][j * vector_floats]) = sum; });
    }
  }

  /// Spoils `weights`.
  KILN_FN void accumulate(float (*weights)[rows], const Block& block, int first, int count,
                          const float* rescale, KeyStream<Config>& stream) {
    if constexpr (depth > 1) pack_weights(weights, count);
    const auto* v = block.v + first / depth;
    in_steps<v_head_dim, key_step>([&]<int Columns>(int d) {
      stream.step();
      outer_products<Word<Config>, Columns, vectors>(
          ceil_div(count, depth), [&](int i, i64 key) { return v[key][d + i]; },
          [&](int j, i64 key) { return vector_at(&weights[key][j * vector_floats]); },
          [&](int i, int j, Floats sum) {
            Floats& out = vector_at(&out_[d + i][j * vector_floats]);
            out = out * vector_at(rescale + j * vector_floats) + sum;
          });
    });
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
  static constexpr int q_words = Block::k_vectors * vector_floats;
  static constexpr int out_words = round_up(v_head_dim, vector_floats);

  KILN_FN static void pack_weights(float (*weights)[rows], int count) {
    if (count % 2 != 0) __builtin_memset(weights[count], 0, sizeof(weights[count]));
    KILN_NO_UNROLL
    for (int key = 0; key < count; key += 2) {
      for (int r = 0; r < rows; r += vector_floats) {
        const Floats pair[]{vector_at(&weights[key][r]), vector_at(&weights[key + 1][r])};
        vector_at(&weights[key / 2][r]) = Word<Config>::template pack<vector_floats>(pair);
      }
    }
  }

  alignas(64) float q_[q_words][rows];
  alignas(64) float out_[out_words][rows];
};

}  // namespace kiln::device::cpu
