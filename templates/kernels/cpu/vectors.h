// What the CPU's matrix products are made of, for any width of vector.
#pragma once

#include "common/math.h"

namespace kiln::device::cpu {

KILN_FN Floats& vector_at(float* address) { return *reinterpret_cast<Floats*>(address); }
KILN_FN Floats vector_at(const float* address) { return *reinterpret_cast<const Floats*>(address); }

/// An array of structs that lies word by word, so that a loop over it loads vectors and gathers
/// none.
template <class T, int Size>
class Lanewise {
 public:
  KILN_FN void set(int i, const T& value) {
    for (int w = 0; w < count; ++w) words_[w][i] = reinterpret_cast<const u32*>(&value)[w];
  }

  KILN_FN T operator[](int i) const {
    u32 words[count];
    KILN_UNROLL
    for (int w = 0; w < count; ++w) words[w] = words_[w][i];
    return bit_cast<T>(words);
  }

 private:
  static constexpr int count = sizeof(T) / 4;

  u32 words_[count][Size];
};

/// Every other element of `a`, and then of `b`, from element `First`.
template <int First, int... I>
KILN_FN Floats alternate(Floats a, Floats b) {
  if constexpr (sizeof...(I) == vector_floats) {
    return __builtin_shufflevector(a, b, (2 * I + First)...);
  } else {
    return alternate<First, I..., sizeof...(I)>(a, b);
  }
}

/// Element `i` is element `i ^ Swap` of `a`, or of `b` if `i` has the bit `Bit`.
template <int Bit, int Swap, int... I>
KILN_FN Floats interleave(Floats a, Floats b) {
  if constexpr (sizeof...(I) == vector_floats) {
    return __builtin_shufflevector(a, b, ((I ^ Swap) + ((I & Bit) != 0 ? vector_floats : 0))...);
  } else {
    return interleave<Bit, Swap, I..., sizeof...(I)>(a, b);
  }
}

/// Element `i` of the result is the sum over `x[i]`, for `Count` = `vector_floats`. Most of its
/// shuffles stay within 128 bits, where they are cheapest.
template <int Count>
KILN_FN Floats totals(const Floats* x) {
  if constexpr (Count == 1) {
    return x[0];
  } else {
    constexpr int half = Count / 2;
    const Floats low = totals<half>(x), high = totals<half>(x + half);
    return interleave<half, 0>(low, high) + interleave<half, half>(low, high);
  }
}

/// Joins the elements that lie a multiple of `Period` apart. Each of them gets the result.
template <int Period, class Join>
KILN_FN Floats join_every(Floats x, Join join) {
  if constexpr (Period >= vector_floats) {
    return x;
  } else {
    return join_every<2 * Period>(join(x, interleave<0, Period>(x, x)), join);
  }
}

/// Transposes a square of `vector_floats` rows. Strides are in floats.
inline void transpose(float* to, int to_stride, const float* from, int from_stride) {
  constexpr int size = vector_floats;
  Floats x[size], y[size];
  KILN_UNROLL
  for (int i = 0; i < size; ++i) x[i] = vector_at(from + i * from_stride);
  KILN_UNROLL
  for (int round = 1; round < size; round *= 2) {
    KILN_UNROLL
    for (int i = 0; i < size / 2; ++i) {
      y[i] = alternate<0>(x[2 * i], x[2 * i + 1]);
      y[size / 2 + i] = alternate<1>(x[2 * i], x[2 * i + 1]);
    }
    KILN_MEMCPY(x, y, sizeof(x));
  }
  KILN_UNROLL
  for (int i = 0; i < size; ++i) vector_at(to + i * to_stride) = x[i];
}

/// Calls `visit<Size>(first)` for each `Step` of `Count` things, and then for those that are left.
template <int Count, int Step, class Visit>
KILN_FN void in_steps(Visit visit) {
  constexpr int rest = Count % Step;
  KILN_NO_UNROLL
  for (int first = 0; first < Count - rest; first += Step) visit.template operator()<Step>(first);
  if constexpr (rest != 0) visit.template operator()<rest>(Count - rest);
}

/// Sums `Scalars` x `Vectors` outer products in registers: element (i, j) is the sum over k of the
/// word `a(i, k)` times the vector `b(j, k)`. Calls `finish(i, j, sum)`, and `meanwhile()` for
/// every `Period` k.
template <class Word, int Scalars, int Vectors, int Period = 2, class Meanwhile = decltype([] {})>
KILN_FN void outer_products(int depth, auto a, auto b, auto finish, Meanwhile meanwhile = {}) {
  static_assert(Scalars * Vectors + Vectors < vector_registers);
  Floats sums[Scalars][Vectors] = {};
#pragma unroll Period
  for (i64 k = 0; k < depth; ++k) {
    if (k % Period == 0) meanwhile();
    Floats right[Vectors];
    KILN_UNROLL
    for (int j = 0; j < Vectors; ++j) right[j] = b(j, k);
    KILN_UNROLL
    for (int i = 0; i < Scalars; ++i) {
      KILN_UNROLL
      for (int j = 0; j < Vectors; ++j) {
        sums[i][j] = Word::multiply_add(a(i, k), right[j], sums[i][j]);
      }
    }
  }
  KILN_UNROLL
  for (int i = 0; i < Scalars; ++i) {
    KILN_UNROLL
    for (int j = 0; j < Vectors; ++j) finish(i, j, sums[i][j]);
  }
}

}  // namespace kiln::device::cpu
