// Which keys a query sees. keys/slots.h says which of them a tile visits.
#pragma once

#include "common/math.h"
#include "common/variant_hooks.h"

namespace kiln::device {

enum class Mask : u8 { full, causal, window };

/// Keys [begin, end) of a sequence. Empty if `end <= begin`.
struct KeyRange {
  int begin, end;

  KILN_FN int size() const { return max(end - begin, 0); }
  KILN_FN KeyRange within(KeyRange other) const {
    return {max(begin, other.begin), min(end, other.end)};
  }
  /// The same keys, counted from `key`. Comparing small offsets cannot overflow near 2^31.
  KILN_FN KeyRange from(int key) const { return {begin - key, end - key}; }
  KILN_FN bool has(int key) const { return key >= begin && key < end; }
  KILN_FN bool covers(int first, int count) const { return first >= begin && count <= end - first; }
};

/// By the shape's mask alone. Neither end ever falls from one token to the next.
template <Mask M>
KILN_FN KeyRange unmasked_keys(const Params& p, const Sequence& sequence, int token) {
  const int position = sequence.position(token);
  if constexpr (M == Mask::full) {
    return {0, sequence.kv_len};
  } else if constexpr (M == Mask::causal) {
    return {0, clamp(position + 1, 0, sequence.kv_len)};
  } else {
    return {int(clamp<i64>(i64(position) - p.window_left, 0, sequence.kv_len)),
            int(clamp<i64>(i64(position) + p.window_right + 1, 0, sequence.kv_len))};
  }
}

/// The same for any of the tokens `first` to `last`.
template <Mask M>
KILN_FN KeyRange unmasked_keys(const Params& p, const Sequence& sequence, int first, int last) {
  return {unmasked_keys<M>(p, sequence, first).begin, unmasked_keys<M>(p, sequence, last).end};
}

/// Whether a variant narrows the range of each query.
template <class Config>
inline constexpr bool bounded = Config::Variant::has_first_key || Config::Variant::has_last_key;

template <class Config>
KILN_FN KeyRange visible_keys(const Params& p, const Sequence& sequence, int token) {
  using Variant = typename Config::Variant;
  KeyRange keys = unmasked_keys<Config::mask>(p, sequence, token);
  if constexpr (bounded<Config>) {
    if (keys.size() == 0) return keys;
    const QueryPlace query = place_of(sequence, token);
    if constexpr (Variant::has_first_key) {
      keys.begin =
          int(clamp<i64>(Variant::first_key_of(p.variant, query).key, keys.begin, keys.end));
    }
    if constexpr (Variant::has_last_key) {
      keys.end = int(clamp<i64>(Variant::last_key_of(p.variant, query).key, -1, keys.end - 1) + 1);
    }
  }
  return keys;
}

}  // namespace kiln::device
