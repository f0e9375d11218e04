// What a variant's text can use. These names hide the vendors', so that a text means the same on
// every target.
#pragma once

#include "common/math.h"
#include "common/variant.h"

// A path with no return would otherwise be only a warning.
#if defined(__clang__)
#pragma clang diagnostic error "-Wreturn-type"
#else
#pragma nv_diag_error 117, 940
#endif

namespace kiln::device::variant {

/// The last `Rank` axes of a tensor. Each index is clamped to its axis, so no text can read outside
/// the tensor, not even for the padding of a tile; and an axis of extent 1 broadcasts.
template <class T, int Rank>
struct Tensor {
  const VariantTensor& layout;
  const u8* bytes;

  template <class Index>
  KILN_FN auto operator[](Index index) const {
    using Integer = Choose<(sizeof(Index) <= 4 && !same<Index, u32>), int, i64>;
    static_assert(Index(0.5) != 0.5, "an index must be an integer");
    // In this order, the clamp is one instruction on Hopper.
    const auto i = u32(max<Integer>(min<Integer>(index, layout.last[Rank - 1]), 0));
    if constexpr (Rank > 1) {
      return Tensor<T, Rank - 1>{layout, bytes + i * layout.byte_strides[Rank - 2]};
    } else if constexpr (same<T, bool>) {
      return bytes[i] != 0;
    } else if constexpr (same<T, int> || same<T, i64>) {
      return reinterpret_cast<const T*>(bytes)[i];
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
KILN_FN T kiln_scalar(const VariantValues& values, int slot) {
  if constexpr (same<T, float>) {
    return bit_cast<float>(u32(values.scalars[slot]));
  } else {
    return T(values.scalars[slot]);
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
KILN_FN T abs(T x) {
  return x < 0 ? -x : x;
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
