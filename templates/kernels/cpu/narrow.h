// The two matrix products for the few rows of a decode, which would leave most of a vector idle:
// vectors run along the head dim, and K and V are read where they lie.
#pragma once

#include "kernels/cpu/tiling.h"
#include "kernels/cpu/vectors.h"
#include "schedule/work.h"

namespace kiln::device::cpu {

inline constexpr int streamed_keys = 16;

/// The rows of K or of V, for a block of keys and some adjacent heads.
///
/// Memory is several times faster when read straight through. So while the products go head by
/// head, each of their loads prefetches as much of the next block, in the order of its addresses.
/// With the heads first (HND), that is a head's own next rows. Otherwise it is key by key, and the
/// block's two halves take turns: two such streams are faster than one, or than four.
template <class Config, int Dim>
class RowStream {
  using KV = typename Config::KV;
  using Row = typename KV::Row;

 public:
  /// What was the next block is now this one. `find` must then be told each key of the next.
  KILN_FN void advance(const Store& store, bool starts, int heads) {
    now_ = starts ? 0 : now_ ^ 1;
    heads_ = heads;
    heads_first_ = store.head > store.row;
  }

  KILN_FN void find(const Params& p, const Store& store, int key, KvPlace place, int first_head) {
    Row* __restrict rows = rows_[now_ ^ 1] + key * heads_;
    KILN_NO_UNROLL
    for (int head = 0; head < heads_; ++head) {
      rows[head] = row_or_zeros<KV, Dim>(p, store, place, first_head + head);
    }
  }

  /// A value, which the products keep in registers.
  struct OfHead {
    const Row *rows, *ahead;
    i64 heads;
    i64 next_pair, other;  ///< From a row in `ahead` to the one two later, and to that between.

    KILN_FN Floats vector(i64 key, int j) const {
      return widen_vector<KV, Dim>(rows[key * heads], j);
    }
    /// Of the `streamed_keys` rows that this head prefetches: `Vectors` vectors of one, from `j`
    /// on.
    template <int Vectors>
    KILN_FN void prefetch(u32 row, int j) const {
      KILN_UNROLL
      for (int d = 0; d < Vectors * vector_floats; d += 64 / sizeof(typename KV::Element)) {
        prefetch_at(row, j * vector_floats + d);
      }
    }
    /// A row that starts within a cache line ends in one more.
    KILN_FN void prefetch_end(u32 row) const { prefetch_at(row, Dim - 1); }

    KILN_FN void prefetch_at(u64 row, int column) const {
      prefetch_line(KV::address(ahead[row / 2 * next_pair + row % 2 * other], column));
    }
  };

  /// Its keys count from `first`.
  KILN_FN OfHead of(int head, int first) const {
    const Row *rows = rows_[now_] + first * heads_ + head, *next = rows_[now_ ^ 1];
    if (heads_first_) return {rows, next + head, heads_, 2 * heads_, heads_};
    constexpr int half = streamed_keys / 2;
    return {rows, next + head * half, heads_, 1, heads_ * half};
  }

 private:
  Row rows_[2][streamed_keys * joint_heads];  ///< Of this block and the next, by turns.
  int now_, heads_;
  bool heads_first_;
};

template <class Config>
struct StreamedKeys {
  static constexpr int size = streamed_keys;

  KILN_FN void load(const Params& p, const Work<Config>& work, int heads, int first) {
    // The first block is found as the next one, too.
    KILN_NO_UNROLL
    for (int ahead = first == work.keys.slots.begin ? 0 : size; ahead <= size; ahead += size) {
      k.advance(p.k, ahead == 0, heads);
      v.advance(p.v, ahead == 0, heads);
      KILN_NO_UNROLL
      for (int key = 0; key < size; ++key) {
        const KvPlace place = work.place(p, u32(first) + ahead + key);
        k.find(p, p.k, key, place, work.kv_head);
        v.find(p, p.v, key, place, work.kv_head);
      }
    }
  }

  RowStream<Config, Config::head_dim> k;
  RowStream<Config, Config::v_head_dim> v;
};

template <class Config>
class NarrowProducts {
  static constexpr int k_vectors = ceil_div(Config::head_dim, vector_floats);
  static constexpr int v_vectors = ceil_div(Config::v_head_dim, vector_floats);
  static constexpr int line_vectors =
      ceil_div<int>(64 / sizeof(typename Config::KV::Element), vector_floats);

 public:
  using Block = StreamedKeys<Config>;
  static constexpr int rows = 4;
  static constexpr int key_step = vector_floats / rows;

  template <class RowOf>
  KILN_FN void start(int head, RowOf query_row) {
    head_ = head;
    KILN_NO_UNROLL
    for (int r = 0; r < rows; ++r) {
      const QueryRow<Config> q = query_row(r);
      for (int j = 0; j < k_vectors; ++j)
        q_[j][r] = widen_vector<QueryFormat<Config>, Config::head_dim>(q, j);
    }
    __builtin_memset(out_, 0, sizeof(out_));
  }

  /// Rounds `count` up to `key_step`.
  KILN_FN void score(float (*dots)[rows], const Block& block, int first, int count) const {
    const auto k = block.k.of(head_, first);
    const auto v = block.v.of(head_, first);
    for (int key = 0; key < count; key += key_step) {
      for (int i = key; i < key + key_step; ++i) {
        k.prefetch_end(i);
        v.prefetch_end(i);
      }
      Floats sums[key_step * rows];
      outer_products<FloatWord, rows, key_step, line_vectors>(
          k_vectors, [&](int r, i64 j) { return q_[j][r]; },
          [&](int i, i64 j) {
            if (j % line_vectors == 0) k.template prefetch<1>(key + i, j);
            return k.vector(key + i, j);
          },
          [&](int r, int i, Floats sum) { sums[i * rows + r] = sum; });
      vector_at(dots[key]) = totals<key_step * rows>(sums);
    }
  }

  KILN_FN void accumulate(float (*weights)[rows], const Block& block, int first, int count,
                          const float* rescale) {
    constexpr int step = v_vectors % 4 == 0 && vector_registers == 32 ? 4 : 2 - v_vectors % 2;
    const auto v = block.v.of(head_, first);
    KILN_NO_UNROLL
    for (int column = 0; column < v_vectors; column += step) {
      outer_products<FloatWord, rows, step>(
          count, [&](int r, i64 key) { return weights[key][r]; },
          [&](int j, i64 key) {
            if (j == 0) prefetch_values<step>(v, column, key);
            return v.vector(key, column + j);
          },
          [&](int r, int j, Floats sum) {
            out_[r][column + j] = out_[r][column + j] * rescale[r] + sum;
          });
    }
  }

  template <class Store>
  KILN_FN void finish(int count, Store store) const {
    for (int r = 0; r < count; ++r) store(r, reinterpret_cast<const float*>(out_[r]));
  }

 private:
  /// The products go down the columns, `Step` vectors at a time. Where each such pass can take
  /// whole pairs of rows, the prefetches go along those.
  template <int Step>
  KILN_FN static void prefetch_values(const auto& v, u32 column, u32 key) {
    constexpr u32 passes = v_vectors / Step, stretch = max(Step, line_vectors);
    constexpr u32 period = stretch / Step, pairs = streamed_keys / 2;
    __builtin_assume(key < streamed_keys);
    if constexpr (pairs % passes != 0 || v_vectors % stretch != 0) {
      v.template prefetch<Step>(key, column);
    } else if (key % period == 0) {
      const u32 turn = key / period, along = turn / 2 * stretch;
      const u32 pair = column / Step * (pairs / passes) + along / v_vectors;
      v.template prefetch<stretch>(2 * pair + turn % 2, along % v_vectors);
    }
  }

  Floats q_[k_vectors][rows];
  Floats out_[rows][v_vectors];
  int head_;
};

}  // namespace kiln::device::cpu
