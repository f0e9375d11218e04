// Softmax on wgmma's accumulators. A warp has 16 rows; a thread has parts of two of them.
#pragma once

#include "common/score.h"
#include "common/softmax.h"
#include "kernels/hopper/scheduler.h"
#include "kernels/hopper/wgmma.h"

namespace kiln::device::hopper {

// Value `i` of a thread's accumulators is in its row `row_of(i)`, `column_of(i)` past its first.
constexpr int row_of(int i) { return i / 2 % 2; }
constexpr int column_of(int i) { return i / 4 * 8 + i % 2; }
inline constexpr int row_lanes = 0b11;

template <class Config>
class RowSoftmax {
  using T = typename Config::Q;
  static constexpr int values = Config::keys / 2;

  // FP8 spends most of its range on keeping small weights clear of zero, and has little headroom.
  static constexpr bool tight = same<T, fp8>;
  static constexpr float boost = tight ? 7 : 0, limit = tight ? 448 : weight_limit;

 public:
  using Scores = float[values];
  using Weights = u32[values * sizeof(T) / 4];

  KILN_FN RowSoftmax(const Arguments& p, const Tile& tile, int warp)
      : p_(p),
        tile_(tile),
        row_(16 * warp + lane_index() / 4),
        unmasked_(keys_seen_by_all<Config>(p, tile.sequence, tile.query(p, 16 * warp).token,
                                           tile.query(p, 16 * warp + 15).token)) {
    KILN_UNROLL
    for (int r = 0; r < 2; ++r) score_[r] = Score<Config>(p, tile.sequence, query(r));
    // The compiler would otherwise work these out again, between each product and its softmax.
    unmasked_ = {uniform(unmasked_.begin), uniform(unmasked_.end)};
  }

  KILN_FN Query query(int r) const { return tile_.query(p_, row_ + 8 * r); }

  /// Turns q.k into the left operand of the product with V, and keeps `out` on the same scale.
  /// `done` counts the keys of earlier calls.
  template <int N>
  KILN_FN void weigh(Weights& weights, Scores& s, float (&out)[N], int first_key, int done) {
    const int lane_key = first_key + lane_index() % 4 * 2;
    const bool masked = !unmasked_.covers(first_key, Config::keys);
    if constexpr (!Score<Config>::linear) {
      KILN_UNROLL
      for (int i = 0; i < values; ++i) {
        s[i] = score_[row_of(i)].adjust(p_, s[i], lane_key, column_of(i));
      }
    }
    float gain = score_[0].late_gain();  // The rows share a KV head, and so their gain.
    const auto settle = [&] {
      KILN_UNROLL
      for (float& x : s) x *= gain;
      gain = 1;
      if (masked) mask(s, lane_key);
      raise(s, out, done == 0);
    };
    float sum[2];
    // The second block is the first that has a total for `level` to go by.
    weigh_optimistically(done == 0 || (tight && done == Config::keys) || masked, settle, [&] {
      Scores x;
      KILN_UNROLL
      for (int i = 0; i < values; ++i) {
        x[i] = exp2(s[i] * gain - rows_[row_of(i)].top);
        sum[row_of(i)] = column_of(i) == 0 ? x[i] : sum[row_of(i)] + x[i];
      }
      pack(weights, x);
      pin(sum);  // Or it would be put off until after the check, and keep all of `x` alive.
      // Rows past the sequence hold another's queries, which must not sway how this one rounds.
      return ((sum[0] > limit) & tile_.has(query(0))) | ((sum[1] > limit) & tile_.has(query(1)));
    });
    KILN_UNROLL
    for (int r = 0; r < 2; ++r) rows_[r].sum += sum[r];
  }

  KILN_FN Softmax<> total(int row) const {
    return {rows_[row].top, sum_across<row_lanes>(rows_[row].sum)};
  }

 private:
  static constexpr int words = sizeof(Weights) / 4;
  static constexpr bool starts_late =
      Config::mask == Mask::window || Config::Variant::has_first_key;

  KILN_FN void mask(Scores& s, int lane_key) const {
    const KeyRange seen[]{visible_keys<Config>(p_, tile_.sequence, query(0).token).from(lane_key),
                          visible_keys<Config>(p_, tile_.sequence, query(1).token).from(lane_key)};
    KILN_UNROLL
    for (int i = 0; i < values; ++i) {
      const bool too_early = starts_late && column_of(i) < seen[row_of(i)].begin;
      if (too_early || column_of(i) >= seen[row_of(i)].end) s[i] = minus_infinity();
    }
  }

  template <int N>
  KILN_FN void raise(const Scores& logits, float (&out)[N], bool first) {
    float peak[2] = {logits[0], logits[2]}, shrink[2];
    KILN_UNROLL
    for (int i = 0; i < values; ++i) peak[row_of(i)] = fmax(peak[row_of(i)], logits[i]);
    KILN_UNROLL
    for (int r = 0; r < 2; ++r) {
      shrink[r] = rows_[r].raise(level(r, max_across<row_lanes>(peak[r])) - boost);
    }
    if (first) return;
    KILN_UNROLL
    for (int i = 0; i < N; ++i) out[i] *= shrink[row_of(i)];
  }

  /// The logit that is to weigh `2^boost`. Random keys often pass the maximum so far by more than
  /// FP8's headroom, and one warp's retry holds up all the others. So FP8 levels with the row's
  /// total, which few keys pass. The cap keeps a long, flat row's weights from sinking to zero.
  KILN_FN float level(int row, float peak) const {
    if constexpr (!tight) return peak;
    const Softmax<> so_far = total(row);
    return fmax(peak, min(so_far.top + log2(so_far.sum), peak + 4));
  }

  /// Even words hold the thread's first row, and odd ones its second.
  KILN_FN static void pack(Weights& weights, const Scores& s) {
    KILN_UNROLL
    for (int i = 0; i < words; ++i) {
      if constexpr (same<T, fp8>) {
        const float* x = s + i / 2 * 8 + i % 2 * 2;
        weights[i] = narrow_quad(x[0], x[1], x[4], x[5]);
      } else {
        weights[i] = narrow_pair<T>(s[2 * i], s[2 * i + 1]);
      }
    }
  }

  const Arguments& p_;
  const Tile& tile_;
  int row_;  ///< This thread's first, in the tile.
  KeyRange unmasked_;
  Score<Config> score_[2];
  Softmax<> rows_[2];  ///< `sum` covers this thread's keys alone.
};

}  // namespace kiln::device::hopper
