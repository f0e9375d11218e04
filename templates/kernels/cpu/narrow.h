// The two matrix products for the few rows of a decode, which would leave most of a vector idle:
// vectors run along the head dim.
#pragma once

#include "kernels/cpu/key_block.h"

namespace kiln::device::cpu {

/// `Keys` is `StoredKeys` or `PackedKeys`.
template <class Config, template <class, int> class Keys>
class NarrowProducts {
 public:
  using Block = Keys<Config, narrow_keys>;
  static constexpr int rows = 4;
  static constexpr int key_step = vector_floats / rows;

  /// What is prefetched for all heads should fit the L1 cache, or the L2 cache if each head's rows
  /// lie together. But a block has a cost of its own, which several panels pay several times. It
  /// does not go by the heads in hand, which depend on the batch.
  KILN_FN static int block_size(const Params& p, int panels) {
    using Element = typename Config::KV::Element;
    // With nothing to widen and half the multiplies, there is time to spare.
    constexpr int fewest = same<Element, bf16> && depth == 2 ? 8 : 16;
    const int room = panels * (heads_first(p) ? 256 << 10 : 32 << 10);
    return clamp(room / key_bytes<Config> / p.kv_heads / fewest * fewest, fewest, Block::size);
  }

  /// The stream's steps that both products take over so many keys.
  static constexpr int steps(int keys) {
    return keys / key_step * ceil_div(k_vectors, period) +
           ceil_div(keys / depth, period) * ceil_div(v_vectors, column_step);
  }

  template <class RowOf>
  KILN_FN void start(RowOf query_row) {
    KILN_NO_UNROLL
    for (int r = 0; r < rows; ++r) {
      const QueryRow<Config> q = query_row(r);
      for (int j = 0; j < k_vectors; ++j) q_[j][r] = query_words(q, j);
    }
    __builtin_memset(out_, 0, sizeof(out_));
  }

  /// Rounds `count` up to `key_step`.
  KILN_FN void score(float (*dots)[rows], const Block& block, int first, int count,
                     KeyStream<Config>& stream) const {
    for (int key = 0; key < count; key += key_step) {
      Floats sums[key_step * rows];
      outer_products<Word<Config>, rows, key_step, period>(
          k_vectors, [&](int r, i64 j) { return q_[j][r]; },
          [&](int i, i64 j) { return block.k_words(first + key + i, j); },
          [&](int r, int i, Floats sum) { sums[i * rows + r] = sum; }, [&] { stream.step(); });
      vector_at(dots[key]) = totals<key_step * rows>(sums);
    }
  }

  /// Spoils `weights`.
  KILN_FN void accumulate(float (*weights)[rows], const Block& block, int first, int count,
                          const float* rescale, KeyStream<Config>& stream) {
    if constexpr (depth > 1) {
      KILN_NO_UNROLL
      for (int key = 0; key < count; key += depth * key_step) {
        vector_at(weights[key / depth]) =
            Word<Config>::template pack<rows>(&vector_at(weights[key]));
      }
    }
    in_steps<Config::v_head_dim, column_step * vector_floats>([&]<int Dims>(u32 dim) {
      const int column = dim / vector_floats;
      outer_products<Word<Config>, rows, round_up(ceil_div(Dims, vector_floats), depth), period>(
          ceil_div(count, depth), [&](int r, i64 key) { return weights[key][r]; },
          [&](int j, i64 key) { return block.v_words(first / depth + key, column, j); },
          [&](int r, int j, Floats sum) {
            out_[r][column + j] = out_[r][column + j] * rescale[r] + sum;
          },
          [&] { stream.step(); });
    });
  }

  template <class Store>
  KILN_FN void finish(int count, Store store) const {
    for (int r = 0; r < count; ++r) store(r, reinterpret_cast<const float*>(out_[r]));
  }

 private:
  static constexpr int depth = Block::depth, k_vectors = Block::k_vectors,
                       v_vectors = Block::v_vectors;
  static constexpr int column_step = vector_registers / 2 / rows;
  /// The turns of an inner loop for each step of the stream.
  static constexpr int period = max(2, 16 / vector_floats);

  Floats q_[k_vectors][rows];
  Floats out_[rows][v_vectors];
};

}  // namespace kiln::device::cpu
