// From q.k to a logit: scale, softcap and ALiBi. Logits are in base 2, so that exp2 serves.
#pragma once

#include "common/math.h"
#include "common/params.h"
#include "topology/sequence.h"

namespace kiln::device {

/// The score function of one query.
template <class Config>
class Score {
 public:
  /// A logit is `gain() * dot`, so a kernel may fold the product into a later multiply-add.
  static constexpr bool linear = !Config::softcap && !Config::alibi;

  Score() = default;

  KILN_FN Score(const Params& p, const Sequence& sequence, Query query)
      : position_(sequence.position(query.token)) {
    float scale = p.scale;
    if constexpr (same<typename Config::Q, fp8>) {
      scale *= p.q_scale.at(sequence.index, int(p.by_group.quotient(query.head)));
    }
    if constexpr (same<typename Config::KV, fp8>) {
      scale *= p.k_scale.at(sequence.index, int(p.by_group.quotient(query.head)));
    }
    gain_ = Config::softcap ? scale / p.softcap : scale * log2_e;
    if constexpr (Config::softcap) cap_ = p.softcap * log2_e;
    if constexpr (Config::alibi) slope_ = p.alibi_slopes.at(sequence.index, query.head) * log2_e;
  }

  KILN_FN float gain() const { return gain_; }

  /// What a score still has to be multiplied by, once `logit` has been applied unless `linear`.
  KILN_FN float late_gain() const { return linear ? gain_ : 1; }

  /// For a kernel whose products are smaller than q.k by this factor.
  KILN_FN void scale_by(float factor) { gain_ *= factor; }

  /// For key `first_key + offset`. With a constant `offset`, a block of keys costs one conversion
  /// from integer.
  KILN_FN float logit(float dot, int first_key, int offset) const {
    float x = dot * gain_;
    if constexpr (Config::softcap) {
      x = cap_ * (same<typename Config::Q, fp32> ? tanh(x) : fast_tanh(x));
    }
    if constexpr (Config::alibi) {
      x -= slope_ * abs(float(i64(position_) - first_key) - float(offset));
    }
    return x;
  }

 private:
  int position_ = 0;
  float gain_ = 0, cap_ = 0, slope_ = 0;
};

}  // namespace kiln::device
