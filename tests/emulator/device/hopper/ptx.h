// Stands in for kernels/hopper/ptx.h, which has the contracts.
#pragma once

#include "emulator/vendor.h"
#include "kernels/hopper/arguments.h"

namespace kiln::device::hopper {

using emulator::shared_address;

class Barrier {
 public:
  void init(int arrivals) { emulator::mbarrier_init(this, arrivals); }
  void arrive() { emulator::mbarrier_arrive(this); }
  void arrive_expecting(u32 bytes) { emulator::mbarrier_arrive(this, bytes); }
  void arrive_after_copies() { emulator::cp_async_mbarrier_arrive_noinc(this); }

  void wait(u32 parity, const char* caller = __builtin_FUNCTION()) {
    emulator::mbarrier_wait(this, parity, caller);
  }
  bool test(u32 parity, const char* caller = __builtin_FUNCTION()) {
    return emulator::mbarrier_test_wait(this, parity, caller);
  }

 private:
  u64 state_;
};

KILN_FN void named_sync(int id, int threads) { emulator::bar_sync(id, threads); }
KILN_FN void named_arrive(int id, int threads) { emulator::bar_arrive(id, threads); }
KILN_FN void fence_async() { emulator::fence_proxy_async(); }

template <int Registers>
KILN_FN void give_up_registers() {
  emulator::setmaxnreg_dec(Registers);
}

template <int Registers>
KILN_FN void claim_registers() {
  emulator::setmaxnreg_inc(Registers);
}

KILN_FN void prefetch_map(const TensorMap& /*map*/) {}

template <class... Int>
KILN_FN void copy_box(void* to, const TensorMap& map, Barrier& landed, Int... at) {
  const int coordinates[]{int(at)...};
  emulator::cp_async_bulk_tensor(to, &map, &landed, coordinates, sizeof...(at));
}

/// Each eight lanes give the rows of a matrix, and each four hold one of them, a word to a lane.
[[gnu::noinline]] inline void stmatrix(void* row, const u32 (&x)[4]) {
  struct Registers {
    u32* row;
    const u32* x;
  } own{static_cast<u32*>(row), x};
  emulator::require_aligned(row, 16);
  const Warp warp(own);
  if (!warp.leads()) return;
  KILN_UNROLL
  for (int giver = 0; giver < 32; ++giver) {
    for (int i = 0; i < 4; ++i) warp[giver].row[i] = warp[giver % 8 * 4 + i].x[giver / 8];
  }
}

KILN_FN u32 narrow_quad(float a, float b, float c, float d) {
  return narrow_pair<fp8>(a, b) | narrow_pair<fp8>(c, d) << 16;
}

/// On a GPU, a value that is not the same across the warp is silently replaced.
KILN_FN int uniform(int x) {
  emulator::require(int(shuffle(u32(x), 0)) == x, "a uniform value differs across the warp");
  return x;
}

template <class T>
KILN_FN void compute_now(T*& /*pointer*/) {}

using Chunk = Pack<u32, 4>;

// CUDA's own.

inline constexpr u32 all_lanes = ~0U;

KILN_FN u32 atomicAdd(u32* to, u32 x) { return __atomic_fetch_add(to, x, __ATOMIC_RELAXED); }
KILN_FN int __ffs(int x) { return __builtin_ffs(x); }

KILN_FN u32 __ballot_sync(u32 /*all_lanes*/, bool x) {
  const emulator::Offer* votes = emulator::exchange(x);
  u32 mask = 0;
  for (int lane = 0; lane < lanes; ++lane) mask |= u32(votes[lane]) << lane;
  return mask;
}

}  // namespace kiln::device::hopper
