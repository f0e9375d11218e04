// Sequences of equal length, along the outer axis.
#pragma once

#include "topology/sequence.h"

namespace kiln::device {

struct Dense {
  static constexpr bool uniform = true, pooled = false;
  static constexpr int page_size = 0;

  KILN_FN static Sequence sequence(const Params& p, int index) {
    return {index, 0, p.q_tokens, 0, p.kv_tokens};
  }

  KILN_FN static KvPlace place(const Params& /*p*/, const Sequence& sequence, int key,
                               PageEntry /*entry*/ = {}) {
    return {true, u32(sequence.index), u32(key)};
  }

  KILN_FN static TileSlot find_tile(const Params& p, i64 slot, int group, int rows) {
    const i64 tiles = ceil_div<i64>(i64(p.q_tokens) * group, rows);
    return {int(slot / tiles), slot % tiles};
  }
};

}  // namespace kiln::device
