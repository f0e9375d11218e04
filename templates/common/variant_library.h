// What a variant's text can use. These names hide the vendors', so that a text means the same on
// every target.
#pragma once

#include "common/math.h"
#include "common/variant_hooks.h"

// A path with no return would otherwise be only a warning.
#if defined(__clang__)
#pragma clang diagnostic error "-Wreturn-type"
#else
#pragma nv_diag_error 117, 940
#endif

namespace kiln::device::variant {

/// An int that may be at the end of its range, as a window of 2^31 - 1 that means "no limit". Its
/// sums and products have 64 bits. A plain i64 would also widen division, which a GPU lacks.
class Int {
 public:
  KILN_FN explicit Int(int value) : value_(value) {}
  KILN_FN operator int() const { return value_; }

  // For a text that copies one with `auto`, and then changes it.
#define KILN_ASSIGN(op)           \
  template <class T>              \
  KILN_FN Int& operator op(T x) { \
    value_ op x;                  \
    return *this;                 \
  }
  // clang-format off
  KILN_ASSIGN(=) KILN_ASSIGN(+=) KILN_ASSIGN(-=) KILN_ASSIGN(*=) KILN_ASSIGN(/=) KILN_ASSIGN(%=)
  KILN_ASSIGN(&=) KILN_ASSIGN(|=) KILN_ASSIGN(^=) KILN_ASSIGN(<<=) KILN_ASSIGN(>>=)
#undef KILN_ASSIGN
  KILN_FN Int& operator++() { return *this += 1; }
  // clang-format on
  KILN_FN Int& operator--() { return *this -= 1; }
  KILN_FN int operator++(int) { return value_++; }
  KILN_FN int operator--(int) { return value_--; }

 private:
  int value_;
};

/// As wide as i64, but another type: so an index can tell that it came from ints.
using WideInt = long;

template <class A, class B>
concept Widens = (same<A, Int> && (same<B, int> || same<B, Int>)) || (same<A, int> && same<B, Int>);

template <class A, class B>
  requires Widens<A, B>
KILN_FN WideInt operator+(A a, B b) {
  return WideInt(a) + WideInt(b);
}

template <class A, class B>
  requires Widens<A, B>
KILN_FN WideInt operator-(A a, B b) {
  return WideInt(a) - WideInt(b);
}

template <class A, class B>
  requires Widens<A, B>
KILN_FN WideInt operator*(A a, B b) {
  return WideInt(a) * WideInt(b);
}

/// What the text of `first_key` or `last_key` gives: any number, as the nearest key on its inner
/// side. NaN shows no key, as a comparison with it would.
template <bool Last>
struct Bound {
  template <class T>
  KILN_FN Bound(T given) {
    using Number = decltype(+given);
    constexpr i64 far = 1LL << 40;
    if constexpr (same<Number, float> || same<Number, double>) {
      const Number x = given == given ? clamp<Number>(given, -far, far) : Last ? -far : far;
      key = i64(x);
      key += Last ? -(x < Number(key)) : x > Number(key);
    } else if constexpr (Number(-1) > 0) {
      key = i64(min<u64>(given, far));
    } else {
      key = given;
    }
  }

  i64 key;
};

/// The last `Rank` axes of a tensor. Each index is clamped to its axis, so no text can read outside
/// the tensor, not even for the padding of a tile; and an axis of extent 1 broadcasts.
template <class T, int Rank>
struct Tensor {
  const VariantTensor& layout;
  const u8* bytes;

  template <class Index>
  KILN_FN auto operator[](Index index) const {
    using Promoted = decltype(+index);
    // A clamp in 64 bits would cost a score with a table a quarter of its speed.
    using Integer = Choose<same<Promoted, int> || same<Promoted, WideInt>, int, i64>;
    static_assert(Promoted(0.5) != 0.5, "an index must be an integer");
    // In this order, the clamp is one instruction on Hopper.
    const auto i = u32(max<Integer>(min<Integer>(index, layout.last[Rank - 1]), 0));
    if constexpr (Rank > 1) {
      return Tensor<T, Rank - 1>{layout, bytes + i * layout.byte_strides[Rank - 2]};
    } else if constexpr (same<T, bool>) {
      return bytes[i] != 0;
    } else if constexpr (same<T, int> || same<T, u8>) {
      return Int(int(reinterpret_cast<const T*>(bytes)[i]));
    } else if constexpr (same<T, i64>) {
      return reinterpret_cast<const i64*>(bytes)[i];
    } else {
      return widen(reinterpret_cast<const T*>(bytes)[i]);
    }
  }
};

template <class T, int Rank>
KILN_FN Tensor<T, Rank> kiln_tensor(const VariantValues& values, int slot) {
  return {values.tensors[slot], static_cast<const u8*>(values.tensors[slot].data)};
}

template <class T>
KILN_FN auto kiln_scalar(const VariantValues& values, int slot) {
  if constexpr (same<T, float>) {
    return bit_cast<float>(u32(values.scalars[slot]));
  } else {
    return Choose<same<T, int>, Int, T>(T(values.scalars[slot]));
  }
}

inline constexpr float infinity = __builtin_bit_cast(float, soft::infinity_bits);

// These take any mix of types.

template <class A, class B>
KILN_FN auto min(A a, B b) {
  return b < a ? b : a;
}

template <class A, class B>
KILN_FN auto max(A a, B b) {
  return a < b ? b : a;
}

template <class T, class Low, class High>
KILN_FN auto clamp(T x, Low low, High high) {
  return min(max(x, low), high);
}

template <class T>
KILN_FN auto abs(T x) {
  return x < 0 ? -x : +x;
}

// These take the whole range of a float, which a vendor's need not.

using device::tanh;

KILN_FN float exp2(float x) { return x < 127.49F ? device::exp2(x) : x * infinity; }
KILN_FN float exp(float x) { return exp2(x * log2_e); }

KILN_FN float log2(float x) {
  constexpr float least_normal = 0x1p-126F;
  if (x >= least_normal) return x < infinity ? device::log2(x) : x;
  return x >= 0 ? -infinity : bit_cast<float>(soft::nan_bits);
}
KILN_FN float log(float x) { return log2(x) * ln_2; }

/// One step of Newton's method makes up for the error of the logarithm.
KILN_FN float sqrt(float x) {
  const float root = exp2(log2(x) / 2);
  return root > 0 && root < infinity ? root + (x - root * root) / (2 * root) : root;
}

KILN_FN float floor(float x) {
  if (!(abs(x) < 0x1p23F)) return x;
  const auto whole = float(int(x));
  return whole > x ? whole - 1 : whole;
}

}  // namespace kiln::device::variant
