// Softmax over keys that arrive a block at a time.
#pragma once

#include "common/math.h"

namespace kiln::device {

/// The running state of one row, or of a vector of rows. A key weighs `2^(logit - top)`.
template <class T = float>
struct Softmax {
  /// Finite, so that a hidden key, at -inf, weighs 0 and not NaN before any key has been seen.
  T top = -3e38F;
  T sum = 0;

  /// Moves `top` up to `peak` if that is more than `slack` above it. Returns the factor by which
  /// everything weighed so far must shrink; it is exactly 1 if `top` stays.
  KILN_FN T raise(T peak, float slack = 0) {
    const T next = peak > top + slack ? peak : top;
    const T factor = exp2(top - next);
    top = next;
    sum *= factor;
    return factor;
  }

  /// Takes in the state of other keys of the same row.
  KILN_FN void absorb(const Softmax& other) {
    raise(other.top);
    sum += other.sum * exp2(other.top - top);
  }
};

/// The most that a lane's weights of one row and block may add up to: each then fits fp16.
inline constexpr float weight_limit = 0x1p15F;

/// Optimistic softmax. `top` need not be the maximum: it only has to keep the weights in range, and
/// after the first block it nearly always does. So a block is weighed against `top` as it stands,
/// which saves the search for its maximum, and only if a weight overflows is it weighed again.
///
/// `weigh()` must leave the scores as they are, and says whether this lane's weights overflowed.
/// `settle()` raises `top` to the block's maximum; a `careful` block starts with that.
template <class Settle, class Weigh>
KILN_FN void weigh_optimistically(bool careful, Settle settle, Weigh weigh) {
  KILN_NO_UNROLL
  for (;; careful = true) {
    if (careful) settle();
    const bool overflows = weigh();
    if (careful || !any_lane(overflows)) return;
  }
}

/// The state of one logit with no value. In base 2, the largest would overflow.
KILN_FN Softmax<> from_logit(float logit) { return {min(logit * log2_e, 0x1.fffffep127F), 1}; }

KILN_FN float to_lse(const Softmax<>& row) {
  return row.sum == 0 ? minus_infinity() : (row.top + log2(row.sum)) * ln_2;
}

/// The factor that takes values weighed against `top` into the normalised result of `row`.
KILN_FN float share_of(const Softmax<>& row, float top) {
  return row.sum == 0 ? 0 : exp2(top - row.top) * reciprocal(row.sum);
}

}  // namespace kiln::device
