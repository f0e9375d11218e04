// What the type of wgmma's operands means for the softmax's weights.
#pragma once

#include "common/softmax.h"
#include "kernels/hopper/ptx.h"

namespace kiln::device::hopper {

/// Of fp16 and bf16.
template <class T>
struct Precision {
  /// A row's greatest weight is about `2^boost`, and a lane's of one block may add up to `limit`.
  /// bf16 has range to spare below, and so leaves later logits more room above.
  static constexpr float boost = same<T, bf16> ? -32 : 0, limit = weight_limit<T>;
  /// A careful block rescales if a weight would pass 2 to this power.
  static constexpr float headroom = same<T, bf16> ? 0 : 6;
  /// The blocks of a tile that always look for their maximum.
  static constexpr int careful_blocks = 1;
  /// wgmma takes V only with its keys along the rows.
  static constexpr bool transposes_values = false;

  /// The logit that is to weigh `2^boost`, given the block's greatest and `so_far()` of the row.
  template <class Total>
  KILN_FN static float level(float peak, Total /*so_far*/) {
    return peak;
  }

  /// Word `i` of the left operand. Even words hold the thread's first row, and odd ones its second.
  KILN_FN static u32 pack(const float* weights, int i) {
    return narrow_pair<T>(weights[2 * i], weights[2 * i + 1]);
  }
};

/// FP8 spends most of its range on keeping small weights clear of zero, and has little headroom.
template <>
struct Precision<fp8> {
  static constexpr float boost = 7, limit = 448, headroom = 8.8F;
  static constexpr int careful_blocks = 2;  ///< The second is the first with a total to level by.
  static constexpr bool transposes_values = true;

  /// Random keys often pass the maximum so far by more than that headroom, and one warp's retry
  /// holds up all the others. So this levels with the row's total, which few keys pass. The cap
  /// keeps a long, flat row's weights from sinking to zero.
  template <class Total>
  KILN_FN static float level(float peak, Total so_far) {
    const Softmax<> total = so_far();
    return fmax(peak, min(total.row_max + log2(total.row_sum), peak + 4));
  }

  KILN_FN static u32 pack(const float* weights, int i) {
    const float* x = weights + i / 2 * 8 + i % 2 * 2;
    return narrow_quad(x[0], x[1], x[4], x[5]);
  }
};

}  // namespace kiln::device::hopper
