// Hands the pieces of a launch to the blocks of a persistent grid.
#pragma once

#include "kernels/hopper/pipeline.h"
#include "schedule/lists.h"

namespace kiln::device::hopper {

/// A tile of so many blocks of keys, or fewer, is *brief*.
inline constexpr int brief_blocks = 2;

/// One piece: `Config::rows` rows, of some heads from `head` on, token by token. It then spans few
/// tokens, so that little of it lies behind the mask. It stays in shared memory, and is read where
/// it is needed: no warp has registers to spare.
template <class Config>
struct TileOf {
  Sequence sequence;
  int head, first_token, first_in_pack;  ///< Of row 0.
  Divisor by_heads;
  int first_row, end_row;  ///< The others are spare, and hold any query or none.
  int first_slot, blocks;  ///< Blocks of `Config::keys` slots; -1 says that no tile is left.
  typename Config::Keys keys;
  Destination to;
  bool shared;  ///< As its run.
  bool boxed;   ///< Its queries are a box of `q_map`.

  KILN_FN bool by_tma(const Params& p) const {
    return boxed && (query_split(Config::head_dim, Config::v_head_dim) == 0 || !p.q_tail.data);
  }
  KILN_FN bool has(int row) const { return row >= first_row && row < end_row; }

  /// A spare row counts as the nearest query.
  KILN_FN Query query(int row) const {
    const u32 packed = first_in_pack + clamp(row, first_row, end_row - 1);
    return {int(first_token + by_heads.quotient(packed)), head + int(by_heads.remainder(packed))};
  }
  KILN_FN Owner owner(const Params& p, int row) const {
    return owner_of<typename Config::Topology>(p, sequence, shared, query(row));
  }
  KILN_FN Queries queries(int row = 0, int count = Config::rows) const {
    return {sequence, query(row).token, query(row + count - 1).token};
  }

  KILN_FN int slot_of(int block) const { return first_slot + block * Config::keys; }
  /// As rows of the block.
  KILN_FN KeyRange loadable(const Params& p, int block) const {
    return keys.loadable(p, sequence, slot_of(block));
  }
  KILN_FN bool in_gap(const Params& p, int key) const { return keys.in_gap(p, queries(), key); }
};

/// What a block remembers from one tile to the next, in shared memory likewise.
struct Progress {
  u32 number;
  u32 claimed;                   ///< The numbers after it that are this block's too.
  bool brief;                    ///< The last tile was.
  u32 searched, searched_tiles;  ///< The sequences known to lie before `number`, and their tiles.

  // Of the last piece's run, which often has the next too. Each instruction here is one that the
  // softmax of a computing warp waits for.
  Run run;
  Tiling tiling;
  u32 first, pieces;
  u32 section;  ///< The packs whose keys and values fit in the L2 cache together.

  KILN_FN void start(u32 block) {
    number = block - 1;
    claimed = 1;  // Its own index.
    brief = false;
    searched = searched_tiles = first = pieces = 0;
  }
};

/// Run by one whole warp, whose first lane does the writing. Pieces are numbered in the order in
/// which they should start. A block's first is that of its own index, and after that it takes the
/// next number when it needs one. Finding a run takes longer than a brief tile, so after one of
/// those it takes two; with more, a run of long tiles could go to too few blocks. A short run also
/// skips what divisions it can.
template <class Config>
class Scheduler {
  using Topology = typename Config::Topology;
  using Tile = TileOf<Config>;

 public:
  KILN_FN Scheduler(const Arguments& p, Progress& progress) : p_(p), at_(progress) {}

  /// The first call writes no global memory, unless keys are listed. The last finds no tile.
  KILN_FN void next(Tile& tile) {
    by_leader([&] {
      if (at_.claimed > 0) {
        --at_.claimed;
        ++at_.number;
      } else if (p_.counter == nullptr) {
        at_.number += blocks();
      } else {
        const u32 count = at_.brief && at_.number < p_.pairs_end ? 2 : 1;
        at_.number = blocks() + atomicAdd(&p_.counter->taken, count);
        at_.claimed = count - 1;
      }
    });
    if constexpr (Config::Keys::listed) {
      if (at_.number < p_.lists.pieces) return make_listed_tile(tile);
    } else {
      const u32 number = mixed(at_.number);
      if (number - at_.first >= at_.pieces) find_run_of(number);
      if (number - at_.first < at_.pieces) return make_tile(tile, number - at_.first);
    }
    by_leader([&] { tile.blocks = -1; });
  }

  KILN_FN void finish() const {
    if (lane_index() != 0 || p_.counter == nullptr) return;
    if (atomicAdd(&p_.counter->finished, 1) == blocks() - 1) *p_.counter = {};
  }

 private:
  struct Place {
    u32 pack, row_tile;
  };

  template <class Write>
  KILN_FN static void by_leader(Write write) {
    sync_warp();
    if (lane_index() == 0) write();
    sync_warp();
  }

  KILN_FN u32 blocks() const { return u32(p_.grid.end[0]); }
  KILN_FN Tiling tiling_of(const Run& run) const {
    const int lowered = p_.queue.count > 0 ? run.lowered : p_.queue.lowered;
    return lowered == 0 ? p_.packing.tiling<u64>(run.tokens, run.shared, Config::rows)
                        : p_.packing.tiling(run.tokens, run.shared, Config::rows - lowered);
  }
  /// Each part of a KV head's keys counts as a head of its own, as do those of a dense batch.
  KILN_FN u32 heads_of(const Run& run) const {
    return p_.kv_heads * run.parts * (Topology::uniform ? p_.batch : 1);
  }

  KILN_FN u32 mixed(u32 number) const {
    if (Topology::uniform || p_.queue.mixed == nullptr) return number;
    const u32 piece = p_.by_kv_heads.quotient(number);
    return number + (in_mixed_order(piece, *p_.queue.mixed) - piece) * p_.kv_heads;
  }

  /// If there is none, it leaves one that ends before `number`.
  KILN_FN void find_run_of(u32 number) {
    Run run = whole_run({0, 0, p_.q_tokens, 0, p_.kv_tokens});
    u32 end = 0;
    if (p_.queue.count > 0) {
      run = run_at<Topology::uniform>(p_.queue, &Run::pieces_end, p_.by_kv_heads.quotient(number));
      end = run.pieces_end * p_.kv_heads;
    } else if constexpr (!Topology::uniform) {
      run = whole_run(find_sequence(number, end));
    }
    by_leader([&] {
      at_.run = run;
      at_.tiling = tiling_of(run);
      at_.pieces = at_.tiling.tiles() * heads_of(run);
      at_.first = Topology::uniform && p_.queue.count == 0 ? 0 : end - at_.pieces;
      if (at_.tiling.row_tiles > 1) at_.section = heads_in_section(run) * at_.tiling.packs;
    });
  }

  KILN_FN u32 heads_in_section(const Run& run) const {
    constexpr u32 cached_keys = (16 << 20) / ((Config::head_dim + Config::v_head_dim) *
                                              sizeof(typename Config::KV::Element));
    const u32 heads = heads_of(run), room = cached_keys * run.parts;
    const u32 keys = max(run.sequence.kv_len - run.first_key, 0);
    if (u64(keys) * heads <= room) return heads;
    return ceil_div(heads, ceil_div(heads, max(room / keys, 1U)));
  }

  /// With no plan. Numbers only grow, so the search goes on where the last one ended, a sequence
  /// for each lane. Also gives the number after its last.
  KILN_FN Sequence find_sequence(u32 number, u32& end) {
    while (at_.searched < u32(p_.batch)) {
      const u32 index = at_.searched + lane_index();
      Sequence own = Topology::sequence(p_, int(min<u32>(index, p_.batch - 1)));
      if (index >= u32(p_.batch) || own.q_len <= p_.decode.max_queries) own.q_len = 0;
      const u32 through =
          at_.searched_tiles + sum_through(tiling_of(whole_run(own)).tiles() * p_.kv_heads);
      const u32 reached = __ballot_sync(all_lanes, number < through);
      const int lane = reached != 0 ? __ffs(int(reached)) - 1 : lanes - 1;
      end = shuffle(through, lane);
      if (reached != 0) return shuffle_sequence<Topology>(own, int(at_.searched) + lane, lane);
      by_leader([&] {
        at_.searched += lanes;
        at_.searched_tiles = end;
      });
    }
    return {};
  }

  /// Inside a section, the last rows go first: under a causal mask they take longest, and short
  /// tiles then level the finish.
  KILN_FN Place place(u32 number, const Tiling& tiling) const {
    if (tiling.row_tiles == 1) return {number, 0};
    const u32 pieces = at_.section * tiling.row_tiles;
    const u32 first_pack = number < pieces ? 0 : number / pieces * at_.section;
    const u32 count = min(at_.section, heads_of(at_.run) * tiling.packs - first_pack);
    const u32 within = number - first_pack * tiling.row_tiles;
    return {first_pack + within % count, tiling.row_tiles - 1 - within / count};
  }

  KILN_FN void make_tile(Tile& tile, u32 number) const {
    const Run& run = at_.run;
    u32 part = 0;
    by_leader([&] {
      const Tiling& tiling = at_.tiling;
      const Place spot = place(number, tiling);
      const u32 packs = p_.kv_heads * tiling.packs;
      const u32 outer = spot.pack < packs ? 0 : spot.pack / packs;
      const u32 copy = !Topology::uniform ? 0 : run.parts == 1 ? outer : outer / run.parts;
      part = outer - copy * run.parts;
      tile.sequence = run.sequence;
      tile.sequence.index += int(copy);
      tile.head = int(spot.pack - outer * packs) * tiling.heads;
      tile.to = destination_of(p_, run, int(copy), int(part));
      set_rows(tile, tiling, spot.row_tile);
    });
    const auto keys = Config::Keys::of(p_, tile.queries());
    by_leader([&] {
      constexpr int alignment = max(Config::page_rows, 1);
      const KeyRange seen = keys.slots.within({run.first_key, keys.slots.end});
      const int first = seen.size() > 0 ? seen.begin / alignment * alignment : seen.end;
      const KeyRange slots = part_of({first, seen.end}, int(part), run.parts, Config::keys);
      tile.keys = keys;
      tile.first_slot = slots.begin;
      tile.blocks = ceil_div(slots.size(), Config::keys);
      at_.brief = tile.blocks <= brief_blocks;
    });
  }

  KILN_FN void make_listed_tile(Tile& tile) const {
    const ListedPiece<Config> piece(p_, at_.number, lane_index() == 0);
    by_leader([&] {
      tile = {.sequence = piece.sequence,
              .head = piece.head,
              .first_token = piece.first_token,
              .first_in_pack = piece.first_in_pack,
              .by_heads = p_.lists.by_heads,
              .first_row = 0,
              .end_row = piece.rows,
              .first_slot = piece.keys.slots.begin,
              .blocks = ceil_div(piece.keys.slots.size(), Config::keys),
              .keys = piece.keys,
              .to = piece.to,
              .shared = false,
              .boxed = false};
    });
  }

  KILN_FN void set_rows(Tile& tile, const Tiling& tiling, u32 row_tile) const {
    const Run& run = at_.run;
    const u32 rows = u32(run.tokens) * tiling.heads;  // Only differences of rows are used.
    const bool packed = tiling.heads == p_.packing.heads;
    tile.shared = run.shared;
    // A few rows are fetched one by one, and so are a group that no box holds.
    tile.boxed = packed && !run.shared && (tiling.row_tiles > 1 || rows > 16);
    tile.by_heads = packed ? p_.by_pack : p_.by_group;
    // Spare rows cost least before the first query, where they see the fewest keys. Moving them by
    // whole blocks keeps the diagonal in as few blocks as it was.
    const u32 spare = tile.by_heads.quotient(tiling.row_tiles * tiling.height - rows);
    const u32 early = tile.boxed && tiling.row_tiles > 1 ? spare / Config::keys * Config::keys : 0;
    const u32 first = row_tile * tiling.height;
    const u32 token =
        tile.boxed ? row_tile * p_.by_pack.quotient(tiling.height) : tile.by_heads.quotient(first);
    tile.first_token = int(run.first_token + token - early);
    tile.first_in_pack = int(first - token * tiling.heads);
    tile.first_row = row_tile == 0 ? int(early) * tiling.heads : 0;
    tile.end_row =
        row_tile + 1 < tiling.row_tiles ? tiling.height : int(rows - first + early * tiling.heads);
  }

  const Arguments& p_;
  Progress& at_;
};

}  // namespace kiln::device::hopper
