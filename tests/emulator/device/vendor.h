// The emulator as a vendor: a GPU's primitives, for code that Clang compiles for the host.
#pragma once

#include "common/previous_kernel.h"
#include "emulator/calls.h"
#include "kiln/grid_index.h"
#include "vendor/host/scalar.h"

// Tests spend more time compiling than running, and these would only make more code.
#undef KILN_FN
#undef KILN_UNROLL
#define KILN_FN inline
#define KILN_UNROLL _Pragma("clang loop unroll(disable) vectorize(disable)")

#define KILN_ENTRY(Name, Kernel, Config)                                                       \
  extern "C" const kiln::emulator::KernelAttributes Name##_attributes{                         \
      Config::threads, lanes, Config::blocks_per_processor, Config::shared_bytes,              \
      sizeof(Kernel::Arguments)};                                                              \
  extern "C" void Name(const Kernel::Arguments* arguments, unsigned x, unsigned y, unsigned z, \
                       void* shared) {                                                         \
    const auto block = kiln::unfold(arguments->grid, x, y, z);                                 \
    auto body = [&] { kiln::device::enter<Kernel>(*arguments, block, shared); };               \
    if (!block.valid) return;                                                                  \
    kiln::emulator::run_block(                                                                 \
        Name##_attributes, shared, (x + y + z) % 2 != 0,                                       \
        [](void* closure) { (*static_cast<decltype(body)*>(closure))(); }, &body);             \
  }

namespace kiln::device {

using emulator::commit_copies;
using emulator::sync_block;
using emulator::thread_index;

/// Kernels run one after another, but each does what it would while the one before still ran.
struct LateKernel : EndedKernel {
  static constexpr bool may_be_running = true;
};

template <class Kernel>
void enter(const typename Kernel::Arguments& arguments, GridIndex block, void* shared) {
  if constexpr (requires { Kernel::run(arguments, block, shared, LateKernel{}); }) {
    Kernel::run(arguments, block, shared, LateKernel{});
  } else {
    Kernel::run(arguments, block, shared);
  }
}

/// The optimistic softmax relies on an overflow, which the host's form does not give.
KILN_FN float exp2(float x) { return x >= 127.5F ? __builtin_huge_valf() : exp2<float>(x); }

KILN_FN void sync_warp() { emulator::exchange(0); }
KILN_FN u32 shuffle(u32 x, int lane) { return emulator::exchange(x)[lane]; }

/// Every lane's registers, for a warp-wide instruction. The lane that leads does the work of all,
/// while the others still wait.
template <class Registers>
class Warp {
 public:
  explicit Warp(Registers& own) : own_(own), all_(emulator::exchange(bit_cast<u64>(&own))) {}

  bool leads() const { return &(*this)[0] == &own_; }
  Registers& operator[](int lane) const { return *bit_cast<Registers*>(all_[lane]); }

 private:
  Registers& own_;
  const emulator::Offer* all_;
};

KILN_FN float shuffle_xor(float x, int bits) {
  return bit_cast<float>(shuffle(bit_cast<u32>(x), (thread_index() % lanes) ^ bits));
}

template <class T>
KILN_FN u32 narrow_pair(float low, float high) {
  return narrow<T>(low).bits | u32(narrow<T>(high).bits) << 8 * sizeof(T);
}

template <class T>
KILN_FN void widen_quad(u32 word, u32& low, u32& high) {
  const auto x = bit_cast<Pack<fp8, 4>>(word);
  low = narrow_pair<T>(widen(x.at[0]), widen(x.at[1]));
  high = narrow_pair<T>(widen(x.at[2]), widen(x.at[3]));
}

template <int Bytes>
KILN_FN void copy_async(void* to, const void* from, bool reads) {
  emulator::copy_async(to, reads ? from : nullptr, Bytes);
}

KILN_FN void copy_first_async(void* to, const void* from, u32 bytes) {
  emulator::require_aligned(to, 16);
  emulator::require_aligned(from, 16);
  for (u32 i = 0; i < 16; i += 4) {
    copy_async<4>(static_cast<u8*>(to) + i, static_cast<const u8*>(from) + i, i < bytes);
  }
}

template <int Pending>
KILN_FN void await_copies() {
  emulator::await_copies(Pending);
}

}  // namespace kiln::device
