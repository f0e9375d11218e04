// Attention on warp-wide matrix units, over the vendor's `Matrix`.
//
// The warps of a block are arranged along three axes. Prefill spreads them over the rows. Decode
// has few rows, and spreads them over the keys. Head dims whose sums would not fit in the registers
// spread them over the columns of V as well.
#pragma once

#include "common/previous_kernel.h"
#include "common/score.h"
#include "kernels/tile/operands.h"

namespace kiln::device {

template <class T, int Height>
struct MatrixOfHeight : Matrix<T> {};
template <class T>
struct MatrixOfHeight<T, 8> : Matrix<T>::Short {};

template <class Config>
class TileAttention {
  static constexpr int height = min(Config::rows, 16);  ///< Of one product.

  using Operands = tile::Operands<Config>;
  using Mma = MatrixOfHeight<typename Operands::T, height>;
  using Sums = typename Mma::Sums;
  using Feed = tile::Feed<Config>;
  using Half = tile::Half;

  // One warp's share, in products.
  static constexpr int row_tiles = Config::rows / height / Config::row_warps;
  static constexpr int key_tiles = Config::keys / 16 / Config::key_warps;
  static constexpr int depth_tiles = ceil_div(Config::head_dim, 16);
  static constexpr int all_column_tiles = ceil_div(Config::v_head_dim, 16);
  static constexpr int column_tiles = ceil_div(all_column_tiles, Config::column_warps);
  static constexpr int lane_rows = Mma::rows_per_lane;

  using Scores = Sums[row_tiles][key_tiles];
  using Weights = typename Mma::Operand[row_tiles][key_tiles];
  /// What the softmax gives. Weights are rounded only once they have their values' scales.
  using Exponentials = Choose<Operands::scales_late, Scores, Weights>;

  /// Whether a lane's results come in pairs of adjacent columns, which are then stored as one.
  static constexpr bool paired =
      !has_loose_rows<Config> && Operands::in_order && Mma::column(1) == 1 && Mma::slot(1) == 0;

  static_assert(Config::threads ==
                Config::row_warps * Config::key_warps * Config::column_warps * lanes);
  static_assert(Config::rows % (height * Config::row_warps) == 0);
  static_assert(Config::keys % (16 * Config::key_warps) == 0);
  static_assert(sizeof(Operands) <= Config::shared_bytes);
  static_assert(Config::key_warps == 1 ||
                sizeof(typename Operands::Results) <= Config::shared_bytes);
  static_assert(!Config::streams || Config::stages > 1);

 public:
  using Arguments = Params;

  template <class Previous = EndedKernel>
  KILN_FN static void run(const Params& p, GridIndex block, void* shared, Previous previous = {}) {
    Feed feed(p, shared);
    if constexpr (Config::streams) {
      stream(p, block, feed, previous);
    } else {
      previous.await();
      auto queue = work_queue<Config>(p, block);
      for (Work<Config> work{}; queue.pop(work);) {
        TileAttention(p, work, feed).attend({});
        if (Config::phase == Phase::prefill) return;
      }
    }
  }

 private:
  static constexpr float least_unit = 0x1p-120F;

  /// All the works of a decode. To find the first takes as long as to read two blocks of keys, so
  /// in a launch that is `settled` that is done before the wait.
  template <class Previous>
  KILN_FN static void stream(const Params& p, GridIndex block, Feed& feed, Previous previous) {
    const bool early = Previous::may_be_running && p.settled;
    early ? previous.catch_up() : previous.await();
    RangeQueue<Config> queue(p, block, &feed.report());
    Work<Config> work{};
    do {
      Work<Config> next{};
      queue.pop(next);
      if (work.rows > 0) {
        if (!feed.begun() && early) {
          if constexpr (Previous::may_be_running) feed.prefetch(work);
          previous.await();
          feed.look_up(work);  // The table may have been written since.
        }
        TileAttention(p, work, feed).attend(next);
      } else if (next.rows > 0) {
        feed.look_up(next);
      }
      work = next;
    } while (work.rows > 0);
    if (!feed.begun() && early) previous.await();
    if (reports_to_merge(p, block)) p.decode.to_merge[block.y] = feed.report();
    pad_results<Config>(p, block);
  }

  struct Row {
    Score<Config> score;
    Softmax<> softmax;  ///< `row_sum` covers this lane's keys alone.
    float unit = Operands::scales_late ? least_unit : Operands::unit;  ///< Of its sums of values.
  };

  KILN_FN TileAttention(const Params& p, const Work<Config>& work, Feed& feed)
      : p_(p), work_(work), feed_(feed) {}

  KILN_FN void attend(const Work<Config>& next) {
    feed_.start(work_, next);
    start_rows();
    // A warp with no rows only helps to load. The vote shows the compiler that it stays together.
    const bool computes = Config::phase != Phase::prefill || any_lane(first_row() < work_.rows);

    for (int step = 0; step < Feed::blocks_of(work_); ++step) {
      feed_.template await<1>();
      sync_keys();
      if (feed_.has_spare()) feed_.load_block(work_, next, step + feed_.ahead());
      if constexpr (Feed::alternates) feed_.template load_block<Half::values>(work_, next, step);

      Exponentials weights;
      if (computes) {
        Scores scores = {};
        multiply_keys(scores, feed_.keys(step));
        softmax_step(weights, scores, step);
      }
      if constexpr (Feed::alternates) {
        feed_.template await<1>();
        sync_keys();
        feed_.template load_block<Half::keys>(work_, next, step + 1);
      }
      if (computes) multiply_values(weights, feed_.values(step));

      if (!feed_.has_spare() && !Feed::alternates) {
        sync_keys();
        feed_.load_block(work_, next, step + feed_.ahead());
      }
    }

    if constexpr (Config::key_warps == 1) {
      store_rows();
    } else {
      join_and_store_rows();
    }
    feed_.finish(work_);
    if constexpr (Config::phase != Phase::prefill) sync_block();
  }

  KILN_FN static int first_row() { return warp_index() % Config::row_warps * row_tiles * height; }
  KILN_FN static int key_warp() { return warp_index() / Config::row_warps % Config::key_warps; }
  KILN_FN static int first_key() { return key_warp() * key_tiles * 16; }
  KILN_FN static int first_column() {
    if constexpr (Config::column_warps == 1) return 0;
    return warp_index() / (Config::row_warps * Config::key_warps) * column_tiles * 16;
  }
  KILN_FN static int row_index(int m, int r) { return first_row() + height * m + Mma::row(r); }
  KILN_FN static bool leads_row() {
    return first_column() == 0 && (lane_index() & Mma::row_lanes) == 0;
  }

  KILN_FN void start_rows() {
    for_each_row([&](int m, int r) {
      rows_[m][r].score = Score<Config>(p_, work_.owner(p_, row_index(m, r)));
      rows_[m][r].score.scale_by(feed_.query_unit(row_index(m, r)));
    });
    unmasked_ = work_.unmasked(p_, first_row(), row_tiles * height);
  }

  KILN_FN static void sync_keys() { Feed::alone ? sync_warp() : sync_block(); }

  KILN_FN void multiply_keys(Scores& scores, typename Operands::KTile& keys) const {
    KILN_UNROLL
    for (int d = 0; d < depth_tiles; ++d) {
      typename Mma::Operand q[row_tiles];
      KILN_UNROLL
      for (int m = 0; m < row_tiles; ++m) {
        q[m] = Mma::load_queries(feed_.queries(), first_row() + height * m, 16 * d);
      }
      KILN_UNROLL
      for (int n = 0; n < key_tiles; ++n) {
        const auto k = Mma::load_keys(keys, first_key() + 16 * n, 16 * d);
        KILN_UNROLL
        for (int m = 0; m < row_tiles; ++m) Mma::multiply(scores[m][n], q[m], k);
      }
    }
    if constexpr (Operands::scales_late) scale_by_key(scores, keys);
  }

  template <class Tile>
  KILN_FN static void scale_by_key(Scores& scores, const Tile& tile) {
    const int lane_key = first_key() + Mma::lane_column();
    for_each_row([&](int m, int r) {
      for_each_value(scores[m], r, [&](float& x, int key) { x *= tile.scale(lane_key + key); });
    });
  }

  KILN_FN void softmax_step(Exponentials& weights, Scores& scores, int step) {
    const int warp_slot = work_.first_slot(step, Config::keys) + first_key();
    const int lane_slot = warp_slot + Mma::lane_column();
    const bool masked = !work_.keys.covers(unmasked_, warp_slot, key_tiles * 16);
    float gain[row_tiles][lane_rows], sum[row_tiles][lane_rows];
    for_each_row([&](int m, int r) { gain[m][r] = rows_[m][r].score.late_gain(); });
    if constexpr (!Score<Config>::linear) adjust(scores, warp_slot);

    const auto rescale_all = [&] {
      for_each_row([&](int m, int r) {
        for_each_value(scores[m], r, [&](float& x, int) { x *= gain[m][r]; });
        gain[m][r] = 1;
      });
      if (masked) mask(scores, lane_slot);
      raise_max(scores);
    };
    optimistic_.step(
        step * Config::keys, masked || Mma::flushes || stores_max<Config>(p_), rescale_all, [&] {
          bool overflows = false;
          KILN_UNROLL
          for (int m = 0; m < row_tiles; ++m) {
            KILN_UNROLL
            for (int n = 0; n < key_tiles; ++n) {
              Sums x;
              KILN_UNROLL
              for (int i = 0; i < Mma::values; ++i) {
                const int r = Mma::slot(i);
                x.at[i] = exp2(scores[m][n].at[i] * gain[m][r] - rows_[m][r].softmax.row_max);
                sum[m][r] = n == 0 && Mma::column(i) == 0 ? x.at[i] : sum[m][r] + x.at[i];
              }
              if constexpr (Operands::scales_late) {
                weights[m][n] = x;
              } else {
                weights[m][n] = Mma::to_weights(x);
              }
            }
          }
          for_each_row(
              [&](int m, int r) { overflows |= sum[m][r] > weight_limit<typename Operands::T>; });
          return overflows;
        });
    for_each_row([&](int m, int r) { rows_[m][r].softmax.row_sum += sum[m][r]; });
  }

  KILN_FN void adjust(Scores& scores, int warp_slot) const {
    const auto cached = [&] {
      bool all = true;
      for_each_row([&](int m, int r) {
        all &= rows_[m][r].score.has_cached(work_.key_in(warp_slot), key_tiles * 16);
      });
      return !any_lane(!all);
    };
    Score<Config>::with_facts(work_.keys, warp_slot, cached, [&](auto facts) {
      const auto key = work_.keys.from(warp_slot + Mma::lane_column());
      for_each_row([&](int m, int r) {
        for_each_value(scores[m], r, [&](float& x, int offset) {
          x = rows_[m][r].score.adjust(p_, x, key(offset), facts);
        });
      });
    });
  }

  KILN_FN void mask(Scores& scores, int lane_slot) const {
    for_each_row([&](int m, int r) {
      // A prefill is cut at whole blocks.
      constexpr bool split = Config::phase != Phase::prefill;
      const Work<Config>& work = feed_.recall(work_);
      const auto visible = work.keys.mask(work.visible(p_, row_index(m, r), split), lane_slot);
      for_each_value(scores[m], r,
                     [&](float& x, int key) { x = visible.has(key) ? x : minus_infinity(); });
    });
  }

  KILN_FN void raise_max(Scores& logits) {
    // The range of fp16 goes to keeping small weights clear of the subnormal ones.
    const bool boosts = Mma::flushes && !stores_max<Config>(p_);
    const float boost = boosts ? 13 : 0, slack = boosts ? 2 : 0;
    for_each_row([&](int m, int r) {
      float peak = minus_infinity();
      for_each_value(logits[m], r, [&](float x, int) { peak = fmax(peak, x); });
      const float rescale =
          rows_[m][r].softmax.raise_max(max_across<Mma::row_lanes>(peak) - boost, slack);
      if constexpr (Operands::scales_late) {
        rows_[m][r].unit = fmax(rows_[m][r].unit * rescale, least_unit);
      } else {
        rescale_sums(m, r, rescale);
      }
    });
  }

  KILN_FN void rescale_sums(int m, int r, float factor) {
    for_each_value(out_[m], r, [&](float& x, int) { x *= factor; });
  }

  /// Scales may be of any size, and fp16 has little range. So a row's weights, once scaled, count
  /// in a unit that follows the greatest of them.
  KILN_FN void multiply_values(Scores& unscaled, typename Operands::VTile& values) {
    scale_by_key(unscaled, values);
    float peaks[row_tiles][lane_rows] = {};
    bool overflows = false;
    for_each_row([&](int m, int r) {
      for_each_value(unscaled[m], r,
                     [&](float x, int) { peaks[m][r] = fmax(peaks[m][r], abs(x)); });
      overflows |= peaks[m][r] > rows_[m][r].unit * 0x1p15F;
    });
    if (any_lane(overflows)) {
      for_each_row([&](int m, int r) {
        const float unit =
            fmax(max_across<Mma::row_lanes>(peaks[m][r]) * 0x1p-10F, rows_[m][r].unit);
        rescale_sums(m, r, unit == rows_[m][r].unit ? 1 : rows_[m][r].unit * reciprocal(unit));
        rows_[m][r].unit = unit;
      });
    }
    for_each_row([&](int m, int r) {
      const float gain = reciprocal(rows_[m][r].unit);
      for_each_value(unscaled[m], r, [&](float& x, int) { x *= gain; });
    });
    Weights weights;
    KILN_UNROLL
    for (int i = 0; i < row_tiles * key_tiles; ++i) {
      weights[i / key_tiles][i % key_tiles] =
          Mma::to_weights(unscaled[i / key_tiles][i % key_tiles]);
    }
    multiply_values(weights, values);
  }

  KILN_FN void multiply_values(const Weights& weights, typename Operands::VTile& values) {
    KILN_UNROLL
    for (int n = 0; n < key_tiles; ++n) {
      KILN_UNROLL
      for (int c = 0; c < column_tiles; ++c) {
        const int column = min(first_column() + 16 * c, 16 * (all_column_tiles - 1));
        const auto v = Mma::load_values(values, first_key() + 16 * n, column);
        KILN_UNROLL
        for (int m = 0; m < row_tiles; ++m) Mma::multiply(out_[m][c], weights[m][n], v);
      }
    }
  }

  KILN_FN void store_rows() {
    const Work<Config>& work = feed_.recall(work_);
    for_each_row([&](int m, int r) {
      const Softmax<> total = total_of(rows_[m][r]);
      if (row_index(m, r) >= work.rows) return;
      const RowWriter<Config> writer = work.writer(p_, row_index(m, r), total, leads_row());
      writer.with_store([&](auto store) {
        [[maybe_unused]] float even = 0;
        for_each_output(m, r, [&](float x, int column) {
          if constexpr (!paired) {
            store(column, x);
          } else if ((column & 1) == 0) {
            even = x;
          } else {
            store(column - 1, even, x);
          }
        });
      });
    });
  }

  KILN_FN void join_and_store_rows() {
    auto& results = feed_.results(work_);
    sync_block();
    for_each_row([&](int m, int r) {
      const Softmax<> total = total_of(rows_[m][r]);
      const int row = row_index(m, r);
      if (row >= work_.rows) return;
      if (leads_row()) results.state[key_warp()][row] = total;
      for_each_output(m, r,
                      [&](float x, int column) { results.values[key_warp()][row][column] = x; });
    });
    sync_block();
    results.template store<has_loose_rows<Config> ? 1 : 4>(p_, work_);
  }

  KILN_FN static Softmax<> total_of(const Row& row) {
    return {row.softmax.row_max, sum_across<Mma::row_lanes>(row.softmax.row_sum)};
  }

  template <class Visit>
  KILN_FN static void for_each_row(Visit visit) {
    KILN_UNROLL
    for (int i = 0; i < row_tiles * lane_rows; ++i) visit(i / lane_rows, i % lane_rows);
  }

  /// Calls `visit(value, column)` on this lane's part of one row. Columns count from its first.
  template <int Tiles, class Visit>
  KILN_FN static void for_each_value(Sums (&tiles)[Tiles], int r, Visit visit) {
    KILN_UNROLL
    for (int i = 0; i < Tiles * Mma::values; ++i) {
      const int tile = i / Mma::values, value = i % Mma::values;
      if (Mma::slot(value) == r) visit(tiles[tile].at[value], 16 * tile + Mma::column(value));
    }
  }

  template <class Visit>
  KILN_FN void for_each_output(int m, int r, Visit visit) {
    for_each_value(out_[m], r, [&](float x, int offset) {
      const int column = Operands::dim_of(first_column() + Mma::lane_column() + offset);
      if (column < Config::v_head_dim) visit(x * rows_[m][r].unit, column);
    });
  }

  const Params& p_;
  const Work<Config> work_;
  Feed& feed_;
  Row rows_[row_tiles][lane_rows];
  KeyRange unmasked_;
  /// A decode waits for memory, and has more use for the register.
  OptimisticSoftmax<Config::phase == Phase::prefill ? careful_blocks_per_retry * Config::keys : 0>
      optimistic_;
  Sums out_[row_tiles][column_tiles] = {};
};

}  // namespace kiln::device
