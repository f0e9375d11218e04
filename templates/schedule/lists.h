// The pieces of a launch of listed keys. Lists have one width, and so about one cost, and the host
// can cut them all alike with no planner.
//
// A tile holds the queries and heads that share a list. Pieces are numbered by, from the slowest:
// those heads; the list's place, last first; the tile; and the part of the list. So pieces that run
// together read the same keys.
#pragma once

#include "keys/listed.h"
#include "schedule/pieces.h"
#include "topology/ragged.h"

namespace kiln::device {

/// The queries that share a list.
struct Listeners {
  Sequence sequence;
  int first_token, tokens;
  int row;  ///< Of the lists.

  /// `place` is a row of q; or, for lists of blocks, a slot of `Topology::find_tile`.
  template <class Config>
  KILN_FN static Listeners at(const Params& p, u32 place) {
    using Topology = typename Config::Topology;
    if constexpr (Config::sparse == Sparse::blocks) {
      const int size = p.lists.queries;
      const TileSlot slot = Topology::find_tile(p, place, 1, size);
      const Sequence sequence = Topology::sequence(p, slot.sequence);
      const i64 first = slot.tile * size;
      if (first < 0 || first >= sequence.q_len) return {};
      return {sequence, int(first), min(sequence.q_len - int(first), size), int(slot.tile)};
    } else {
      const auto [sequence, token] = find_token<Topology>(p, p.cu_seqlens_q, p.q_tokens, place);
      return {sequence, token, token >= 0 ? 1 : 0, sequence.q_start + token};
    }
  }
};

template <class Config>
struct ListedPiece {
  Sequence sequence{};
  int head = 0, first_token = 0, first_in_pack = 0;  ///< Of row 0.
  int rows = 0;                                      ///< 0 if its place holds no query.
  ListedKeys<Config> keys{};
  Destination to{};

  /// Run by whole warps. One thread of the piece `reports` to the merge.
  KILN_FN ListedPiece(const Params& p, u32 number, bool reports) {
    const Lists& lists = p.lists;
    const auto take = [&](const Divisor& by) {
      const u32 digit = by.remainder(number);
      number = by.quotient(number);
      return int(digit);
    };
    const int part = take(lists.by_parts), tile = take(lists.by_row_tiles);
    const int place = lists.places - 1 - take(lists.by_places), list_head = int(number);
    const Listeners who = Listeners::at<Config>(p, place);
    sequence = who.sequence;
    if (lists.parts > 1) share_out(p, who, place, part, reports && (list_head | tile | part) == 0);

    const int first_row = tile * Config::rows;
    rows = clamp(who.tokens * lists.heads - first_row, 0, Config::rows);
    if (rows == 0) return;
    head = list_head * lists.heads;
    first_token = who.first_token + int(lists.by_heads.quotient(first_row));
    first_in_pack = int(lists.by_heads.remainder(first_row));

    const auto entries = [&](const KeyList& list) {
      const bool exists = list.width > 0 && who.row < lists.height;
      return exists ? Entries::of(list, sequence.index, who.row, list_head) : Entries{};
    };
    const int last_token = who.first_token + int(lists.by_heads.quotient(first_row + rows - 1));
    keys = keys.of(p, {sequence, first_token, last_token}, entries(lists.first),
                   entries(lists.second));
    keys = keys.within(part_of(keys.slots, part, lists.parts, key_granule<Config>));
  }

 private:
  /// Only the lists of single queries are cut. The merge takes each for a decoded sequence.
  KILN_FN void share_out(const Params& p, const Listeners& who, int place, int part, bool reports) {
    const i64 each = i64(p.q_heads) * p.lists.parts, first = place * each;
    to = {first - who.first_token * each + part, p.lists.parts};
    if (!reports) return;
    p.decode.to_merge[place] = {first, first, sequence.index, who.row, who.tokens, p.lists.parts};
  }
};

}  // namespace kiln::device
