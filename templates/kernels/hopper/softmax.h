// Softmax on wgmma's accumulators. A warp has 16 rows; a thread has parts of two of them.
#pragma once

#include "common/output.h"
#include "common/score.h"
#include "kernels/hopper/precision.h"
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
  using Tile = TileOf<Config>;
  static constexpr int values = Config::keys / 2;

 public:
  using Scores = float[values];
  using Weights = u32[values * sizeof(T) / 4];

  KILN_FN RowSoftmax(const Arguments& p, const Tile& tile, int warp)
      : p_(p),
        tile_(tile),
        row_(16 * warp + lane_index() / 4),
        unmasked_(tile.keys.unmasked(p, tile.queries(16 * warp, 16))) {
    KILN_UNROLL
    for (int r = 0; r < 2; ++r) {
      score_[r] = Score<Config>(p, tile.owner(p, row(r)));
      // A spare row may hold another sequence's query, which must not sway how this one rounds.
      limit_[r] = tile.has(row(r)) ? Precision<T>::limit : -minus_infinity();
    }
    // The compiler would otherwise work these out again, between each product and its softmax.
    unmasked_ = {uniform(unmasked_.begin), uniform(unmasked_.end)};
  }

  KILN_FN int row(int r) const { return row_ + 8 * r; }

  /// With listed keys it reads memory.
  KILN_FN bool needs_mask(int first_slot) const {
    return !tile_.keys.covers(unmasked_, first_slot, Config::keys);
  }

  /// The same in two steps, for a consumer that has no ping-pong to hide that wait.
  KILN_FN auto read_list(int first_slot) const {
    Pack<int, Config::keys / lanes> listed;
    KILN_UNROLL
    for (int i = 0; i < Config::keys / lanes; ++i) {
      listed.at[i] = tile_.keys.read(first_slot + i * lanes + lane_index());
    }
    return listed;
  }
  template <int N>
  KILN_FN bool needs_mask(int first_slot, const Pack<int, N>& listed) const {
    if constexpr (!Config::Keys::listed) return needs_mask(first_slot);
    bool hidden = false;
    KILN_UNROLL
    for (int i = 0; i < N; ++i) {
      hidden |=
          !unmasked_.has(tile_.keys.key_in(first_slot + i * lanes + lane_index(), listed.at[i]));
    }
    return any_lane(hidden);
  }

  /// Turns q.k into the left operand of the product with V, and keeps `out` on the same scale.
  /// `done` counts the slots of earlier calls.
  template <int N>
  KILN_FN void softmax_step(Weights& weights, Scores& s, float (&out)[N], int first_slot, int done,
                            bool masked) {
    const int lane_slot = first_slot + lane_index() % 4 * 2;
    if constexpr (!Score<Config>::linear) adjust(s, first_slot, lane_slot);
    float gain = score_[0].late_gain();  // The rows share a KV head, and so their gain.
    const auto rescale_all = [&] {
      const bool exact =
          stores_max<Config>(p_) || done < Precision<T>::careful_blocks * Config::keys;
      if (gain <= 0) apply_gain(s, gain);
      if (masked) mask(s, lane_slot);
      raise_max(s, gain, out, done == 0, exact);
    };
    float sum[2];
    optimistic_.step(done, masked || stores_max<Config>(p_), rescale_all, [&] {
      Scores x;
      KILN_UNROLL
      for (int i = 0; i < values; ++i) {
        x[i] = exp2(s[i] * gain - rows_[row_of(i)].row_max);
        sum[row_of(i)] = column_of(i) == 0 ? x[i] : sum[row_of(i)] + x[i];
      }
      KILN_UNROLL
      for (int i = 0; i < words; ++i) weights[i] = Precision<T>::pack(x, i);
      pin(sum);  // Or it would be put off until after the check, and keep all of `x` alive.
      return (sum[0] > limit_[0]) | (sum[1] > limit_[1]);
    });
    KILN_UNROLL
    for (int r = 0; r < 2; ++r) rows_[r].row_sum += sum[r];
  }

  KILN_FN float row_max(int r) const { return rows_[r].row_max; }
  KILN_FN Softmax<> total(int r) const {
    return {rows_[r].row_max, sum_across<row_lanes>(rows_[r].row_sum)};
  }

 private:
  static constexpr int words = sizeof(Weights) / 4;

  KILN_FN void adjust(Scores& s, int first_slot, int lane_slot) const {
    const auto cached = [&] {
      const int first = tile_.keys.key_in(first_slot);
      return !any_lane(!score_[0].has_cached(first, Config::keys) ||
                       !score_[1].has_cached(first, Config::keys));
    };
    Score<Config>::with_facts(tile_.keys, first_slot, cached, [&](auto facts) {
      const auto key = tile_.keys.from(lane_slot);
      KILN_UNROLL
      for (int i = 0; i < values; ++i) {
        s[i] = score_[row_of(i)].adjust(p_, s[i], key(column_of(i)), facts);
      }
    });
  }

  KILN_FN KeyRange visible(int r) const {
    return tile_.keys.visible(p_, tile_.sequence, tile_.query(row(r)).token);
  }

  /// There are no registers to look up all of a thread's keys at once.
  KILN_FN void mask(Scores& s, int lane_slot) const
    requires(!Config::Keys::contiguous)
  {
    const KeyRange seen[]{visible(0), visible(1)};
    u32 shown[2] = {};
#pragma unroll 2
    for (int i = 0; i < values / 2; ++i) {
      const int key = tile_.keys.key_in(lane_slot + i / 2 * 8 + i % 2);
      KILN_UNROLL
      for (int r = 0; r < 2; ++r) shown[r] |= u32(seen[r].has(key)) << i;
    }
    KILN_UNROLL
    for (int i = 0; i < values; ++i) {
      if ((shown[row_of(i)] >> (i / 4 * 2 + i % 2) & 1) == 0) s[i] = minus_infinity();
    }
  }

  KILN_FN void mask(Scores& s, int lane_slot) const
    requires Config::Keys::contiguous
  {
    const typename Config::Keys::BlockMask seen[]{tile_.keys.mask(visible(0), lane_slot),
                                                  tile_.keys.mask(visible(1), lane_slot)};
    KILN_UNROLL
    for (int i = 0; i < values; ++i) {
      if (!seen[row_of(i)].has(column_of(i))) s[i] = minus_infinity();
    }
  }

  KILN_FN bool is_real(int r) const { return limit_[r] == Precision<T>::limit; }

  KILN_FN static void apply_gain(Scores& s, float& gain) {
    KILN_UNROLL
    for (float& x : s) x *= gain;
    gain = 1;
  }

  /// Unless it must be `exact`, `row_max` stays as long as the weights fit with room to spare.
  /// `gain` must be positive.
  template <int N>
  KILN_FN void raise_max(Scores& s, float& gain, float (&out)[N], bool first, bool exact) {
    float peak[2] = {s[0], s[2]}, rescale[2];
    KILN_UNROLL
    for (int i = 0; i < values; ++i) peak[row_of(i)] = fmax(peak[row_of(i)], s[i]);
    const auto outgrows = [&](int r) {
      return is_real(r) & (peak[r] * gain - rows_[r].row_max > Precision<T>::headroom);
    };
    if (!exact && !any_lane(outgrows(0) | outgrows(1))) return;

    bool huge = false;
    KILN_UNROLL
    for (int r = 0; r < 2; ++r) {
      const float logit = max_across<row_lanes>(peak[r]) * gain;
      huge |= abs(logit) > 0x1p16F && logit != minus_infinity() && is_real(r);
      const float level = Precision<T>::level(logit, [&] { return total(r); });
      rescale[r] = rows_[r].raise_max(level - (stores_max<Config>(p_) ? 0 : Precision<T>::boost));
    }
    // A fused multiply-add would keep the rounding error of so great a `row_max` in its weights.
    if (any_lane(huge)) apply_gain(s, gain);
    if (first) return;
    KILN_UNROLL
    for (int i = 0; i < N; ++i) out[i] *= rescale[row_of(i)];
  }

  const Arguments& p_;
  const Tile& tile_;
  int row_;  ///< This thread's first, in the tile.
  KeyRange unmasked_;
  OptimisticSoftmax<careful_blocks_per_retry * Config::keys> optimistic_{
      (Precision<T>::careful_blocks - 1) * Config::keys};
  Score<Config> score_[2];
  float limit_[2];
  Softmax<> rows_[2];  ///< `row_sum` covers this thread's keys alone.
};

}  // namespace kiln::device::hopper
