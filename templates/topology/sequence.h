// What a topology tells a kernel. A topology is a struct of static members:
//
//   sequence(p, index)                      where a sequence lies, with lengths made safe
//   place(p, sequence, key, entry)          where a key and its value lie
//   find_tile(p, slot, group, rows)         the tile of query rows that a block stands for
//   uniform, pooled, page_size
//
// One with a page size also has `cached`, and `entry_of` and `page_of`: the two steps of a lookup.
// The others need no `entry`.
#pragma once

#include "common/params.h"

namespace kiln::device {

/// An entry of a block table, as the words that were read. Nothing waits for the read until they
/// are used.
struct PageEntry {
  u32 low, high;
};

/// Along the first two axes of K and V.
struct KvPlace {
  bool exists = false;
  u32 outer = 0, row = 0;  ///< Unsigned, for the fewest multiplies by a 64-bit stride.
  bool extra = false;      ///< It is in the second pool.
};

/// `tile` can lie outside the sequence: the host knows only an upper bound on the tiles.
struct TileSlot {
  int sequence;
  i64 tile;
};

/// Sequence `index`, which `lane` holds as its `own`.
template <class Topology>
KILN_FN Sequence shuffle_sequence(const Sequence& own, int index, int lane) {
  const auto of_lane = [&](int x) { return int(shuffle(x, lane)); };
  return {index,
          of_lane(own.q_start),
          of_lane(own.q_len),
          Topology::uniform ? 0 : of_lane(own.kv_start),
          of_lane(own.kv_len),
          Topology::page_size == 0 ? 0 : of_lane(own.table_row)};
}

}  // namespace kiln::device
