// wgmma reads FP8 values only with their keys along the rows, and cannot transpose them itself.
#pragma once

#include "common/math.h"
#include "kernels/hopper/ptx.h"

namespace kiln::device::hopper {

/// Each of `warps` warps takes 16 dims in turn. Each 16 keys land in the order 0 1 8 9 2 3 10 11
/// ...: the order in which a thread holds its weights, so that those need no shuffle.
template <class From, class To>
KILN_FN void transpose(From& from, To& to, int warp, int warps) {
  // Runs of 32 keys that are in registers together. A loading warp has no room for four.
  constexpr int runs = To::dim == 128 ? 2 : To::dim / 32;
  static_assert(To::dim % 32 == 0 && From::dim % 16 == 0);
  // Transposing 16-bit pairs leaves a lane with two dims, to be parted into two matrices. The upper
  // half of each takes the other dim of the two, which spreads its rows over all the banks.
  const u32 lane = lane_index();
  const u32 pick = lane < 16 ? 0x6420 : 0x7531;
  const u32 row = lane % 8 * 2 + (lane / 8 + lane / 4) % 2;
  KILN_NO_UNROLL
  for (u32 dim = 16 * warp; dim < From::dim; dim += 16 * warps) {
    KILN_NO_UNROLL
    for (u32 key = 0; key < To::dim; key += 32 * runs) {
      u32 x[runs][4];
      KILN_UNROLL
      for (int i = 0; i < runs; ++i) {
        ldmatrix<true>(x[i], from.at(lane, dim), From::bytes_of_rows(key + 32 * i));
      }
      KILN_UNROLL
      for (int i = 0; i < runs; ++i) {
        const auto& [a, b, c, d] = x[i];
        void* unit = to.at(row, key + 32 * i + lane / 16 * 16);
        stmatrix(static_cast<u8*>(unit) + To::bytes_of_rows(dim),
                 {permute_bytes(a, b, pick), permute_bytes(a, b, pick ^ 0x1111),
                  permute_bytes(c, d, pick), permute_bytes(c, d, pick ^ 0x1111)});
      }
    }
  }
}

}  // namespace kiln::device::hopper
