// From q.k to a logit: scale, softcap, ALiBi and a variant. Logits are in base 2, so that exp2
// serves.
#pragma once

#include "common/math.h"
#include "keys/slots.h"
#include "schedule/pieces.h"

namespace kiln::device {

/// What a kernel knows of all the keys in hand, which lets it skip a variant's mask.
enum class Fact : u8 {
  none,
  cached,  ///< They come before the sequence's queries.
  shown,   ///< A block mask says that every query sees them.
};
template <Fact>
struct Knowing {};

/// The score function of one query.
template <class Config>
class Score {
  using Variant = typename Config::Variant;

  /// Base 2 is folded into the constants, but for a variant, which must see the score as it is.
  static constexpr float unit = Variant::has_score ? 1 : log2_e;

 public:
  /// A logit is `gain() * dot`, so a kernel may fold the product into a later multiply-add.
  static constexpr bool linear =
      !Config::softcap && !Config::alibi && !Variant::has_score && !Variant::has_mask;

  Score() = default;

  KILN_FN Score(const Params& p, const Owner& row)
      : place_(place_of(row.sequence, row.query.token)), head_(row.query.head) {
    const auto& [sequence, query] = row;
    float scale = p.scale;
    if constexpr (same<typename Config::Q, fp8>) {
      scale *= p.q_scale.at(sequence.index, int(p.by_group.quotient(query.head)));
    }
    scale *= Config::KV::key_scale(p, sequence, query.head);
    gain_ = Config::softcap ? scale / p.softcap : scale * unit;
    if constexpr (Config::softcap) cap_ = p.softcap * unit;
    if constexpr (Config::alibi) slope_ = p.alibi_slopes.at(sequence.index, query.head) * unit;
  }

  KILN_FN float gain() const { return gain_; }

  /// What a score still has to be multiplied by, once `adjust` has been applied unless `linear`.
  KILN_FN float late_gain() const { return linear ? gain_ : log2_e / unit; }

  /// For a kernel whose products are smaller than q.k by this factor.
  KILN_FN void scale_by(float factor) { gain_ *= factor; }

  /// Whether this query's sequence had `count` keys from `first` on before its own queries.
  KILN_FN bool has_cached(int first, int count) const { return count <= first_new() - i64(first); }

  /// Calls `apply(Knowing<fact>)`, where that makes a difference. The mask of a tree of drafts
  /// shows every cached key. The compiler can see which those are, and so drops it from their
  /// blocks.
  template <class Keys, class AllCached, class Apply>
  KILN_FN static void with_facts(const Keys& keys, int first_slot, AllCached cached, Apply apply) {
    if constexpr (Variant::has_mask && Keys::listed) {
      if (keys.shown_whole(first_slot)) return apply(Knowing<Fact::shown>{});
    } else if constexpr (Variant::has_mask) {
      if (cached()) return apply(Knowing<Fact::cached>{});
    }
    apply(Knowing<Fact::none>{});
  }

  template <Fact Known = Fact::none>
  KILN_FN float adjust(const Params& p, float dot, KeyIndex index, Knowing<Known> = {}) const {
    float x = dot * gain_;
    if constexpr (Config::softcap) {
      x = cap_ * (same<typename Config::Q, fp32> ? tanh(x) : fast_tanh(x));
    }
    if constexpr (Config::alibi) {
      x -= slope_ * abs(float(i64(place_.q_pos) - index.first) - float(index.offset));
    }
    [[maybe_unused]] int key = index.value();
    // The same value, from a distance whose sign the compiler can see.
    if constexpr (Known == Fact::cached)
      key = first_new() + ((key - first_new()) | int(0x80000000));
    if constexpr (Variant::has_score) x = Variant::score_of(p.variant, place_, head_, key, x);
    if constexpr (Variant::has_mask && Known != Fact::shown) {
      x = Variant::mask_of(p.variant, place_, head_, key) ? x : minus_infinity();
    }
    return x;
  }

  /// Both steps at once.
  template <Fact Known = Fact::none>
  KILN_FN float logit(const Params& p, float dot, KeyIndex index, Knowing<Known> facts = {}) const {
    return adjust(p, dot, index, facts) * (log2_e / unit);
  }

 private:
  KILN_FN int first_new() const { return place_.kv_len - place_.q_len; }

  QueryPlace place_{};
  int head_ = 0;
  float gain_ = 0, cap_ = 0, slope_ = 0;
};

}  // namespace kiln::device
