// Packed queries; keys in pages that a block table names.
#pragma once

#include "topology/ragged.h"

namespace kiln::device {

template <int PageSize>
struct Paged : Ragged {
  static constexpr bool pooled = false;
  static constexpr int page_size = PageSize;

  /// The tokens in the pages before this call.
  KILN_FN static int cached(const Params& p, int index) { return p.cache_lens.narrowed(index); }

  /// The one place where a length is clamped to the table's capacity. Every kernel works out its
  /// positions and split ranges from this.
  KILN_FN static Sequence sequence(const Params& p, int index) {
    const int before = cached(p, index);
    const u32 row = p.table_rows.narrowed(index, index), column = p.table_starts.narrowed(index);
    const Span q = span_of(p.cu_seqlens_q, index, p.q_tokens);
    if (row >= u32(p.table_height) || column > u32(p.kv_tokens) / PageSize) {
      return {index, q.start, q.length, 0, 0};
    }
    const int start = int(column) * PageSize, added = p.appends ? q.length : 0;
    const int length = max(min(before, p.kv_tokens - start - added) + added, 0);
    return {index, q.start, q.length, start, length, int(row)};
  }

  KILN_FN static PageEntry entry_of(const Params& p, const Sequence& sequence, int key) {
    const Indices& table = p.block_table;
    const i64 index =
        table.offset(sequence.table_row, int(u32(sequence.kv_start + key) / PageSize));
    const u32* words = static_cast<const u32*>(table.data) + (table.wide ? 2 * index : index);
    return {words[0], table.wide ? words[1] : 0};
  }

  /// -1 for a page outside the pool.
  KILN_FN static int page_of(const Params& p, PageEntry entry) {
    return entry.high == 0 && entry.low < u32(p.pages) ? int(entry.low) : -1;
  }

  KILN_FN static KvPlace place(const Params& p, const Sequence& /*sequence*/, int key,
                               PageEntry entry) {
    const int page = page_of(p, entry);
    return {page >= 0, u32(page), u32(key) % PageSize};
  }
};

}  // namespace kiln::device
