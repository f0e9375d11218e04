// Sequences that lie end to end, told apart by offsets that only the device reads.
#pragma once

#include "topology/sequence.h"

namespace kiln::device {

struct Span {
  int start, length;
};

/// Sequence `index` among `tokens` rows, cut to fit whatever the offsets hold. With no offsets,
/// each sequence has one row.
KILN_FN Span span_of(const Indices& offsets, int index, int tokens) {
  const int first = offsets.narrowed(index, index), end = offsets.narrowed(index + 1, index + 1);
  const int start = clamp(first, 0, tokens);
  return {start, clamp(end, start, tokens) - start};
}

/// The last sequence whose `first(index)` is at most `target`. That rises with its offset, so the
/// zeros with which some engines pad `offsets` are left out.
template <class First>
KILN_FN int find_sequence(const Indices& offsets, int count, i64 target, First first) {
  int low = 0, high = count - 1;
  KILN_NO_UNROLL
  while (high > 0 && offsets.data != nullptr && offsets.at(high + 1) == 0) --high;
  while (low < high) {
    const int middle = high - (high - low) / 2;
    if (first(middle) <= target) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

/// A row of packed queries or keys, as its sequence knows it.
struct Token {
  Sequence sequence;
  int index;  ///< Negative if there is no such token.
};

/// `offsets` and `tokens` are those of q, or of k.
template <class Topology>
KILN_FN Token find_token(const Params& p, const Indices& offsets, int tokens, i64 row) {
  if constexpr (Topology::uniform) {
    if (row >= i64(p.batch) * tokens) return {{}, -1};
    return {Topology::sequence(p, int(u32(row) / tokens)), int(u32(row) % tokens)};
  } else {
    const auto start = [&](int s) { return span_of(offsets, s, tokens).start; };
    const int s = offsets.data != nullptr ? find_sequence(offsets, p.batch, row, start) : int(row);
    const i64 index = row - start(s);
    return {Topology::sequence(p, s), index < span_of(offsets, s, tokens).length ? int(index) : -1};
  }
}

struct Ragged {
  static constexpr bool uniform = false;

  /// Gives sequence `s` the slots from `first_row(s) / rows + s`. That leaves room for each one's
  /// partial tile, and needs no prefix sum; at most one slot a sequence is wasted.
  KILN_FN static TileSlot find_tile(const Params& p, i64 slot, int group, int rows) {
    const auto first_slot = [&](int s) {
      return i64(span_of(p.cu_seqlens_q, s, p.q_tokens).start) * group / rows + s;
    };
    const int sequence = find_sequence(p.cu_seqlens_q, p.batch, slot, first_slot);
    return {sequence, slot - first_slot(sequence)};
  }
};

}  // namespace kiln::device
