// Division by a launch argument. The host includes this too.
#pragma once

#include "common/types.h"

namespace kiln::device {

/// A multiplication and a shift (Granlund and Montgomery), exact for every 32-bit dividend. A GPU
/// has no divider, and its stand-in takes over a hundred cycles on the way to a decode's first
/// load.
class Divisor {
 public:
  Divisor() = default;

  /// `value` is from 1 to 2^31.
  constexpr explicit Divisor(u32 value) : value_(value) {
    while (1ULL << shift_ < value) ++shift_;
    multiplier_ = u32((((1ULL << shift_) - value) << 32) / value + 1);
  }

  constexpr u32 quotient(u32 n) const { return u32(((u64(n) * multiplier_ >> 32) + n) >> shift_); }
  constexpr u32 remainder(u32 n) const { return n - quotient(n) * value_; }

  struct Wide {
    i64 quotient;
    u32 remainder;
  };
  /// For any `n >= 0`; as fast where it fits 32 bits.
  constexpr Wide divide(i64 n) const {
    const i64 times = n >> 32 == 0 ? quotient(u32(n)) : n / value_;
    return {times, u32(n - times * value_)};
  }

 private:
  u32 value_ = 1, multiplier_ = 1, shift_ = 0;
};

}  // namespace kiln::device
