// Hopper's mbarriers, TMA loads and other single instructions. The emulator replaces this header
// and wgmma.h, so the rest of the kernel has no assembly.
#pragma once

#include "kernels/hopper/arguments.h"

namespace kiln::device::hopper {

/// An mbarrier. A phase ends when all arrivals, and all expected bytes, have come.
class Barrier {
 public:
  KILN_FN void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
  }

  KILN_FN void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  KILN_FN void arrive_expecting(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  /// Arrives once this thread's `copy_async` calls have landed.
  KILN_FN void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address())
                 : "memory");
  }

  KILN_FN void wait(u32 parity) {
    asm volatile(
        "{.reg .pred done; RETRY: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        " @!done bra RETRY;}" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

  /// Whether `wait` would return at once.
  KILN_FN bool test(u32 parity) {
    u32 done;
    asm volatile(
        "{.reg .pred done; mbarrier.test_wait.parity.shared::cta.b64 done, [%1], %2;"
        " selp.u32 %0, 1, 0, done;}"
        : "=r"(done)
        : "r"(address()), "r"(parity)
        : "memory");
    return done != 0;
  }

  KILN_FN u32 address() const { return shared_address(&state_); }

 private:
  u64 state_;
};

KILN_FN void named_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

KILN_FN void named_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/// Orders ordinary writes to shared memory before reads by the tensor cores or TMA.
KILN_FN void fence_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

template <int Registers>
KILN_FN void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
KILN_FN void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

KILN_FN void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Copies the map's box at these coordinates, innermost first. What lies outside the tensor is not
/// read, and arrives as zeros.
KILN_FN void copy_box(void* to, const TensorMap& map, Barrier& landed, int a, int b, int c, int d) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(shared_address(to)),
      "l"(&map), "r"(landed.address()), "r"(a), "r"(b), "r"(c), "r"(d)
      : "memory");
}

KILN_FN void copy_box(void* to, const TensorMap& map, Barrier& landed, int a, int b, int c, int d,
                      int e) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(shared_address(to)),
      "l"(&map), "r"(landed.address()), "r"(a), "r"(b), "r"(c), "r"(d), "r"(e)
      : "memory");
}

/// Stores four 8 x 8 matrices of 16-bit values. Lane `l` gives row `l % 8` of matrix `l / 8`.
KILN_FN void stmatrix(void* row, const u32 (&x)[4]) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
      "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3])
      : "memory");
}

/// Four fp8 values in a word, `a` first.
KILN_FN u32 narrow_quad(float a, float b, float c, float d) {
  u32 word;
  asm("{.reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;"
      " cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high};}"
      : "=r"(word)
      : "f"(a), "f"(b), "f"(c), "f"(d));
  return word;
}

/// Stops the compiler from putting off the arithmetic behind `pointer` until its use.
template <class T>
KILN_FN void compute_now(T*& pointer) {
  asm volatile("" : "+l"(pointer));
}

/// 16 bytes that move in one instruction.
using Chunk = uint4;

/// Tells the compiler that a value is the same across the warp, so it can use a uniform register.
KILN_FN int uniform(int x) { return int(shuffle(u32(x), 0)); }

}  // namespace kiln::device::hopper
