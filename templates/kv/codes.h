// The elements and scales of quantised rows, to and from float.
#pragma once

#include "common/math.h"

namespace kiln::device {

/// How values of type `T` fill 32-bit words. This one is for FP8.
template <class T>
struct Code {
  static constexpr int bits = 8;
  static constexpr float largest = same<T, fp8> ? 448 : same<T, fp8_e5m2> ? 57344 : 240;

  KILN_FN static float decode(u32 word, int i) { return widen(T{u8(word >> 8 * i)}); }
  /// To the nearest, ties to even. It saturates.
  KILN_FN static u32 encode(float x) { return narrow<T>(x).bits; }
};

/// Between integers and floats it goes by the low bits of a large float, since a GPU's conversions
/// have an eighth of the rate of its additions.
template <>
struct Code<int8> {
  static constexpr int bits = 8;
  static constexpr float largest = 127, offset = 0x1.8p23F + 128;

  KILN_FN static float decode(u32 word, int i) {
    return bit_cast<float>(((word ^ 0x80808080) >> 8 * i & 0xff) | 0x4b400000) - offset;
  }
  KILN_FN static u32 encode(float x) {
    return (bit_cast<u32>(clamp(x, -128.0F, largest) + offset) ^ 0x80) & 0xff;
  }
};

template <>
struct Code<fp4> {
  static constexpr int bits = 4;
  static constexpr float largest = 6;

  /// Moved to their places in an fp16, the bits stand for 2^-14 of the value, be it subnormal or
  /// not.
  KILN_FN static float decode(u32 word, int i) {
    const u32 nibble = word >> 4 * i;
    return 0x1p14F * widen(fp16{u16((nibble & 7) << 9 | (nibble & 8) << 12)});
  }
  /// Counts the midpoints that it has passed.
  KILN_FN static u32 encode(float x) {
    const float m = abs(x);
    return (bit_cast<u32>(x) >> 28 & 8) + (m > 0.25F) + (m >= 0.75F) + (m > 1.25F) + (m >= 1.75F) +
           (m > 2.5F) + (m >= 3.5F) + (m > 5.0F);
  }
};

/// Its least value, 2^-127, reads as 0, and its NaN as infinity.
KILN_FN float widen(ue8m0 x) { return bit_cast<float>(u32(x.bits) << 23); }

/// The scale to store for a group whose greatest magnitude asks for `wanted`. A power of two rounds
/// up, so that nothing saturates.
template <class S>
KILN_FN S scale_for(float wanted) {
  if constexpr (same<S, ue8m0>) {
    return {u8(clamp<u32>((bit_cast<u32>(wanted) + 0x7fffff) >> 23, 1, 254))};
  } else {
    return narrow<S>(wanted);
  }
}

}  // namespace kiln::device
