// Scalar types and integer helpers. Templates include no system header, so these stand in.
#pragma once

#define KILN_UNROLL _Pragma("unroll")
#define KILN_NO_UNROLL _Pragma("unroll 1")
/// For a loop over the `count` elements of a pack, of which the CPU makes vectors.
#define KILN_SIMD(count) KILN_UNROLL

namespace kiln::device {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

// Storage formats. A vendor's `widen` and `narrow` convert them from and to float.
using fp32 = float;
struct fp16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
/// e4m3fn: no infinity, largest value 448.
struct fp8 {
  u8 bits;
};
/// The high byte of an fp16.
struct fp8_e5m2 {
  u8 bits;
};
/// Half of the e4m3fn of the same bits, up to 240. Its one NaN stands where -0 would.
struct fp8_e4m3fnuz {
  u8 bits;
};
using int8 = signed char;
/// Two e2m1 values, the first in the low half: no infinity or NaN, largest value 6.
struct fp4 {
  u8 bits;
};
/// The exponent of an fp32, alone.
struct ue8m0 {
  u8 bits;
};

template <class A, class B>
inline constexpr bool same = false;
template <class A>
inline constexpr bool same<A, A> = true;

template <class T>
inline constexpr bool is_fp8 = same<T, fp8> || same<T, fp8_e5m2> || same<T, fp8_e4m3fnuz>;

template <bool Condition, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool Condition, class A, class B>
using Choose = typename Choice<Condition, A, B>::Type;

/// N values that move in one memory access.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};

/// The widest access.
using Words = Pack<u32, 4>;

template <class T>
constexpr T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
constexpr T max(T a, T b) {
  return a < b ? b : a;
}

template <class T>
constexpr T clamp(T x, T low, T high) {
  return min(max(x, low), high);
}

/// For `a >= 0` and `b > 0`. Does not overflow.
template <class T>
constexpr T ceil_div(T a, T b) {
  return a > 0 ? (a - 1) / b + 1 : 0;
}

template <class T>
constexpr T round_up(T a, T b) {
  return ceil_div(a, b) * b;
}

}  // namespace kiln::device
