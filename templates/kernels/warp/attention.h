// The portable kernel: any lane count, head dim, type and alignment, with no matrix unit.
//
// A warp takes `lanes` keys at a time. For q.k each lane owns a key, and for the values each lane
// owns columns, so neither product needs a reduction across lanes. With several warps in a block,
// they take turns along the keys and join their results at the end.
#pragma once

#include "common/partial_rows.h"
#include "common/score.h"
#include "common/work.h"
#include "kernels/warp/tiling.h"

namespace kiln::device {

template <class Config>
class WarpAttention {
  using KV = typename Config::KV;
  static constexpr int rows = Config::rows, warps = Config::threads / lanes;
  static constexpr int head_dim = Config::head_dim, v_head_dim = Config::v_head_dim;
  static constexpr int columns = ceil_div(v_head_dim, lanes);

  struct Shared {
    const KV* v_rows[warps][lanes];
    float weights[warps][lanes][rows];
    float q[head_dim][rows];
    PartialRows<Config, warps> results;
  };
  static_assert(sizeof(Shared) <= warp::shared_bytes(rows, warps, lanes, head_dim, v_head_dim));

 public:
  using Arguments = Params;

  KILN_FN static void run(const Params& p, GridIndex block, void* shared) {
    WorkQueue<Config> queue(p, block);
    for (Work<Config> work; queue.pop(work);) {
      WarpAttention(p, work, *static_cast<Shared*>(shared)).attend();
    }
  }

 private:
  KILN_FN WarpAttention(const Params& p, const Work<Config>& work, Shared& shared)
      : p_(p), work_(work), shared_(shared) {
    KILN_UNROLL
    for (int r = 0; r < rows; ++r) {
      score_[r] = Score<Config>(p, work.sequence, work.query(p, r));
      visible_[r] = work.keys_of(p, r);
    }
  }

  KILN_FN void attend() {
    load_queries();
    sync_block();
    for (int step = warp_index(); step < ceil_div(work_.keys.size(), lanes); step += warps) {
      const int first_key = work_.keys.begin + step * lanes;
      float dots[rows] = {}, shrink[rows];
      multiply_key(dots, work_.kv_row(p_, p_.k, u32(first_key) + lane_index()));
      weigh(dots, first_key, shrink);
      sync_warp();
      add_values(shrink, min(lanes, work_.keys.end - first_key));
      sync_warp();
    }
    publish();
    sync_block();
    shared_.results.store(p_, work_);
  }

  KILN_FN void load_queries() {
    for (int r = 0; r < rows; ++r) {
      const auto* q = work_.q_row(p_, r);
      for (int d = thread_index(); d < head_dim; d += Config::threads) {
        shared_.q[d][r] = widen(q[d]);
      }
    }
  }

  KILN_FN void multiply_key(float (&dots)[rows], const KV* key) const {
    if (key == nullptr) return;
    if (head_dim % 8 == 0 && p_.aligned) {
      multiply_key_by<8>(dots, key);
    } else {
      multiply_key_by<1>(dots, key);
    }
  }

  template <int Width>
  KILN_FN void multiply_key_by(float (&dots)[rows], const KV* key) const {
    KILN_NO_UNROLL
    for (int d = 0; d + Width <= head_dim; d += Width) {
      float k[Width];
      load_floats(k, key + d);
      KILN_UNROLL
      for (int i = 0; i < Width; ++i) {
        KILN_UNROLL
        for (int r = 0; r < rows; ++r) dots[r] += shared_.q[d + i][r] * k[i];
      }
    }
  }

  /// Leaves this lane's key in shared memory: a weight for each row, and its value's address.
  KILN_FN void weigh(const float (&dots)[rows], int first_key, float (&shrink)[rows]) {
    const int lane = lane_index();
    KILN_UNROLL
    for (int r = 0; r < rows; ++r) {
      const float logit = visible_[r].from(first_key).has(lane)
                              ? score_[r].logit(p_, dots[r], first_key, lane)
                              : minus_infinity();
      shrink[r] = softmax_[r].raise(max_across(logit));
      const float weight = exp2(logit - softmax_[r].top);
      softmax_[r].sum += weight;
      shared_.weights[warp_index()][lane][r] = weight;
    }
    shared_.v_rows[warp_index()][lane] = work_.kv_row(p_, p_.v, u32(first_key) + lane);
  }

  /// Sums each step apart before adding it, which keeps fp32 accurate over long sequences.
  KILN_FN void add_values(const float (&shrink)[rows], int keys) {
    KILN_UNROLL
    for (int c = 0; c < columns; ++c) {
      const int column = min(c * lanes + lane_index(), v_head_dim - 1);
      float sums[rows] = {};
      for (int key = 0; key < keys; ++key) {
        const KV* v = shared_.v_rows[warp_index()][key];
        const float value = v != nullptr ? widen(v[column]) : 0;
        KILN_UNROLL
        for (int r = 0; r < rows; ++r) sums[r] += shared_.weights[warp_index()][key][r] * value;
      }
      KILN_UNROLL
      for (int r = 0; r < rows; ++r) out_[r][c] = out_[r][c] * shrink[r] + sums[r];
    }
  }

  KILN_FN void publish() {
    KILN_UNROLL
    for (int r = 0; r < rows; ++r) {
      const Softmax<> state{softmax_[r].top, sum_across(softmax_[r].sum)};
      if (lane_index() == 0) shared_.results.state[warp_index()][r] = state;
      KILN_UNROLL
      for (int c = 0; c < columns; ++c) {
        const int column = c * lanes + lane_index();
        if (column < v_head_dim) shared_.results.values[warp_index()][r][column] = out_[r][c];
      }
    }
  }

  const Params& p_;
  const Work<Config> work_;
  Shared& shared_;
  Score<Config> score_[rows];
  KeyRange visible_[rows];
  Softmax<> softmax_[rows];  ///< `sum` covers this lane's keys alone.
  float out_[rows][columns] = {};
};

}  // namespace kiln::device
