// Conversions in integer arithmetic, for chips that lack the instruction. Ties round to even.
#pragma once

#include "common/types.h"

namespace kiln::device {

template <class To, class From>
KILN_FN To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  KILN_MEMCPY(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

namespace soft {

KILN_FN float power_of_two(int n) { return bit_cast<float>(u32(n + 127) << 23); }

/// The finite magnitude that `bits` stands for, in a format with this mantissa width and bias.
template <int Mantissa, int Bias>
KILN_FN float decode(u32 bits) {
  const float normal = bit_cast<float>((bits << (23 - Mantissa)) + (u32(127 - Bias) << 23));
  const float subnormal = float(int(bits)) * power_of_two(1 - Bias - Mantissa);
  return bits >> Mantissa != 0 ? normal : subnormal;
}

/// The inverse of `decode`, for a magnitude that is in range.
template <int Mantissa, int Bias>
KILN_FN u32 encode(u32 magnitude) {
  constexpr int dropped = 23 - Mantissa;
  // Adding a number whose last bit weighs one subnormal step lets the FPU do the rounding.
  const float magic = power_of_two(24 - Bias - Mantissa);
  const u32 subnormal = bit_cast<u32>(bit_cast<float>(magnitude) + magic) - bit_cast<u32>(magic);
  const u32 half = (1U << (dropped - 1)) - 1 + (magnitude >> dropped & 1);
  const u32 normal = (magnitude - (u32(127 - Bias) << 23) + half) >> dropped;
  return magnitude < u32(128 - Bias) << 23 ? subnormal : normal;
}

inline constexpr u32 sign_bit = 0x80000000, infinity_bits = 0x7f800000, nan_bits = 0x7fc00000;

KILN_FN float widen(bf16 x) { return bit_cast<float>(u32(x.bits) << 16); }

KILN_FN float widen(fp16 x) {
  const u32 bits = x.bits & 0x7fffU;
  const u32 magnitude =
      bits >= 0x7c00 ? infinity_bits | bits << 13 : bit_cast<u32>(decode<10, 15>(bits));
  return bit_cast<float>(magnitude | (u32(x.bits) << 16 & sign_bit));
}

KILN_FN float widen(fp8 x) {
  const u32 bits = x.bits & 0x7fU;
  const u32 magnitude = bits == 0x7f ? nan_bits : bit_cast<u32>(decode<3, 7>(bits));
  return bit_cast<float>(magnitude | (u32(x.bits) << 24 & sign_bit));
}

/// FP8 saturates at its largest finite value; the other formats overflow to infinity.
template <class T>
KILN_FN T narrow(float x) {
  const u32 bits = bit_cast<u32>(x), sign = bits & sign_bit, magnitude = bits & ~sign_bit;
  const bool nan = magnitude > infinity_bits;
  if constexpr (same<T, bf16>) {
    return {u16(nan ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
  } else if constexpr (same<T, fp16>) {
    return {u16(sign >> 16 | (nan ? 0x7e00 : min(encode<10, 15>(magnitude), 0x7c00U)))};
  } else if constexpr (same<T, fp8>) {
    return {u8(sign >> 24 | (nan ? 0x7f : min(encode<3, 7>(magnitude), 0x7eU)))};
  } else if constexpr (same<T, fp8_e5m2>) {
    return {u8(sign >> 24 | (nan ? 0x7f : min(encode<2, 15>(magnitude), 0x7bU)))};
  } else if constexpr (same<T, fp8_e4m3fnuz>) {
    const u32 code = min(encode<3, 8>(magnitude), 0x7fU);
    return {u8(nan ? 0x80 : code == 0 ? 0 : sign >> 24 | code)};
  } else {
    return x;
  }
}

}  // namespace soft
}  // namespace kiln::device
