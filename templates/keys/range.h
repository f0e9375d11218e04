// Keys as a range: from the first to the last that a tile's queries see. Slot i holds key i.
#pragma once

#include "keys/slots.h"

namespace kiln::device {

template <class Config>
struct RangeKeys {
  static constexpr bool listed = false, contiguous = true, irregular = bounded<Config>;

  struct BlockMask {
    KeyRange keys;

    /// No slot lies before a range that starts at 0, so most masks take one comparison.
    KILN_FN bool has(int offset) const {
      constexpr bool starts_late = Config::mask == Mask::window || Config::Variant::has_first_key;
      return (!starts_late | (offset >= keys.begin)) & (offset < keys.end);
    }
  };

  KeyRange slots;
  bool gaps = false;  ///< A variant's bounds leave out keys between those of two queries.

  /// What a tile visits. `Lanes` work it out: a warp, or one.
  template <int Lanes = lanes>
  KILN_FN static RangeKeys of(const Params& p, Queries queries) {
    if constexpr (irregular) {
      return join_each<Lanes>(p, queries, [](RangeKeys a, RangeKeys b) { return a.spanning(b); });
    } else {
      return {unmasked_keys<Config::mask>(p, queries.sequence, queries.first, queries.last)};
    }
  }

  KILN_FN RangeKeys within(KeyRange part) const { return {slots.within(part), gaps}; }

  KILN_FN auto from(int first_slot) const {
    return [first_slot](int offset) { return KeyIndex{first_slot, offset}; };
  }
  KILN_FN int read(u32 /*slot*/) const { return 0; }
  KILN_FN int key_in(u32 slot, int /*entry*/ = 0) const { return int(slot); }

  KILN_FN KeyRange needed_by(const Params& p, Queries queries) const {
    return of(p, queries).slots;
  }

  KILN_FN KeyRange unmasked(const Params& p, Queries queries) const {
    if constexpr (irregular) {
      return join_each<lanes>(p, queries,
                              [](RangeKeys a, RangeKeys b) { return a.within(b.slots); })
          .slots;
    } else {
      return unmasked_keys<Config::mask>(p, queries.sequence, queries.last, queries.first);
    }
  }

  KILN_FN KeyRange visible(const Params& p, const Sequence& sequence, int token) const {
    return visible_keys<Config>(p, sequence, token);
  }

  KILN_FN KeyRange clip(KeyRange keys) const { return keys.within(slots); }
  KILN_FN BlockMask mask(KeyRange visible, int first_slot) const {
    return {visible.from(first_slot)};
  }
  KILN_FN bool covers(KeyRange unmasked, int first_slot, int count) const {
    return unmasked.covers(first_slot, count);
  }
  KILN_FN bool shown_whole(int /*first_slot*/) const { return false; }

  /// All that the sequence sees, where that is cheap to tell: fewer blocks then need cleaning.
  KILN_FN KeyRange loadable(const Params& p, const Sequence& sequence, int first_slot) const {
    if constexpr (irregular) return slots.from(first_slot);
    return unmasked_keys<Config::mask>(p, sequence, 0, sequence.q_len - 1).from(first_slot);
  }

  KILN_FN bool has_gaps() const { return irregular && gaps; }

  KILN_FN bool in_gap(const Params& p, Queries queries, int key) const {
    if (!has_gaps()) return false;
    KILN_NO_UNROLL
    for (int token = queries.first; token <= queries.last; ++token) {
      if (visible_keys<Config>(p, queries.sequence, token).has(key)) return false;
    }
    return true;
  }

 private:
  KILN_FN RangeKeys spanning(RangeKeys other) const {
    const KeyRange a = slots, b = other.slots;
    if (a.size() == 0 || b.size() == 0) {
      return a.size() > 0 ? *this : b.size() > 0 ? other : RangeKeys{};
    }
    return {{min(a.begin, b.begin), max(a.end, b.end)},
            gaps || other.gaps || a.begin > b.end || b.begin > a.end};
  }

  /// A variant's bounds may go up and down from token to token, so each is looked at. Neighbours
  /// are joined first, and some of them twice.
  template <int Lanes, class Join>
  KILN_FN static RangeKeys join_each(const Params& p, Queries queries, Join join) {
    const int count = queries.last - queries.first + 1;
    const int lane = Lanes == 1 ? 0 : lane_index(), run = ceil_div(count, Lanes);
    RangeKeys keys{};
    KILN_NO_UNROLL
    for (int i = 0; i < run; ++i) {
      const int token = queries.first + min(lane * run + i, count - 1);
      const RangeKeys own{visible_keys<Config>(p, queries.sequence, token)};
      keys = i == 0 ? own : join(keys, own);
    }
    KILN_NO_UNROLL
    for (int bit = 1; bit < Lanes; bit *= 2) {
      const auto other = [&](int x) { return int(shuffle(x, lane ^ bit)); };
      keys = join(keys, {{other(keys.slots.begin), other(keys.slots.end)}, other(keys.gaps) != 0});
    }
    return keys;
  }
};

}  // namespace kiln::device
