// The portable kernel: any lane count, head dim, type and alignment, with no matrix unit.
//
// A warp takes `lanes` keys at a time. For q.k each lane owns a key, and for the values each lane
// owns columns, so neither product needs a reduction across lanes. With several warps in a block,
// they share out the keys and join their results at the end.
#pragma once

#include "common/partial_rows.h"
#include "common/score.h"
#include "kernels/warp/tiling.h"
#include "schedule/work.h"

namespace kiln::device {

template <class Config>
class WarpAttention {
  using KV = typename Config::KV;
  using Row = typename KV::Row;
  static constexpr int rows = Config::rows, warps = Config::threads / lanes;
  static constexpr int head_dim = Config::head_dim, v_head_dim = Config::v_head_dim;
  static constexpr int columns = ceil_div(v_head_dim, lanes);

  static constexpr bool prefills = Config::phase == Phase::prefill;

  struct Shared {
    Work<Config> work;  ///< A prefill has one, and keeps in registers only what its loop needs.
    Row v_rows[warps][lanes];
    float weights[warps][lanes][rows];
    float q[head_dim][rows];
    PartialRows<Config, warps> results;
  };
  static_assert(sizeof(Shared) <=
                warp::shared_bytes(rows, warps, lanes, head_dim, v_head_dim, sizeof(Row) > 8));

 public:
  using Arguments = Params;

  KILN_FN static void run(const Params& p, GridIndex block, void* shared) {
    auto queue = work_queue<Config>(p, block);
    for (Work<Config> work; queue.pop(work);) {
      WarpAttention(p, work, *static_cast<Shared*>(shared)).attend();
      if (prefills) return;
    }
  }

 private:
  KILN_FN WarpAttention(const Params& p, const Work<Config>& work, Shared& shared)
      : p_(p), work_(work), shared_(shared) {
    KILN_UNROLL
    for (int r = 0; r < rows; ++r) {
      score_[r] = Score<Config>(p, work.owner(p, r));
      visible_[r] = work.visible(p, r);
    }
  }

  KILN_FN void attend() {
    if (prefills && thread_index() == 0) shared_.work = work_;
    load_queries();
    sync_block();
    for (int step = warp_index(); step < work_.blocks(lanes); step += warps) {
      const int first_slot = work_.first_slot(step, lanes);
      float dots[rows] = {}, rescale[rows];
      const KvPlace place = work_.place(p_, u32(first_slot) + lane_index());
      shared_.v_rows[warp_index()][lane_index()] = work_.kv_row(p_, p_.v, place);
      multiply_key(dots, work_.kv_row(p_, p_.k, place));
      softmax_step(dots, first_slot, rescale);
      sync_warp();
      add_values(rescale, min(lanes, work_.keys.slots.end - first_slot));
      sync_warp();
    }
    publish();
    sync_block();
    shared_.results.store(p_, prefills ? shared_.work : work_);
  }

  KILN_FN void load_queries() {
    for (int r = 0; r < rows; ++r) {
      const QueryRow<Config> q = work_.q_row(p_, r);
      for (int d = thread_index(); d < head_dim; d += Config::threads) {
        shared_.q[d][r] = widen(*q.at(d));
      }
    }
  }

  KILN_FN void multiply_key(float (&dots)[rows], Row key) const {
    if (!key) return;
    if (head_dim % 8 == 0 && p_.aligned) {
      multiply_key_by<8>(dots, key);
    } else {
      multiply_key_by<1>(dots, key);
    }
  }

  template <int Width>
  KILN_FN void multiply_key_by(float (&dots)[rows], Row key) const {
    KILN_NO_UNROLL
    for (int d = 0; d + Width <= head_dim; d += Width) {
      float k[Width];
      KV::load(k, key, d);
      KILN_UNROLL
      for (int i = 0; i < Width; ++i) {
        KILN_UNROLL
        for (int r = 0; r < rows; ++r) dots[r] += shared_.q[d + i][r] * k[i];
      }
    }
  }

  /// Leaves in shared memory the weight of this lane's key, for each row.
  KILN_FN void softmax_step(const float (&dots)[rows], int first_slot, float (&rescale)[rows]) {
    const int lane = lane_index();
    KILN_UNROLL
    for (int r = 0; r < rows; ++r) {
      const float logit = work_.keys.mask(visible_[r], first_slot).has(lane)
                              ? score_[r].logit(p_, dots[r], work_.keys.from(first_slot)(lane))
                              : minus_infinity();
      rescale[r] = softmax_[r].raise_max(max_across(logit));
      const float weight = exp2(logit - softmax_[r].row_max);
      softmax_[r].row_sum += weight;
      shared_.weights[warp_index()][lane][r] = weight;
    }
  }

  /// Sums each step apart before adding it, which keeps fp32 accurate over long sequences.
  KILN_FN void add_values(const float (&rescale)[rows], int keys) {
    KILN_UNROLL
    for (int c = 0; c < columns; ++c) {
      const int column = min(c * lanes + lane_index(), v_head_dim - 1);
      float sums[rows] = {};
      for (int key = 0; key < keys; ++key) {
        Row v = shared_.v_rows[warp_index()][key];
        float value[1] = {};
        if (v) KV::load(value, v, column);
        KILN_UNROLL
        for (int r = 0; r < rows; ++r) sums[r] += shared_.weights[warp_index()][key][r] * value[0];
      }
      KILN_UNROLL
      for (int r = 0; r < rows; ++r) out_[r][c] = out_[r][c] * rescale[r] + sums[r];
    }
  }

  KILN_FN void publish() {
    KILN_UNROLL
    for (int r = 0; r < rows; ++r) {
      const Softmax<> state{softmax_[r].row_max, sum_across(softmax_[r].row_sum)};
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
  Softmax<> softmax_[rows];  ///< `row_sum` covers this lane's keys alone.
  float out_[rows][columns] = {};
};

}  // namespace kiln::device
