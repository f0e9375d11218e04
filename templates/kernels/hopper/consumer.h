// A computing warpgroup, for head dims up to 256. Each has 64 rows of the tile. They ping-pong on
// the tensor cores: a turn is one block's product with V and the next block's with K.
#pragma once

#include "kernels/hopper/epilogue.h"

namespace kiln::device::hopper {

template <class Config>
class Consumer {
  using Memory = Shared<Config>;
  using T = typename Config::Q;
  using Tile = TileOf<Config>;
  using Rows = RowSoftmax<Config>;
  using Sums = float[Memory::out_columns / 2];
  static constexpr int depth = Memory::depth;

 public:
  KILN_FN Consumer(const Arguments& p, Memory& shared, int warp)
      : p_(p),
        shared_(shared),
        warp_(warp),
        ping_pong_(warp / 4),
        tiles_(shared.tile_pipeline),
        q_(shared.q_pipeline),
        k_(shared.k_pipeline),
        v_(shared.v_pipeline) {}

  KILN_FN void run() {
    for (;;) {
      const Tile& tile = shared_.receive(tiles_);
      const int blocks = uniform(tile.blocks), first_row = warp_ / 4 * 64;
      if (blocks < 0) return;
      // A brief tile is mostly its start and its end. Those overlap only if the warpgroups keep no
      // order, and the next tile goes to those that this one left idle. A lone one needs no order.
      const int busy = uniform(ceil_div(tile.end_row, 64));
      const bool unordered = blocks <= brief_blocks || busy == 1;
      ping_pong_.suspend(unordered);
      if (uniform(tile.first_row < first_row + 64 && tile.end_row > first_row) != 0) {
        attend(tile, blocks);
      } else if (blocks > 0) {
        sit_out(blocks);
      }
      sync_warp();
      tiles_.release_by_thread();
      if (unordered) warp_ += 4 * (warp_ < 4 * busy ? Memory::groups - busy : -busy);
    }
  }

 private:
  KILN_FN void attend(const Tile& tile, int blocks) {
    Rows rows(p_, tile, warp_);
    Sums out = {};
    if (blocks > 0) {
      q_.await_full();
      if (!tile.by_tma(p_)) fence_async();
      attend_blocks(uniform(tile.first_slot), blocks, rows, out);
    }
    const Epilogue<Config> epilogue(p_, tile, rows, warp_);
    mma_wait<0>(out);
    if (blocks > 0) v_.release();
    epilogue.store(out, shared_.out[warp_index() - 4]);
  }

  /// With no rows of its own, a warpgroup only passes its turns and the stages on. That leaves the
  /// tensor cores to the others, and one alone keeps up with memory.
  KILN_FN void sit_out(int blocks) {
    const auto skip = [](auto& cursor) {
      cursor.await_full();
      sync_warp();
      cursor.release();
    };
    skip(q_);
    KILN_NO_UNROLL
    for (;; --blocks) {
      ping_pong_.take();
      ping_pong_.pass();
      if (blocks == 0) return;
      skip(k_);
      skip(v_);
    }
  }

  /// From last to first, as the loader brings them. Leaves the last product in flight.
  KILN_FN void attend_blocks(int first_slot, int blocks, Rows& rows, Sums& out) {
    const int last_slot = first_slot + (blocks - 1) * Config::keys;
    ping_pong_.take();
    KILN_NO_UNROLL
    for (int slot = last_slot;; slot -= Config::keys) {
      typename Rows::Scores scores;
      start_scores(scores);
      ping_pong_.pass();
      if (slot != last_slot) {
        mma_wait<1>(out);
        v_.release();
      }
      // Asking takes some fifty cycles, which here cost nothing.
      const bool values_landed = v_.is_full();
      mma_wait<0>(scores);
      pin(out);
      k_.release();
      if (slot == first_slot) q_.release();

      typename Rows::Weights weights;
      rows.softmax_step(weights, scores, out, slot, last_slot - slot, rows.needs_mask(slot));

      if (!values_landed) v_.await_full();
      ping_pong_.take();
      start_values(out, weights);
      if (slot == first_slot) break;
    }
    ping_pong_.pass();
  }

  KILN_FN void start_scores(typename Rows::Scores& scores) {
    const Descriptor q = shared_.q->descriptor(q_.stage(), warp_ / 4 * 64);
    const Descriptor k = shared_.k->descriptor(k_.stage());
    k_.await_full();
    if constexpr (Memory::route != Route::tma) fence_async();
    Memory::start_scores(scores, q, k);
  }

  KILN_FN void start_values(Sums& out, const typename Rows::Weights& weights) {
    if constexpr (Memory::route != Route::tma && !Memory::transposes) fence_async();
    const Descriptor v = shared_.v->descriptor(v_.stage());
    pin(out);
    mma_fence();
    KILN_UNROLL
    for (int step = 0; step < Config::keys / depth; ++step) {
      mma<T>(out, weights + 4 * step, v + Memory::value_step(step));
    }
    mma_commit();
  }

  const Arguments& p_;
  Memory& shared_;
  int warp_;  ///< Which 16 rows of the tile it has.
  PingPong<Memory::groups> ping_pong_;
  Cursor<tile_stages> tiles_;
  Cursor<Config::q_stages> q_;
  Cursor<Config::stages> k_, v_;
};

}  // namespace kiln::device::hopper
