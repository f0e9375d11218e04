// Floating-point helpers, built on the vendor's primitives.
#pragma once

#include "common/fp8_formats.h"
#include "common/lanes.h"

namespace kiln::device {

inline constexpr float log2_e = 1.4426950408889634F;
inline constexpr float ln_2 = 0.6931471805599453F;

KILN_FN float minus_infinity() { return bit_cast<float>(0xff800000U); }

KILN_FN float abs(float x) { return bit_cast<float>(bit_cast<u32>(x) & 0x7fffffffU); }

/// Good to a few ulps, with no branch. Near 0, where the exponential form cancels, it is Lambert's
/// continued fraction.
KILN_FN float tanh(float x) {
  const float s = x * x;
  const float small =
      x * (135135 + s * (17325 + s * (378 + s))) / (135135 + s * (62370 + s * (3150 + s * 28)));
  const float decay = exp2(-2 * log2_e * abs(x));
  const float large = (1 - decay) / (1 + decay);
  return s < 1 ? small : x < 0 ? -large : large;
}

// A vendor that has an instruction for one of these four overloads it.

template <class = void>
KILN_FN float fast_tanh(float x) {
  return tanh(x);
}

template <class = void>
KILN_FN bool any_lane(bool x) {
  return max_across(x ? 1 : 0) != 0;
}

/// Byte `i` of the result is the one of these eight that hex digit `i` of `order` names. Its four
/// lowest digits must be under 8.
template <class = void>
KILN_FN u32 permute_bytes(u32 low, u32 high, u32 order) {
  u32 word = 0;
  KILN_UNROLL
  for (int i = 0; i < 4; ++i) {
    word |= u32(u8((u64(high) << 32 | low) >> 8 * (order >> 4 * i & 7))) << 8 * i;
  }
  return word;
}

/// Starts the 64 bytes around an address on their way to the L2 cache.
template <class = void>
KILN_FN void prefetch_line(const void* /*address*/) {}

/// At any alignment, so they may end in one more line.
template <int Bytes>
KILN_FN void prefetch_bytes(const void* first) {
  KILN_UNROLL
  for (int i = 0; i < Bytes + 63; i += 64) {
    prefetch_line(static_cast<const u8*>(first) + min(i, Bytes - 1));
  }
}

/// Reads N values in one access. `from` must be aligned for a pack of N.
template <int N, class T>
KILN_FN void load_floats(float (&to)[N], const T* from) {
  const auto pack = *reinterpret_cast<const Pack<T, N>*>(from);
  KILN_SIMD(N)
  for (int i = 0; i < N; ++i) to[i] = widen(pack.at[i]);
}

template <int N, class T>
KILN_FN void store_floats(T* to, const float (&from)[N]) {
  Pack<T, N> pack;
  KILN_SIMD(N)
  for (int i = 0; i < N; ++i) pack.at[i] = narrow<T>(from[i]);
  *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

}  // namespace kiln::device
