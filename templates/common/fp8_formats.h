// Reading the FP8 formats other than e4m3fn, for which each vendor has its own way. A vendor that
// has an instruction for one of these overloads it.
#pragma once

#include "common/types.h"

namespace kiln::device {

template <class = void>
KILN_FN float widen(fp8_e5m2 x) {
  return widen(fp16{u16(x.bits << 8)});
}

/// Moved to their places in an fp16, the bits stand for 1/128 of the value, be it subnormal or not.
template <class = void>
KILN_FN float widen(fp8_e4m3fnuz x) {
  const u32 moved = (x.bits & 0x80U) << 8 | (x.bits & 0x7fU) << 7;
  return 128 * widen(fp16{u16(x.bits == 0x80 ? 0x7e00 : moved)});
}

/// The four values of a word, as two pairs of the 16-bit type `To`. Exact.
template <class To, class From>
KILN_FN void widen_word(u32 word, u32& low, u32& high) {
  if constexpr (same<From, fp8>) {
    widen_quad<To>(word, low, high);
  } else if constexpr (same<From, fp8_e5m2> && same<To, fp16>) {
    low = (word << 8 & 0xff00) | (word << 16 & 0xff000000);
    high = (word >> 8 & 0xff00) | (word & 0xff000000);
  } else {
    const auto value = [word](int i) { return widen(From{u8(word >> 8 * i)}); };
    low = narrow_pair<To>(value(0), value(1));
    high = narrow_pair<To>(value(2), value(3));
  }
}

}  // namespace kiln::device
