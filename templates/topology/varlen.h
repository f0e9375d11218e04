// Queries and keys both packed end to end.
#pragma once

#include "topology/ragged.h"

namespace kiln::device {

struct Varlen : Ragged {
  static constexpr bool pooled = false;
  static constexpr int page_size = 0;

  KILN_FN static Sequence sequence(const Params& p, int index) {
    const int used = p.cache_lens.narrowed(index, p.kv_tokens);
    const Span q = span_of(p.cu_seqlens_q, index, p.q_tokens);
    const Span kv = span_of(p.cu_seqlens_k, index, p.kv_tokens);
    return {index, q.start, q.length, kv.start, clamp(used, 0, kv.length)};
  }

  KILN_FN static KvPlace place(const Params& /*p*/, const Sequence& sequence, int key,
                               PageEntry /*entry*/ = {}) {
    return {true, 0, u32(sequence.kv_start + key)};
  }
};

}  // namespace kiln::device
