// Stands in for kernels/hopper/wgmma.h, which has the contracts.
#pragma once

#include "emulator/vendor.h"

namespace kiln::device::hopper {

struct Descriptor {
  u32 low, high;

  Descriptor operator+(u32 step) const { return {low + step, high}; }
  u64 bits() const { return u64(high) << 32 | low; }
};

KILN_FN void mma_fence() { emulator::wgmma_fence(); }
KILN_FN void mma_commit() { emulator::wgmma_commit_group(); }

/// The compiler has seen the sums escape, and so reloads them after any call.
template <int N>
KILN_FN void pin(float (& /*sums*/)[N]) {}

template <int N>
KILN_FN void leave_undefined(float (&sums)[N]) {
  __builtin_memset(sums, 0xff, sizeof(sums));
}

template <int Pending, int N>
KILN_FN void mma_wait(float (& /*sums*/)[N]) {
  emulator::wgmma_wait_group(Pending);
}

template <class T>
inline constexpr auto wgmma_type = same<T, fp8>    ? emulator::Wgmma::e4m3
                                   : same<T, bf16> ? emulator::Wgmma::bf16
                                                   : emulator::Wgmma::f16;

template <class T, bool Add, int Sums>
KILN_FN void mma(float (&sums)[Sums], Descriptor a, Descriptor b) {
  emulator::wgmma_mma_async(
      {wgmma_type<T>, 2 * Sums, sums, nullptr, a.bits(), b.bits(), Add, false});
}

template <class T, int Sums>
KILN_FN void mma(float (&sums)[Sums], const u32* a, Descriptor b) {
  emulator::wgmma_mma_async({wgmma_type<T>, 2 * Sums, sums, a, 0, b.bits(), true, !same<T, fp8>});
}

}  // namespace kiln::device::hopper
