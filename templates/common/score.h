// From q.k to a logit: scale, softcap, ALiBi and a variant. Logits are in base 2, so that exp2
// serves.
#pragma once

#include "common/math.h"
#include "keys/slots.h"

namespace kiln::device {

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

  KILN_FN Score(const Params& p, const Sequence& sequence, Query query)
      : place_(place_of(sequence, query.token)), head_(query.head) {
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

  KILN_FN float adjust(const Params& p, float dot, KeyIndex index) const {
    float x = dot * gain_;
    if constexpr (Config::softcap) {
      x = cap_ * (same<typename Config::Q, fp32> ? tanh(x) : fast_tanh(x));
    }
    if constexpr (Config::alibi) {
      x -= slope_ * abs(float(i64(place_.q_pos) - index.first) - float(index.offset));
    }
    [[maybe_unused]] const int key = index.value();
    if constexpr (Variant::has_score) x = Variant::score_of(p.variant, place_, head_, key, x);
    if constexpr (Variant::has_mask) {
      x = Variant::mask_of(p.variant, place_, head_, key) ? x : minus_infinity();
    }
    return x;
  }

  /// Both steps at once.
  KILN_FN float logit(const Params& p, float dot, KeyIndex index) const {
    return adjust(p, dot, index) * (log2_e / unit);
  }

 private:
  QueryPlace place_{};
  int head_ = 0;
  float gain_ = 0, cap_ = 0, slope_ = 0;
};

}  // namespace kiln::device
