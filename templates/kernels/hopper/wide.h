// A computing warpgroup, for head dims over 256.
//
// The sums of 64 rows by 512 columns are half of an SM's registers, so two warpgroups share out the
// columns. The first also makes the weights, and hands them over. It takes few columns, and so has
// started on the next keys while the second still keeps the tensor cores busy. Both have the same
// layout of rows, so each thread passes its registers to its twin, and needs no fence or swizzle.
//
// Only two blocks fit in shared memory. So a block is released before the next is waited for, and
// the time that a load has is that of a whole step.
#pragma once

#include "kernels/hopper/shared.h"
#include "kernels/hopper/softmax.h"
#include "schedule/row_writer.h"

namespace kiln::device::hopper {

/// A block of values, in a tile of their own or in that of their keys.
struct Values {
  Descriptor start;
  u32 slab_step, key_step;  ///< To the next 64 columns, and to the next 16 keys.

  template <class Tile>
  KILN_FN static Values in(const Tile& tile) {
    return {tile.descriptor(0), Tile::along_row(4), Tile::down_column(1)};
  }
};

/// A warpgroup's sums for `Count` columns from `First` on. One wgmma takes up to 256.
template <class Config, int First, int Count>
struct Columns {
  static constexpr int first = First, taken = min(Count, 256);

  float sums[taken / 2] = {};
  Columns<Config, First + taken, Count - taken> rest;

  KILN_FN void add_product(const u32* weights, const Values& values) {
    KILN_UNROLL
    for (int step = 0; step < Config::keys / 16; ++step) {
      mma<typename Config::Q>(
          sums, weights + 4 * step,
          values.start + (First / 64 * values.slab_step + step * values.key_step));
    }
    rest.add_product(weights, values);
  }

  /// Calls `visit(sums, first column)` for those of each wgmma.
  template <class Visit>
  KILN_FN void for_each(Visit visit) {
    visit(sums, First);
    rest.for_each(visit);
  }
};

template <class Config, int First>
struct Columns<Config, First, 0> {
  static constexpr int first = First;

  KILN_FN void add_product(const u32* /*weights*/, const Values& /*values*/) {}
  template <class Visit>
  KILN_FN void for_each(Visit /*visit*/) {}
};

/// The four lanes of a row each have `pair(i)` of `Chunks` chunks of 8 columns. They trade those,
/// to store whole chunks, up to column `end`.
template <int Chunks, class T, class Pair>
KILN_FN void store_chunks(T* row, int end, bool exists, Pair pair) {
  const int lane = lane_index();
  KILN_UNROLL
  for (int first = 0; first < Chunks; first += 4) {
    u32 x[4] = {};
    KILN_UNROLL
    for (int i = 0; i < min(Chunks - first, 4); ++i) x[i] = pair(first + i);
    const auto trade = [&](u32& low, u32& high, int bit) {
      const bool upper = (lane & bit) != 0;
      const u32 got = shuffle(upper ? low : high, lane ^ bit);
      low = upper ? got : low;
      high = upper ? high : got;
    };
    trade(x[0], x[1], 1);
    trade(x[2], x[3], 1);
    trade(x[0], x[2], 2);
    trade(x[1], x[3], 2);
    const int column = 8 * (first + lane % 4);
    if (exists && (8 * first + 32 <= min(8 * Chunks, end) || column < min(8 * Chunks, end))) {
      *reinterpret_cast<Chunk*>(row + column) = bit_cast<Chunk>(x);
    }
  }
}

template <class Config>
class WideConsumer {
  using Memory = Shared<Config>;
  using Tile = TileOf<Config>;
  using Rows = RowSoftmax<Config>;
  using Pair = Pack<float, 2>;

  /// All that the second warpgroup has no registers for.
  static constexpr int first_columns =
      min(round_up(max(Memory::out_columns - 384, 1), 64), Memory::out_columns);
  static_assert(sizeof(typename Config::Q) == 2);

 public:
  KILN_FN WideConsumer(const Arguments& p, Memory& shared, int warp)
      : p_(p),
        shared_(shared),
        warp_(warp),
        tiles_(shared.tile_pipeline),
        q_(shared.q_pipeline),
        blocks_(shared.k_pipeline),
        handover_(shared.handover_pipeline) {}

  /// The two have different counts of registers, and so no code in common.
  template <bool Leads>
  KILN_FN void run() {
    for (;;) {
      const Tile& tile = shared_.receive(tiles_);
      const int blocks = uniform(tile.blocks);
      if (blocks < 0) return;
      if (uniform(tile.end_row) > 0) Leads ? lead(tile, blocks) : follow(tile, blocks);
      sync_warp();
      tiles_.release_by_thread();
    }
  }

 private:
  /// From the last block to the first, as the loader brings them.
  KILN_FN void lead(const Tile& tile, int blocks) {
    Rows rows(p_, tile, warp_);
    Columns<Config, 0, first_columns> out;
    if (blocks > 0) {
      q_.await_full();
      if (!tile.by_tma(p_)) fence_async();
    }
    const int first_slot = uniform(tile.first_slot);
    auto listed = rows.read_list(first_slot + max(blocks - 1, 0) * Config::keys);
    KILN_NO_UNROLL
    for (int block = blocks - 1; block >= 0; --block) {
      typename Rows::Scores scores;
      await_block();
      Memory::start_scores(scores, shared_.q->descriptor(q_.stage()),
                           shared_.keys(blocks_.stage()).descriptor(0));
      const int slot = first_slot + block * Config::keys;
      const bool masked = rows.needs_mask(slot, listed);
      mma_wait<0>(scores);
      if (!p_.latent) blocks_.release();
      if (block == 0) q_.release();

      typename Rows::Weights weights;
      rows.softmax_step(weights, scores, out.sums, slot, (blocks - 1 - block) * Config::keys,
                        masked);
      send({rows.row_max(0), rows.row_max(1)}, weights);
      if (!p_.latent) await_block();
      add_values(out, weights);
      listed = rows.read_list(max(slot - Config::keys, first_slot));
    }
    const Softmax<> totals[]{rows.total(0), rows.total(1)};
    send({totals[0].row_sum, totals[1].row_sum}, nullptr);
    store(tile, out, totals);
  }

  KILN_FN void follow(const Tile& tile, int blocks) {
    Columns<Config, first_columns, Memory::out_columns - first_columns> out;
    Softmax<> rows[2];
    KILN_NO_UNROLL
    for (int block = 0; block < blocks; ++block) {
      if (!p_.latent) {
        blocks_.await_full();
        sync_warp();
        blocks_.release();
      }
      await_block();
      typename Rows::Weights weights;
      const Pair row_max = receive(weights);
      if (any_lane(row_max.at[0] != rows[0].row_max || row_max.at[1] != rows[1].row_max)) {
        const float rescale[]{rows[0].raise_max(row_max.at[0]), rows[1].raise_max(row_max.at[1])};
        out.for_each([&]<int N>(float(&sums)[N], int /*first*/) {
          KILN_UNROLL
          for (int i = 0; i < N; ++i) sums[i] *= rescale[row_of(i)];
        });
      }
      add_values(out, weights);
    }
    const Pair row_sum = receive(nullptr);
    store(tile, out, {{rows[0].row_max, row_sum.at[0]}, {rows[1].row_max, row_sum.at[1]}});
  }

  KILN_FN void await_block() const {
    blocks_.await_full();
    if constexpr (Memory::route != Route::tma) fence_async();
  }

  /// And releases them.
  template <class Out>
  KILN_FN void add_values(Out& out, const u32* weights) {
    const Values values = p_.latent ? Values::in(shared_.keys(blocks_.stage()))
                                    : Values::in(shared_.values(blocks_.stage()));
    out.for_each([](auto& sums, int /*first*/) { pin(sums); });
    mma_fence();
    out.add_product(weights, values);
    mma_commit();
    out.for_each(
        [](auto& sums, int first) { first == Out::first ? mma_wait<0>(sums) : pin(sums); });
    sync_warp();
    blocks_.release();
  }

  // `weights` may be null.

  KILN_FN void send(Pair numbers, const u32* weights) {
    const int thread = thread_index() % warpgroup;
    handover_.await_free();
    shared_.out.numbers[thread] = numbers;
    KILN_UNROLL
    for (int i = 0; weights != nullptr && i < Config::keys / 16; ++i) {
      const u32* x = weights + 4 * i;
      shared_.out.weights[i][thread] = {x[0], x[1], x[2], x[3]};
    }
    handover_.full().arrive();
    handover_.advance();
  }

  KILN_FN Pair receive(u32* weights) {
    const int thread = thread_index() % warpgroup;
    handover_.await_full();
    const Pair numbers = shared_.out.numbers[thread];
    KILN_UNROLL
    for (int i = 0; weights != nullptr && i < Config::keys / 16; ++i) {
      const Words words = shared_.out.weights[i][thread];
      KILN_UNROLL
      for (int j = 0; j < 4; ++j) weights[4 * i + j] = words.at[j];
    }
    handover_.release_by_thread();
    return numbers;
  }

  /// Straight from the registers, since no shared memory is left to gather lines in.
  template <class Out>
  KILN_FN void store(const Tile& tile, Out& out, const Softmax<> (&totals)[2]) const {
    KILN_UNROLL
    for (int r = 0; r < 2; ++r) {
      const int row = warp_ % 4 * 16 + lane_index() / 4 + 8 * r, own = lane_index() % 4 * 2;
      const bool exists = tile.has(row);
      if (!any_lane(exists)) continue;
      const RowWriter<Config> writer(p_, tile.sequence, tile.query(row), tile.to, totals[r],
                                     exists && warp_ < 4 && own == 0);
      writer.with_row([&]<class T>(T* to, float factor) {
        out.for_each([&]<int N>(const float(&sums)[N], int first) {
          if constexpr (sizeof(T) == 2) {
            store_chunks<N / 4>(to + first, Config::v_head_dim - first, exists, [&](int i) {
              return narrow_pair<T>(sums[4 * i + 2 * r] * factor, sums[4 * i + 2 * r + 1] * factor);
            });
          } else {
            KILN_UNROLL
            for (int i = 2 * r; i < N; i += 4) {
              const int column = first + column_of(i);
              if (!exists || column >= Config::v_head_dim) continue;
              store_floats(to + column + own, {sums[i] * factor, sums[i + 1] * factor});
            }
          }
        });
      });
    }
  }

  const Arguments& p_;
  Memory& shared_;
  int warp_;  ///< Among the computing ones.
  Cursor<tile_stages> tiles_;
  Cursor<Config::q_stages> q_;
  Cursor<Config::stages> blocks_;
  Cursor<1> handover_;
};

}  // namespace kiln::device::hopper
