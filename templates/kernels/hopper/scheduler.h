// Hands tiles of queries to the blocks of a persistent grid.
#pragma once

#include "kernels/hopper/pipeline.h"
#include "keys/slots.h"

namespace kiln::device::hopper {

/// `Config::rows` queries, of the heads from `head` on. Tokens can lie outside the sequence, on
/// either side.
template <class Config>
struct TileOf {
  Sequence sequence;
  int head, first_token;
  int first_slot, blocks;  ///< Blocks of `Config::keys` slots; -1 says that no tile is left.
  typename Config::Keys keys;

  KILN_FN Query query(const Arguments& p, int row) const {
    return {int(u32(first_token) + (row >> p.pack)), head + (row & ((1 << p.pack) - 1))};
  }
  KILN_FN bool has(Query query) const { return u32(query.token) < u32(sequence.q_len); }
  /// Those that are in the sequence.
  KILN_FN Queries queries(const Arguments& p) const {
    const i64 end = i64(first_token) + (Config::rows >> p.pack);
    return {sequence, max(first_token, 0), int(min<i64>(end, sequence.q_len)) - 1};
  }
};

/// What a block remembers from one tile to the next. It waits in shared memory, since the loading
/// warps have no registers to spare.
struct Progress {
  u32 number;
  bool started;
  u32 searched, searched_tiles;  ///< The sequences known to lie before `number`, and their tiles.
};

/// Run by one whole warp. Tiles are numbered in the order in which they should start, and each
/// block takes the next number when it needs one.
template <class Config>
class Scheduler {
  using Topology = typename Config::Topology;
  using Tile = TileOf<Config>;

 public:
  KILN_FN Scheduler(const Arguments& p, Progress& progress) : p_(p), at_(progress) {}

  /// Must not be called again after it has found none.
  KILN_FN Tile next() {
    if (p_.counter != nullptr && (at_.started || !start_together)) {
      const u32 taken = lane_index() == 0 ? atomicAdd(&p_.counter->taken, 1) : 0;
      at_.number = (start_together ? blocks() : 0) + shuffle(taken, 0);
    } else if (at_.started) {
      at_.number += blocks();
    }
    at_.started = true;
    const Tile tile = Topology::uniform ? dense_tile() : ragged_tile();
    if (tile.blocks < 0 && p_.counter != nullptr && lane_index() == 0 &&
        atomicAdd(&p_.counter->finished, 1) == blocks() - 1) {
      *p_.counter = {};
    }
    return tile;
  }

 private:
  /// If so, a block's first tile is that of its own index, which saves it a trip to the counter.
  static constexpr bool start_together = Topology::page_size == 0;
  static constexpr Tile none{{}, 0, 0, 0, -1, {}};

  struct Place {
    u32 pack, row_tile;
  };

  KILN_FN u32 blocks() const { return u32(p_.grid.end[0]); }

  KILN_FN int tokens() const { return Config::rows >> p_.pack; }
  KILN_FN u32 packs() const { return p_.q_heads >> p_.pack; }
  KILN_FN u32 packs_per_group() const { return p_.group >> p_.pack; }
  KILN_FN u32 row_tiles_of(int q_len) const {
    // This spares a division by `tokens()`.
    return u32(((u64(q_len) << p_.pack) + Config::rows - 1) / Config::rows);
  }

  KILN_FN Tile dense_tile() const {
    const u32 row_tiles = row_tiles_of(p_.q_tokens), kv_heads = p_.batch * p_.kv_heads;
    if (at_.number >= row_tiles * kv_heads * packs_per_group()) return none;
    const Place spot = place(at_.number, row_tiles, kv_heads, p_.kv_tokens);
    return make_tile(Topology::sequence(p_, spot.pack / packs()), spot.pack % packs(),
                     spot.row_tile);
  }

  /// Numbers only grow, so the search goes on where the last one ended, a sequence for each lane.
  KILN_FN Tile ragged_tile() {
    for (; at_.searched < u32(p_.batch); at_.searched += lanes) {
      const u32 own =
          at_.searched + lane_index() < u32(p_.batch) ? tiles_of(at_.searched + lane_index()) : 0;
      const u32 through = sum_through(own);
      const u32 number = at_.number - at_.searched_tiles;
      if (const u32 reached = __ballot_sync(all_lanes, number < through); reached != 0) {
        const int lane = __ffs(int(reached)) - 1;
        const Sequence sequence = Topology::sequence(p_, int(at_.searched) + lane);
        const Place spot = place(number - shuffle(through - own, lane),
                                 row_tiles_of(sequence.q_len), p_.kv_heads, sequence.kv_len);
        return make_tile(sequence, spot.pack, spot.row_tile);
      }
      at_.searched_tiles += shuffle(through, lanes - 1);
    }
    return none;
  }

  KILN_FN u32 tiles_of(u32 index) const {
    const Sequence sequence = Topology::sequence(p_, int(index));
    return is_decoded(p_, sequence) ? 0 : row_tiles_of(sequence.q_len) * packs();
  }

  /// Heads whose keys and values fit in the L2 cache together form a section. Inside one, the last
  /// rows go first: under a causal mask they take longest, and short tiles then level the finish.
  KILN_FN Place place(u32 number, u32 row_tiles, u32 kv_heads, int kv_len) const {
    constexpr u32 cached_keys = (16 << 20) / ((Config::head_dim + Config::v_head_dim) *
                                              sizeof(typename Config::KV::Element));
    const u32 sections = ceil_div(kv_heads, max(cached_keys / max(kv_len, 1), 1U));
    const u32 width = ceil_div(kv_heads, sections) * packs_per_group();
    const u32 first_pack = number / (width * row_tiles) * width;
    const u32 count = min(width, kv_heads * packs_per_group() - first_pack);
    const u32 within = number - first_pack * row_tiles;
    return {first_pack + within % count, row_tiles - 1 - within / count};
  }

  KILN_FN Tile make_tile(const Sequence& sequence, u32 pack, u32 row_tile) const {
    // Spare rows cost least before the first query, where they see the fewest keys. Moving them by
    // whole blocks keeps the diagonal in as few blocks as it was.
    const int spare = int(row_tiles_of(sequence.q_len) * tokens() - sequence.q_len);
    const int first_token = int(row_tile) * tokens() - spare / Config::keys * Config::keys;
    Tile tile{sequence, int(pack << p_.pack), first_token, 0, 0, {}};
    tile.keys = Config::Keys::of(p_, tile.queries(p_));
    const KeyRange slots = tile.keys.slots;
    constexpr int alignment = max(Config::page_rows, 1);
    tile.first_slot = slots.begin / alignment * alignment;
    if (slots.size() > 0) tile.blocks = ceil_div(slots.end - tile.first_slot, Config::keys);
    return tile;
  }

  const Arguments& p_;
  Progress& at_;
};

}  // namespace kiln::device::hopper
