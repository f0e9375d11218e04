// Joins a value from each thread of a block, in their order.
#pragma once

#include "common/lanes.h"

namespace kiln::device {

template <class T>
struct Scan {
  T before, all;  ///< Over the earlier threads, and over the block.
};

/// Run by the whole block. `T{}` joins to no effect. `scratch` is shared memory for a `T` of each
/// warp.
template <int Warps, class T>
KILN_FN Scan<T> scan_block(T own, void* scratch) {
  static_assert(Warps <= lanes);
  struct Words {
    u32 at[sizeof(T) / 4];
  };
  const auto of_lane = [](T x, int lane) {
    auto words = bit_cast<Words>(x);
    KILN_UNROLL
    for (u32& word : words.at) word = shuffle(word, max(lane, 0));
    return lane < 0 ? T{} : bit_cast<T>(words);
  };
  const auto through_lane = [&](T x, int count) {
    KILN_NO_UNROLL
    for (int step = 1; step < count; step *= 2) x = of_lane(x, lane_index() - step).join(x);
    return x;
  };
  T* of_warp = static_cast<T*>(scratch);
  const T in_warp = through_lane(own, lanes);
  if (lane_index() == lanes - 1) of_warp[warp_index()] = in_warp;
  sync_block();
  const T in_block = through_lane(of_warp[min(lane_index(), Warps - 1)], Warps);
  sync_block();
  return {of_lane(in_block, warp_index() - 1).join(of_lane(in_warp, lane_index() - 1)),
          of_lane(in_block, Warps - 1)};
}

}  // namespace kiln::device
