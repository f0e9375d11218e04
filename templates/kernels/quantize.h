// Takes rows to FP8 in one pass, after a Hadamard transform if that is asked for.
#pragma once

#include "common/math.h"
#include "kernels/quantize_params.h"

namespace kiln::device {

/// x: a run of the tensor's packs, in row-major order. A transform's packs follow one another, and
/// so lie in adjacent lanes of one warp; or on the CPU, in one thread.
template <class Config>
class Quantize {
  static constexpr int width = QuantizeParams::pack_width, packs = Config::packs;
  static_assert(packs * lanes * width % QuantizeParams::longest_transform == 0);

 public:
  using Arguments = QuantizeParams;

  KILN_FN static void run(const QuantizeParams& p, GridIndex block, void* /*shared*/) {
    const i64 first = (block.x * Config::threads + thread_index()) * packs;
    float x[packs][width];
    fp8* to[packs];
    KILN_NO_UNROLL
    for (int i = 0; i < packs; ++i) to[i] = load(x[i], p, min(first + i, p.packs - 1));
    if (p.transformed_packs > 0) transform(x, p.transformed_packs);
    KILN_NO_UNROLL
    for (int i = 0; i < packs && first + i < p.packs; ++i) store_floats(to[i], x[i]);
  }

 private:
  /// Reads and scales a pack, and says where it goes.
  KILN_FN static fp8* load(float (&x)[width], const QuantizeParams& p, i64 pack) {
    const auto [rows_before, in_row] = p.by_row_packs.divide(pack);
    const auto [tokens_before, head] = p.by_heads.divide(rows_before);
    const auto [outer, token] = p.by_tokens.divide(tokens_before);
    load_floats(x, p.x.at<const typename Config::T>(outer, token, head) + in_row * width);
    const float scale = p.scale.at(int(outer), int(p.by_group.quotient(head)));
    KILN_UNROLL
    for (float& value : x) value = value * p.gain / scale;  // As an append rounds it.
    return p.out.at<fp8>(outer, token, head) + in_row * width;
  }

  KILN_FN static void butterfly(float& low, float& high) {
    const float sum = low + high;
    high = low - high;
    low = sum;
  }

  /// The fast Walsh-Hadamard transform of each `count` packs. Run by whole warps.
  KILN_FN static void transform(float (&x)[packs][width], int count) {
    KILN_NO_UNROLL
    for (auto& pack : x) {
      KILN_UNROLL
      for (int bit = 1; bit < width; bit *= 2) {
        KILN_UNROLL
        for (int c = 0; c < width; ++c) {
          if ((c & bit) == 0) butterfly(pack[c], pack[c | bit]);
        }
      }
    }
    KILN_NO_UNROLL
    for (int bit = 1; bit < count; bit *= 2) {
      if constexpr (packs == 1) {
        const float sign = (lane_index() & bit) == 0 ? 1 : -1;
        KILN_UNROLL
        for (float& value : x[0]) value = shuffle_xor(value, bit) + sign * value;
      } else {
        KILN_NO_UNROLL
        for (int i = bit; i < packs; i = (i + 1) | bit) {
          for (int c = 0; c < width; ++c) butterfly(x[i ^ bit][c], x[i][c]);
        }
      }
    }
  }
};

}  // namespace kiln::device
