// Pages with no table. Each query is a sequence, whose keys are all the slots of the pool, and then
// those of the second pool.
#pragma once

#include "topology/sequence.h"

namespace kiln::device {

struct Pool {
  static constexpr bool uniform = false, pooled = true;
  static constexpr int page_size = 0;  ///< Nothing is looked up, so it is a launch argument.

  KILN_FN static Sequence sequence(const Params& p, int index) {
    return {index, index, 1, 0, p.kv_tokens + p.pools.extra_tokens};
  }

  KILN_FN static KvPlace place(const Params& p, const Sequence& /*sequence*/, int key,
                               PageEntry /*entry*/ = {}) {
    const bool extra = key >= p.kv_tokens;
    const Divisor by = extra ? p.pools.by_extra_page_size : p.pools.by_page_size;
    const u32 slot = extra ? key - p.kv_tokens : key;
    return {true, by.quotient(slot), by.remainder(slot), extra};
  }
};

}  // namespace kiln::device
