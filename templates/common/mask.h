// Which keys a query sees.
#pragma once

#include "common/math.h"
#include "common/variant.h"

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

/// From the first to the last key that some tokens see. A value that no query of its sequence sees
/// must not be used: it can hold NaN, which a weight of 0 does not cancel.
struct SeenKeys : KeyRange {
  bool gaps = false;  ///< A variant's bounds may leave out keys in between: ask `is_seen`.
};

/// A variant's bounds may go up and down from token to token, so each is looked at. `Lanes` share
/// that work: a whole warp, or one. Neighbours are joined first, and some of them twice.
template <class Config, int Lanes, class Join>
KILN_FN SeenKeys join_visible_keys(const Params& p, const Sequence& sequence, int first, int last,
                                   Join join) {
  const int lane = Lanes == 1 ? 0 : lane_index(), run = ceil_div(last - first + 1, Lanes);
  SeenKeys keys{};
  KILN_NO_UNROLL
  for (int i = 0; i < run; ++i) {
    const SeenKeys own{
        visible_keys<Config>(p, sequence, first + min(lane * run + i, last - first))};
    keys = i == 0 ? own : join(keys, own);
  }
  KILN_NO_UNROLL
  for (int bit = 1; bit < Lanes; bit *= 2) {
    const auto other = [&](int x) { return int(shuffle(x, lane ^ bit)); };
    keys = join(keys, {{other(keys.begin), other(keys.end)}, other(keys.gaps) != 0});
  }
  return keys;
}

/// Of the tokens `first` to `last`.
template <class Config, int Lanes = lanes>
KILN_FN SeenKeys keys_seen_by_any(const Params& p, const Sequence& sequence, int first, int last) {
  if constexpr (bounded<Config>) {
    const auto span = [](SeenKeys a, SeenKeys b) -> SeenKeys {
      if (a.size() == 0 || b.size() == 0) return a.size() > 0 ? a : b.size() > 0 ? b : SeenKeys{};
      return {{min(a.begin, b.begin), max(a.end, b.end)},
              a.gaps || b.gaps || a.begin > b.end || b.begin > a.end};
    };
    return join_visible_keys<Config, Lanes>(p, sequence, first, last, span);
  } else {
    return {unmasked_keys<Config::mask>(p, sequence, first, last)};
  }
}

/// Whether one of those tokens sees the key. Slow, and needed only where there are gaps.
template <class Config>
KILN_FN bool is_seen(const Params& p, const Sequence& sequence, int first, int last, int key) {
  KILN_NO_UNROLL
  for (int token = first; token <= last; ++token) {
    if (visible_keys<Config>(p, sequence, token).has(key)) return true;
  }
  return false;
}

/// The keys that all of those tokens see. Blocks inside this range need no mask. Run by whole
/// warps.
template <class Config>
KILN_FN KeyRange keys_seen_by_all(const Params& p, const Sequence& sequence, int first, int last) {
  if constexpr (bounded<Config>) {
    const auto common = [](SeenKeys a, SeenKeys b) { return SeenKeys{a.within(b)}; };
    return join_visible_keys<Config, lanes>(p, sequence, first, last, common);
  } else {
    return unmasked_keys<Config::mask>(p, sequence, last, first);
  }
}

}  // namespace kiln::device
