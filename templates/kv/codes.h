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
    return bit_cast<float>(permute_bytes(word ^ 0x80808080, 0x4b400000, 0x7650 + i)) - offset;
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

/// Multiplies 16 values by their scale, and rounds them to the 16-bit type `To`.
template <class T, class To, int Count>
KILN_FN void dequantise(Words (&wide)[2], const u32 (&words)[Count], float scale) {
  const auto pair = [&](int i) -> u32& { return wide[i / 4].at[i % 4]; };
  const auto scaled = [scale](float low, float high) {
    return narrow_pair<To>(low * scale, high * scale);
  };
  if constexpr (same<T, fp4>) {
    // There are only eight magnitudes. So those are scaled, and each byte of a result is looked up.
    const u32 table[]{scaled(0, 0.5F), scaled(1, 1.5F), scaled(2, 3), scaled(4, 6)};
    const auto look_up = [&](u32 byte_of_each, u32 codes) {
      return permute_bytes(permute_bytes(table[0], table[1], byte_of_each),
                           permute_bytes(table[2], table[3], byte_of_each), codes);
    };
    KILN_UNROLL
    for (int quad = 0; quad < 4; ++quad) {
      const u32 word = words[quad / 2], magnitudes = (word & 0x77777777) >> 16 * (quad % 2);
      const u32 signs = permute_bytes(word << 4, word, quad % 2 == 0 ? 0x5140 : 0x7362);
      const u32 low = look_up(0x6420, magnitudes);
      const u32 high = look_up(0x7531, magnitudes) ^ (signs & 0x80808080);
      pair(2 * quad) = permute_bytes(low, high, 0x5140);
      pair(2 * quad + 1) = permute_bytes(low, high, 0x7362);
    }
  } else if constexpr (same<T, fp8> || same<T, fp8_e5m2>) {
    KILN_UNROLL
    for (int quad = 0; quad < 4; ++quad)
      widen_word<fp16, T>(words[quad], pair(2 * quad), pair(2 * quad + 1));
    KILN_UNROLL
    for (int i = 0; i < 8; ++i) {
      pair(i) = scaled(widen(fp16{u16(pair(i))}), widen(fp16{u16(pair(i) >> 16)}));
    }
  } else {
    KILN_UNROLL
    for (int i = 0; i < 8; ++i) {
      pair(i) = scaled(Code<T>::decode(words[i / 2], i % 2 * 2),
                       Code<T>::decode(words[i / 2], i % 2 * 2 + 1));
    }
  }
}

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
