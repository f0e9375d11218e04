// The loading warpgroup: takes tiles from the scheduler, and keeps the pipelines full.
#pragma once

#include "common/query_row.h"
#include "kernels/hopper/converter.h"
#include "kernels/hopper/transpose.h"

namespace kiln::device::hopper {

/// There are four jobs: tiles, queries, keys and values. With TMA each has a warp of
/// its own, so that none waits for another's lookups; but if values must be transposed, two warps
/// do that, and the others take two jobs each. Other routes need all four warps. In a wide tile,
/// keys and values are one job, and two warps fetch the queries.
template <class Config, class Previous>
class Loader {
  using Memory = Shared<Config>;
  using Topology = typename Config::Topology;
  using KV = typename Config::KV;
  using Element = typename KV::Element;

  /// TMA can bring stray rows, which no query of the sequence sees. The mask hides their keys, but
  /// a NaN among their values would survive a weight of 0. A block with no pages and no variant's
  /// bounds has none: it starts at a visible key, and ends in the zeros past its sequence.
  static constexpr bool strays =
      Memory::route == Route::tma && (Memory::paged || Config::Keys::irregular);

  /// The blocks left to load when the next tile is asked for: time to find it and its queries.
  static constexpr int notice = 4;

 public:
  KILN_FN Loader(const Arguments& p, Memory& shared, int warp, Previous previous)
      : p_(p),
        shared_(shared),
        warp_(warp),
        previous_(previous),
        tiles_(shared.tile_pipeline),
        q_(shared.q_pipeline),
        k_(shared.k_pipeline),
        v_(shared.v_pipeline),
        raw_(shared.raw_pipeline),
        landed_(shared.raw_pipeline) {}

  KILN_FN void run() {
    finds_tile_early() ? previous_.catch_up() : previous_.await();
    if constexpr (Memory::route != Route::tma) {
      serve(
          {.tiles = warp_ == 0, .queries = true, .keys = true, .values = true, .transposes = true});
    } else if (warp_ == 0) {
      serve({.tiles = true, .queries = Memory::transposes});
    } else if constexpr (Memory::wide) {
      warp_ == 1 ? serve({.keys = true}) : serve({.queries = true});
    } else if constexpr (!Memory::transposes) {
      warp_ == 3 ? serve({.queries = true}) : serve({.keys = warp_ == 1, .values = warp_ == 2});
    } else if (warp_ == 1) {
      serve({.keys = true, .values = true});
    } else {
      serve({.transposes = true});
    }
  }

 private:
  struct Jobs {
    bool tiles = false, queries = false, keys = false, values = false, transposes = false;
  };

  /// The first takes some microseconds to find, and needs nothing of the kernel before.
  KILN_FN bool finds_tile_early() const { return warp_ == 0 && p_.settled; }

  KILN_FN void serve(Jobs jobs) {
    for (;;) {
      if (jobs.tiles) send_tile();
      tile_ = &shared_.receive(tiles_);
      const int blocks = Memory::route == Route::tma ? tile_->blocks : uniform(tile_->blocks);
      if (blocks < 0) break;
      kv_head_ = int(p_.by_group.quotient(tile_->head));
      if (blocks > 0) {
        if constexpr (Memory::route != Route::tma) own_keys_.start(*tile_);
        if (jobs.queries) load_queries();
      }
      if constexpr (Memory::route != Route::convert) {
        load_blocks(jobs, blocks);
      } else if (blocks > 0) {
        Converter<Config>(p_, shared_, own_keys_, warp_, kv_head_).run(blocks, k_, v_);
      }
      sync_warp();
      tiles_.release_by_thread();
    }
    if (jobs.tiles) Scheduler<Config>(p_, shared_.progress).finish();
  }

  /// They come in the order in which the main loop needs them: last first.
  KILN_FN void load_blocks(Jobs jobs, int blocks) {
    const auto [tiles, queries, keys, values, transposes] = jobs;
    if (keys && blocks <= notice) ask_for_tile();
    KILN_NO_UNROLL
    for (int block = blocks - 1; block >= 0 && (keys || values || transposes); --block) {
      if (keys && block == notice) ask_for_tile();
      if (keys) load_keys(shared_.keys(k_.stage()), block, Memory::wide && p_.latent);
      if constexpr (Memory::wide) {
        if (keys && !p_.latent) load_values(shared_.values(k_.stage()), k_, block, true);
      } else if constexpr (Memory::transposes) {
        if (values) load_values(shared_.raw[raw_.stage()], raw_, block, false);
        if (transposes) transpose_values(block);
      } else {
        if (values) load_values(shared_.values(v_.stage()), v_, block, true);
      }
    }
  }

  KILN_FN void ask_for_tile() const {
    if (Memory::route == Route::tma && lane_index() == 0)
      shared_.wants_tile[tiles_.count() % 2].arrive();
  }

  /// Takes no tile long before it is needed: another block could be computing it. A short tile is
  /// over too soon to give notice, so the one before it does.
  KILN_FN void send_tile() {
    if (Memory::route == Route::tma && tiles_.count() > 0) {
      const auto await_notice = [&](u32 tile) { shared_.wants_tile[tile % 2].wait(tile / 2 % 2); };
      if (tiles_.count() > 1) await_notice(tiles_.count() - 2);  // No phase may go unseen.
      if (tile_->blocks > notice) await_notice(tiles_.count() - 1);
    }
    tiles_.await_free();
    Scheduler<Config>(p_, shared_.progress).next(shared_.tiles[tiles_.stage()]);
    if (lane_index() == 0) tiles_.full().arrive();
    if (tiles_.count() == 0 && finds_tile_early()) previous_.await();
  }

  KILN_FN void load_queries() {
    auto& to = shared_.q[q_.stage()];
    q_.await_free();
    if (!tile_->by_tma(p_)) {
      gather_queries(to);
      q_.full().arrive_after_copies();
    } else if (lane_index() == 0 && warp_ % Memory::query_warps == 0) {
      q_.full().arrive_expecting(Memory::QTile::bytes);
      copy_slabs(to, 0, p_.q_map, q_.full(), tile_->head,
                 tile_->sequence.q_start + tile_->first_token,
                 Topology::uniform ? tile_->sequence.index : 0);
    } else {
      q_.full().arrive();
    }
    q_.advance();
    sync_warp();
  }

  /// Each lane finds one of 32 rows, and the warps take turns at those. Spare rows keep what they
  /// held.
  KILN_FN void gather_queries(typename Memory::QTile& to) const {
    constexpr int step = QueryRow<Config>::row_step, warps = Memory::query_warps;
    KILN_NO_UNROLL
    for (int first = 0; first < tile_->end_row; first += lanes) {
      const QueryRow<Config> own(p_, tile_->owner(p_, first + lane_index()));
      KILN_NO_UNROLL
      for (int row = warp_ % warps * step; row < min(tile_->end_row - first, lanes);
           row += warps * step) {
        own.template copy<lanes, Memory::depth>(
            row, [&](int r, int column) { return to.at(first + r, column); });
      }
    }
  }

  KILN_FN void load_keys(typename Memory::KTile& to, int block, bool cleans) {
    if constexpr (Memory::route == Route::tma) {
      load_by_tma(to, k_, p_.k_map, p_.k, block, cleans);
    } else {
      own_keys_.advance();
      const auto row = own_row(p_.k);
      own_keys_.look_past(block, kv_head_);
      gather_rows(to, k_, row);
    }
  }

  template <int Stages>
  KILN_FN void load_values(typename Memory::RawTile& to, Cursor<Stages>& cursor, int block,
                           bool cleans) {
    if constexpr (Memory::route == Route::tma) {
      load_by_tma(to, cursor, p_.v_map, p_.v, block, cleans);
    } else {
      gather_rows(to, cursor, own_row(p_.v));
    }
  }

  /// If it `cleans`, stray rows are zeros by the time that the stage is full.
  template <class To, int Stages>
  KILN_FN void load_by_tma(To& to, Cursor<Stages>& cursor, const TensorMap& map, const View& view,
                           int block, bool cleans) {
    const bool ready = !cleans || !has_strays(block);
    copy_by_tma(to, cursor, ready ? cursor.full() : shared_.v_landed, map, view,
                tile_->keys.key_in(tile_->slot_of(block)));
    if (!ready) {
      shared_.v_landed.wait(cleaned_++ % 2);
      zero_strays<1>(to, block, 0);
      if (lane_index() == 0) cursor.full().arrive();
    }
    cursor.advance();
  }

  /// Each warp zeroes the columns that it transposes, so none waits for another.
  KILN_FN void transpose_values(int block) {
    auto& raw = shared_.raw[landed_.stage()];
    const int warp = warp_ % Memory::transposers;
    landed_.await_full();
    // The vote shows the compiler that the warp stays together, so its cursors need no registers.
    if (strays && any_lane(has_strays(block))) zero_strays<Memory::transposers>(raw, block, warp);
    v_.await_free();
    transpose(raw, shared_.v[v_.stage()], warp, Memory::transposers);
    fence_async();
    v_.full().arrive();
    v_.advance();
    sync_warp();
    landed_.release();
  }

  template <class To>
  KILN_FN static void copy_slabs(To& to, int to_row, const TensorMap& map, Barrier& landed,
                                 int head, int row, int outer) {
    KILN_UNROLL
    for (int column = 0; column < To::dim; column += To::slab_columns) {
      copy_box(to.at(to_row, column), map, landed, column, head, row, outer);
    }
  }

  template <class To, int Stages>
  KILN_FN void copy_by_tma(To& to, const Cursor<Stages>& cursor, Barrier& landed,
                           const TensorMap& map, const View& view, int first) {
    if constexpr (Memory::paged) {
      copy_pages(to, cursor, landed, map, view, first);
    } else {
      if (lane_index() == 0) {
        cursor.await_free();
        landed.arrive_expecting(To::bytes);
        const Sequence& sequence = tile_->sequence;
        if constexpr (Topology::uniform) {
          copy_slabs(to, 0, map, landed, kv_head_, first, sequence.index);
        } else {  // See `by_ragged_slabs` in lib/kernels/hopper.cpp.
          const int left = sequence.kv_len - int(min<u32>(first, sequence.kv_len));
          copy_slabs(to, 0, map, landed, kv_head_, p_.kv_tokens - left,
                     sequence.kv_start + sequence.kv_len);
        }
      }
      sync_warp();
    }
  }

  /// A lane for each run of `page_rows` keys. Page -1 lies outside the map, and arrives as zeros.
  template <class To, int Stages>
  KILN_FN void copy_pages(To& to, const Cursor<Stages>& cursor, Barrier& landed,
                          const TensorMap& map, const View& view, int first) {
    static_assert(Config::keys % Config::page_rows == 0 && Config::page_rows % 8 == 0);
    const int to_row = lane_index() * Config::page_rows;
    const bool copies = to_row < Config::keys;
    const bool exists = copies && to_row < tile_->sequence.kv_len - first;
    const int page =
        exists ? Topology::page_of(p_, Topology::entry_of(p_, tile_->sequence, first + to_row))
               : -1;
    const int row = (u32(first) + to_row) % Topology::page_size;
    cursor.await_free();
    sync_warp();
    if (lane_index() == 0) landed.arrive_expecting(To::bytes);
    sync_warp();
    if (!copies) return;
    if constexpr (To::rows_together) {
      // The map has no axis left for heads: a head is an offset along the columns and the slabs.
      const u64 column = kv_head_ * view.head;
      copy_box(to.at(to_row, 0), map, landed, int(column % To::slab_columns), 0,
               int(column / To::slab_columns), row / 8, page);
    } else {
      copy_slabs(to, to_row, map, landed, kv_head_, row, page);
    }
  }

  KILN_FN bool has_strays(int block) const {
    return strays &&
           (tile_->keys.has_gaps() || !tile_->loadable(p_, block).covers(0, Config::keys));
  }

  /// Each of `Warps` warps takes a column of 16 bytes in turn.
  template <int Warps, class To>
  KILN_FN void zero_strays(To& to, int block, int warp) const {
    const KeyRange usable = tile_->loadable(p_, block);
    constexpr u32 sharers = slab_bytes / 16 / Warps, units = To::slab_count * sharers;
    const auto zero = [&](u32 row, u32 unit) {
      *static_cast<Words*>(to.at(row, (unit * Warps + warp) * (16 / sizeof(Element)))) = {};
    };
    const auto zero_rows = [&](int begin, int end) {
      KILN_NO_UNROLL
      for (u32 i = begin * sharers + lane_index(); int(i) < end * int(sharers); i += lanes) {
        KILN_UNROLL
        for (u32 first = 0; first < units; first += sharers) zero(i / sharers, first + i % sharers);
      }
    };
    const int begin = max(usable.begin, 0), end = min(usable.end, Config::keys);
    zero_rows(0, begin);
    zero_rows(end, Config::keys);
    KILN_NO_UNROLL
    for (int row = begin + lane_index(); tile_->keys.has_gaps() && row < end; row += lanes) {
      if (!tile_->in_gap(p_, tile_->keys.key_in(tile_->slot_of(block) + row))) continue;
      KILN_NO_UNROLL
      for (u32 unit = 0; unit < units; ++unit) zero(row, unit);
    }
    fence_async();
    sync_warp();
  }

  KILN_FN typename KV::Row own_row(const Store& store) const {
    return row_at<KV>(p_, store, own_keys_.place(), kv_head_);
  }

  template <class To, int Stages>
  KILN_FN void gather_rows(To& to, Cursor<Stages>& cursor, typename KV::Row source) {
    cursor.await_free();
    copy_rows<RowWalk<Element, Memory::share, To::dim, Memory::depth>>(
        source, [&](int row, int column) { return to.at(warp_ * Memory::share + row, column); });
    cursor.full().arrive_after_copies();
    cursor.advance();
  }

  const Arguments& p_;
  Memory& shared_;
  int warp_;
  Previous previous_;
  Cursor<tile_stages> tiles_;
  Cursor<Config::q_stages> q_;
  Cursor<Config::stages> k_, v_;
  Cursor<raw_stages> raw_, landed_;  ///< As their filler, and as their reader.
  const TileOf<Config>* tile_ = nullptr;
  int kv_head_ = 0;
  u32 cleaned_ = 0;
  OwnKeys<Config> own_keys_{p_, warp_};
};

}  // namespace kiln::device::hopper
