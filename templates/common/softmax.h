// Online softmax, over keys that arrive a block at a time.
#pragma once

#include "common/math.h"

namespace kiln::device {

/// The running state of one row, or of a vector of rows. A key weighs `2^(logit - row_max)`.
template <class T = float>
struct Softmax {
  /// Finite, so that a hidden key, at -inf, weighs 0 and not NaN before any key has been seen.
  T row_max = -3e38F;
  T row_sum = 0;

  /// Moves `row_max` up to `peak` if that is more than `slack` above it. Returns the factor by
  /// which to rescale everything weighed so far; it is exactly 1 if `row_max` stays.
  KILN_FN T raise_max(T peak, float slack = 0) {
    const T next = peak > row_max + slack ? peak : row_max;
    const T rescale = exp2(row_max - next);
    row_max = next;
    row_sum *= rescale;
    return rescale;
  }

  /// Takes in the state of other keys of the same row.
  KILN_FN void absorb(const Softmax& other) {
    raise_max(other.row_max);
    row_sum += other.row_sum * exp2(other.row_max - row_max);
  }
};

/// The most that a lane's weights of one row and block may add up to, as operands of type `T`. bf16
/// has the range of the sums, and leaves half of it to the values.
template <class T>
inline constexpr float weight_limit = same<T, bf16> ? 0x1p60F : 0x1p15F;

/// `row_max` need not be the true maximum: it only has to keep the weights in range, and after the
/// first block it nearly always does. So a block is weighed against `row_max` as it stands, which
/// saves the search for its own and the rescale, and only if a weight overflows is it weighed
/// again.
///
/// A retry costs several times what optimism saves. So each one makes `Caution` more of the walk's
/// first slots careful: whatever the logits, there is then at most one for each so many slots.
template <int Caution>
class OptimisticSoftmax {
 public:
  /// The blocks that start up to `last_careful` slots into the walk are careful in any case.
  KILN_FN explicit OptimisticSoftmax(u32 last_careful = 0) : last_careful_(last_careful) {}

  /// `exponentiate()` must leave the scores as they are, and says whether this lane's weights
  /// overflowed. `rescale()` raises `row_max` to the block's; a `careful` block starts with that.
  /// `done` counts the slots of earlier blocks. Run by whole warps.
  template <class Rescale, class Exponentiate>
  KILN_FN void step(u32 done, bool careful, Rescale rescale, Exponentiate exponentiate) {
    const bool hopes = !careful && done > last_careful_;
    KILN_NO_UNROLL
    for (careful = !hopes;; careful = true) {
      if (careful) {
        last_careful_ += hopes ? Caution : 0;  // After the vote, it would delay every block.
        rescale();
      }
      const bool overflows = exponentiate();
      if (careful || !any_lane(overflows)) return;
    }
  }

 private:
  u32 last_careful_;
};

/// The `Caution` of a kernel that is bound by its arithmetic, in blocks.
inline constexpr int careful_blocks_per_retry = 24;

/// The state of one logit with no value. In base 2, the largest would overflow.
KILN_FN Softmax<> from_logit(float logit) { return {min(logit * log2_e, 0x1.fffffep127F), 1}; }

KILN_FN float to_lse(const Softmax<>& row) {
  return row.row_sum == 0 ? minus_infinity() : (row.row_max + log2(row.row_sum)) * ln_2;
}

/// The factor that takes values weighed against `row_max` into the normalised result of `total`.
KILN_FN float share_of(const Softmax<>& total, float row_max) {
  return total.row_sum == 0 ? 0 : exp2(row_max - total.row_max) * reciprocal(total.row_sum);
}

}  // namespace kiln::device
