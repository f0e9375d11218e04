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
/// A head's rows lie far apart, and memory is several times faster when read straight through. So
/// while the products go head by head, each of their loads prefetches as much of the next block,
/// key by key.
template <class Config, int Dim>
class RowStream {
  using KV = typename Config::KV;
  using Element = typename KV::Element;

 public:
  KILN_FN void load(const Params& p, const Work<Config>& work, const Store& store, int heads,
                    int first) {
    heads_ = heads;
    if (first == work.keys.slots.begin) find(p, work, store, first);
    KILN_MEMCPY(rows_, next_, sizeof(rows_));
    find(p, work, store, u32(first) + streamed_keys);
  }

  KILN_FN Floats vector(int head, int key, int j) const {
    constexpr int per_line = 64 / sizeof(Element), into_l2 = 2;  // A block would overflow L1.
    if (j * vector_floats % per_line == 0) {
      __builtin_prefetch(KV::address(next_[head * streamed_keys + key], j * vector_floats), 0,
                         into_l2);
    }
    return widen_vector<KV, Dim>(rows_[key * heads_ + head], j);
  }

 private:
  KILN_FN void find(const Params& p, const Work<Config>& work, const Store& store, u32 first) {
    for (int key = 0; key < streamed_keys; ++key) {
      const KvPlace place = work.place(p, first + key);
      for (int head = 0; head < heads_; ++head) {
        next_[key * heads_ + head] =
            or_zeros<KV, Dim>(row_at<KV>(p, store, place, work.kv_head + head));
      }
    }
  }

  typename KV::Row rows_[streamed_keys * joint_heads], next_[streamed_keys * joint_heads];
  int heads_;
};

template <class Config>
struct StreamedKeys {
  static constexpr int size = streamed_keys;

  KILN_FN void load(const Params& p, const Work<Config>& work, int heads, int first) {
    k.load(p, work, p.k, heads, first);
    v.load(p, work, p.v, heads, first);
  }

  RowStream<Config, Config::head_dim> k;
  RowStream<Config, Config::v_head_dim> v;
};

template <class Config>
class NarrowProducts {
  static constexpr int k_vectors = ceil_div(Config::head_dim, vector_floats);
  static constexpr int v_vectors = ceil_div(Config::v_head_dim, vector_floats);

 public:
  using Block = StreamedKeys<Config>;
  static constexpr int rows = 4;
  static constexpr int key_step = vector_floats / rows;
  using Lanes = Vector<float, rows>;

  template <class RowOf>
  KILN_FN void start(int head, RowOf query_row) {
    head_ = head;
    for (int r = 0; r < rows; ++r) {
      const QueryRow<Config> q = query_row(r);
      for (int j = 0; j < k_vectors; ++j)
        q_[j][r] = widen_vector<QueryFormat<Config>, Config::head_dim>(q, j);
    }
    __builtin_memset(out_, 0, sizeof(out_));
  }

  /// Rounds `count` up to `key_step`.
  KILN_FN void score(float (*dots)[rows], const Block& block, int first, int count) const {
    for (int key = 0; key < count; key += key_step) {
      Floats sums[key_step * rows];
      outer_products<FloatWord, rows, key_step>(
          k_vectors, [&](int r, i64 j) { return q_[j][r]; },
          [&](int i, i64 j) { return block.k.vector(head_, first + key + i, j); },
          [&](int r, int i, Floats sum) { sums[i * rows + r] = sum; });
      vector_at(dots[key]) = totals<key_step * rows>(sums);
    }
  }

  KILN_FN void accumulate(float (*weights)[rows], const Block& block, int first, int count,
                          const float* rescale) {
    constexpr int step = v_vectors % 4 == 0 && vector_registers == 32 ? 4 : 2 - v_vectors % 2;
    for (int column = 0; column < v_vectors; column += step) {
      outer_products<FloatWord, rows, step>(
          count, [&](int r, i64 key) { return weights[key][r]; },
          [&](int j, i64 key) { return block.v.vector(head_, first + key, column + j); },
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
  Floats q_[k_vectors][rows];
  Floats out_[rows][v_vectors];
  int head_;
};

}  // namespace kiln::device::cpu
