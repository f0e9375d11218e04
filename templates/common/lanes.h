// Sums and maxima over the lanes of a warp, built on the vendor's shuffles.
#pragma once

#include "common/types.h"

namespace kiln::device {

KILN_FN int lane_index() { return int(u32(thread_index()) % lanes); }
KILN_FN int warp_index() { return int(u32(thread_index()) / lanes); }

// A vendor that has an instruction for one of these two overloads it.

template <class = void>
KILN_FN float reciprocal(float x) {
  return 1 / x;
}

/// From the lane so many before. The first lanes get any value.
template <class = void>
KILN_FN u32 shuffle_up(u32 x, int distance) {
  return shuffle(x, max(lane_index() - distance, 0));
}

/// For pointers and 64-bit integers.
template <class T>
KILN_FN T shuffle_wide(T x, int lane) {
  const auto bits = bit_cast<u64>(x);
  return bit_cast<T>(u64(shuffle(u32(bits >> 32), lane)) << 32 | shuffle(u32(bits), lane));
}

/// The sum over this lane and those before it.
template <class T>
KILN_FN T sum_through(T x) {
  KILN_UNROLL
  for (int step = 1; step < lanes; step *= 2) {
    const T before = bit_cast<T>(shuffle_up(bit_cast<u32>(x), step));
    if (lane_index() >= step) x += before;
  }
  return x;
}

/// The maximum over the lanes whose indices differ only in the bits of `Bits`.
template <int Bits = lanes - 1>
KILN_FN float max_across(float x) {
  KILN_UNROLL
  for (int bit = 1; bit < lanes; bit *= 2) {
    if ((Bits & bit) != 0) x = fmax(x, shuffle_xor(x, bit));
  }
  return x;
}

/// As `max_across`. Every lane gets the same bits.
template <int Bits = lanes - 1>
KILN_FN float sum_across(float x) {
  KILN_UNROLL
  for (int bit = 1; bit < lanes; bit *= 2) {
    if ((Bits & bit) != 0) x += shuffle_xor(x, bit);
  }
  return x;
}

/// The sum over all lanes, of an integer.
template <class T>
KILN_FN T total_across(T x) {
  return T(shuffle(sum_through(x), lanes - 1));
}

}  // namespace kiln::device
