// Finds the rows of a work's keys and values, and prefetches them, a block ahead of their use.
#pragma once

#include "schedule/work.h"

namespace kiln::device::cpu {

template <class KV>
struct KeyRows {
  typename KV::Row k, v;
};

/// One head's part of a block of `count` keys. The rows after them are zeros, up to a multiple
/// of 4.
template <class KV>
struct HeadRows {
  const KeyRows<KV>* first;
  i64 stride;
  int count;

  KILN_FN const KeyRows<KV>& operator[](i64 key) const { return first[key * stride]; }
};

/// Of one head's key and value, at the most.
template <class Config>
inline constexpr int key_bytes =
    (Config::head_dim + Config::v_head_dim) * sizeof(typename Config::KV::Element);

/// Whether a head's keys lie together (HND), and not a key's heads.
KILN_FN bool heads_first(const Params& p) { return p.k.head > p.k.row; }

/// For blocks of `size` keys, a multiple of 4, of the work's KV head and those after it: `heads` in
/// all.
///
/// A head's rows lie pages of memory apart, where the hardware does not prefetch, and memory is
/// several times faster when read straight through. So while a block is used head by head, the next
/// is prefetched in the order of its addresses. That goes in small, even steps: a burst would stall
/// the core, and then leave memory idle.
template <class Config>
class KeyStream {
  using KV = typename Config::KV;

 public:
  using Rows = KeyRows<KV>;

  /// `table` has room for two blocks. Each block will call `step` about `steps` times.
  KILN_FN KeyStream(const Params& p, const Work<Config>& work, Rows* table, int size, int heads,
                    int steps)
      : size_(size),
        heads_(heads),
        heads_first_(heads_first(p)),
        rate_(ceil_div(size * heads * parts * unit, steps)),
        latent_(p.latent),
        now_(table),
        next_(table + size * heads) {
    advance(p, work, work.keys.slots.begin - size);
  }

  /// Moves on to the block that starts at slot `first`.
  KILN_FN void advance(const Params& p, const Work<Config>& work, int first) {
    prefetch_all(ahead_, end_, latent_);
    Rows* const spare = now_;
    now_ = next_;
    ahead_ = end_ = next_ = spare;
    due_ = part_ = 0;
    const i64 left = i64(work.keys.slots.end) - first;
    count_ = int(clamp<i64>(left, 0, size_));
    if (left <= size_) return;
    const Layout next = layout_of(int(min<i64>(left - size_, size_)));
    find_rows(p, work, first + size_, next, next_);
    end_ += next.keys * heads_;
  }

  KILN_FN HeadRows<KV> rows(int head) const {
    const Layout layout = layout_of(count_);
    return {now_ + head * layout.head_stride(), layout.key_stride(), count_};
  }

  KILN_FN void step() {
    KILN_NO_UNROLL
    for (due_ += rate_; due_ >= unit && ahead_ != end_; due_ -= unit) {
      if (parts == 1 || part_ == 0) prefetch_key(*ahead_);
      if (parts == 1 || part_ == 1) prefetch_value(*ahead_++, latent_);
      part_ ^= 1;
    }
  }

 private:
  /// A long key and its value are prefetched in separate steps.
  static constexpr int parts = key_bytes<Config> > 512 ? 2 : 1;
  static constexpr int unit = 1 << 16;  ///< A part, in `rate_` and `due_`.

  /// A block's rows are listed in the order in which they lie.
  struct Layout {
    int keys, heads;
    bool heads_first;

    KILN_FN i64 key_stride() const { return heads_first ? 1 : heads; }
    KILN_FN i64 head_stride() const { return heads_first ? keys : 1; }
  };

  KILN_FN Layout layout_of(int count) const { return {round_up(count, 4), heads_, heads_first_}; }

  /// Zeros stand in for a key that must not be read.
  [[gnu::noinline]] static void find_rows(const Params& p, const Work<Config>& work, u32 first,
                                          Layout layout, Rows* __restrict rows) {
    alignas(64) static constexpr float zeros[max(Config::head_dim, Config::v_head_dim)]{};
    const auto none = KV::row_within(const_cast<float*>(zeros));
    KILN_NO_UNROLL
    for (int key = 0; key < layout.keys; ++key) {
      const KvPlace place = work.place(p, first + key);
#pragma clang loop vectorize(disable) unroll(disable)
      for (int head = 0; head < layout.heads; ++head) {
        const auto row = [&](const Store& store) {
          return place.exists ? row_at<KV>(p, store, place, work.kv_head + head) : none;
        };
        rows[key * layout.key_stride() + head * layout.head_stride()] = {row(p.k), row(p.v)};
      }
    }
  }

  KILN_FN static void prefetch_key(const Rows& rows) {
    KV::template prefetch<Config::head_dim>(rows.k);
  }
  KILN_FN static void prefetch_value(const Rows& rows, bool latent) {
    if (may_be_latent(Config::head_dim, Config::v_head_dim) && latent) return;
    KV::template prefetch<Config::v_head_dim>(rows.v);
  }

  [[gnu::noinline]] static void prefetch_all(const Rows* first, const Rows* end, bool latent) {
    KILN_NO_UNROLL
    for (; first != end; ++first) {
      prefetch_key(*first);
      prefetch_value(*first, latent);
    }
  }

  const int size_, heads_;
  const bool heads_first_;
  const int rate_;
  const bool latent_;
  Rows *now_, *next_;
  const Rows *ahead_ = nullptr, *end_ = nullptr;  ///< What is yet to prefetch of `next_`.
  int count_ = 0, due_ = 0, part_ = 0;
};

}  // namespace kiln::device::cpu
