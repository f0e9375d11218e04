// The warp kernel's shared memory. The host includes this too, to choose a tiling that fits.
#pragma once

namespace kiln::device::warp {

/// An upper bound, which the kernel checks.
constexpr int shared_bytes(int rows, int warps, int lane_count, int head_dim, int v_head_dim,
                           bool scaled) {
  constexpr int work = 160;
  return work + (scaled ? 24 : 8) * warps * lane_count +
         4 * rows * (head_dim + warps * (lane_count + v_head_dim + 2)) + 8;
}

}  // namespace kiln::device::warp
