// Keys from lists. Each entry fills `Config::index_block` slots with keys that follow one another,
// and the second list's slots follow the first's. keys/slots.h gives the contract.
#pragma once

#include "keys/range.h"

namespace kiln::device {

enum class Sparse : u8 { none, keys, slots, blocks };

/// The entries of a list that count.
struct Entries {
  const int* data = nullptr;
  int count = 0;

  /// Run by whole warps. With no lengths, it leaves out the padding at the list's end.
  KILN_FN static Entries of(const KeyList& list, int sequence, int row, int head) {
    const int* data = list.entries.at<const int>(sequence, row, head);
    if (list.lengths.data != nullptr) {
      return {data, clamp(*list.lengths.at<const int>(sequence, row, head), 0, list.width)};
    }
    constexpr int batch = 8;
    float count = 0;
    KILN_NO_UNROLL
    for (int end = list.width; end > 0 && count == 0; end -= batch * lanes) {
      KILN_UNROLL
      for (int i = 0; i < batch; ++i) {
        const int last = end - i * lanes - lane_index();
        count = fmax(count, last > 0 && data[max(last, 1) - 1] >= 0 ? float(last) : 0);
      }
      count = max_across(count);
    }
    return {data, int(count)};
  }
};

template <class Config>
struct ListedKeys {
  static constexpr bool listed = true, irregular = true;
  static constexpr bool contiguous = [] {
    if constexpr (requires { Config::keys; }) return Config::index_block % Config::keys == 0;
    return false;
  }();

  struct BlockMask {
    const ListedKeys& keys;
    KeyRange visible;
    int first;  ///< A slot; or, if `contiguous`, its key.

    KILN_FN bool has(int offset) const {
      return contiguous ? visible.from(first).has(offset)
                        : visible.has(keys.key_in(first + offset));
    }
  };

  KeyRange slots;
  Entries first, second;
  RangeKeys<Config> range;  ///< What the tile's queries may see, whatever is listed.
  int first_pool;           ///< Its count of slots, which the second pool's keys follow.

  KILN_FN static ListedKeys of(const Params& p, Queries queries, Entries first, Entries second) {
    const auto range = RangeKeys<Config>::of(p, queries);
    const int entries = range.slots.size() > 0 ? first.count + second.count : 0;
    return {{0, entries * Config::index_block}, first, second, range, p.kv_tokens};
  }

  KILN_FN ListedKeys within(KeyRange part) const {
    return {slots.within(part), first, second, range, first_pool};
  }

  /// A block of adjacent keys takes one read of the list.
  KILN_FN auto from(int first_slot) const {
    return [this, first = contiguous ? key_in(first_slot) : first_slot](int offset) {
      return contiguous ? KeyIndex{first, offset} : KeyIndex{key_in(first + offset), 0};
    };
  }

  KILN_FN KeyRange needed_by(const Params& /*p*/, Queries /*queries*/) const { return slots; }

  KILN_FN KeyRange visible(const Params& p, const Sequence& sequence, int token) const {
    return range.visible(p, sequence, token);
  }
  KILN_FN KeyRange unmasked(const Params& p, Queries queries) const {
    return range.unmasked(p, queries);
  }
  /// A piece is cut at whole blocks, and `key_in` hides the slots past the last.
  KILN_FN KeyRange clip(KeyRange keys) const { return keys; }

  KILN_FN BlockMask mask(KeyRange visible, int first_slot) const {
    return {*this, visible, contiguous ? key_in(first_slot) : first_slot};
  }

  KILN_FN bool covers(KeyRange unmasked, int first_slot, int count) const {
    if constexpr (contiguous) return unmasked.covers(key_in(first_slot), count);
    bool hidden = false;
    for (int i = 0; i < count; i += lanes) {
      hidden |= !unmasked.has(key_in(first_slot + min(i + lane_index(), count - 1)));
    }
    return !any_lane(hidden);
  }

  KILN_FN bool shown_whole(int first_slot) const {
    return Config::sparse == Sparse::blocks && first_slot >= first.count * Config::index_block;
  }

  /// Unless `contiguous`, a slot with no key counts as a gap.
  KILN_FN KeyRange loadable(const Params& /*p*/, const Sequence& /*s*/, int first_slot) const {
    if constexpr (!contiguous) return slots.from(first_slot);
    const KeyRange keys = range.slots.from(key_in(first_slot));
    return {min(keys.begin, Config::keys), keys.end};
  }

  KILN_FN bool has_gaps() const { return !contiguous || range.has_gaps(); }

  KILN_FN bool in_gap(const Params& p, Queries queries, int key) const {
    return !range.slots.has(key) || range.in_gap(p, queries, key);
  }

  KILN_FN int read(u32 slot) const {
    const int i = int(slot / Config::index_block);
    if (slot >= u32(slots.end)) return -1;
    return *(i >= first.count ? second.data + (i - first.count) : first.data + i);
  }

  KILN_FN int key_in(u32 slot) const { return key_in(slot, read(slot)); }

  /// A slot that has no key, or one past the range, holds the key at which the range ends. No query
  /// sees that one or any later, so the masks need no other case.
  KILN_FN int key_in(u32 slot, int entry) const {
    constexpr u32 block = Config::index_block;
    // A negative entry is huge.
    u64 key = u64(u32(entry)) * block + slot % block;
    if constexpr (Config::sparse == Sparse::slots) {
      const bool later = int(slot / block) >= first.count;
      key = later ? key + first_pool : key < u32(first_pool) ? key : ~0U;
    }
    return int(min<u64>(key, u32(range.slots.end)));
  }
};

}  // namespace kiln::device
