// Asynchronous warpgroup matrix products: 64 rows, N columns, and 32 bytes of depth.
#pragma once

#include "common/types.h"

namespace kiln::device::hopper {

/// Says where an operand lies in shared memory. Its address is in the low word, and never carries.
struct Descriptor {
  u32 low, high;

  KILN_FN Descriptor operator+(u32 step) const { return {low + step, high}; }
  KILN_FN u64 bits() const {
    u64 x;
    asm("mov.b64 %0, {%1, %2};" : "=l"(x) : "r"(low), "r"(high));
    return x;
  }
};

KILN_FN void mma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KILN_FN void mma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Stops the compiler from moving uses of `sums` across this point, since it cannot see that the
/// tensor cores write them later than the instruction that names them.
template <int N>
KILN_FN void pin(float (&sums)[N]) {
  KILN_UNROLL
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

/// For sums that the next product overwrites, which the compiler would otherwise clear first.
template <int N>
KILN_FN void leave_undefined(float (&sums)[N]) {
  KILN_UNROLL
  for (float& sum : sums) asm volatile("" : "=f"(sum));
}

/// Waits until at most `Pending` groups are in flight, which must leave `sums` complete.
template <int Pending, int N>
KILN_FN void mma_wait(float (&sums)[N]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  pin(sums);
}

// Inline assembly cannot take an array, so the preprocessor spells out the N / 2 sums of each
// width. A row of KILN_EVERY_WIDTH is N, then the numbers of the operands that follow the sums.
// clang-format off
#define KILN_D16(f, g) g(0) f(1) f(2) f(3) f(4) f(5) f(6) f(7)
#define KILN_D32(f, g) KILN_D16(f, g) f(8) f(9) f(10) f(11) f(12) f(13) f(14) f(15)
#define KILN_D48(f, g) KILN_D32(f, g) f(16) f(17) f(18) f(19) f(20) f(21) f(22) f(23)
#define KILN_D64(f, g) KILN_D48(f, g) f(24) f(25) f(26) f(27) f(28) f(29) f(30) f(31)
#define KILN_D80(f, g) KILN_D64(f, g) f(32) f(33) f(34) f(35) f(36) f(37) f(38) f(39)
#define KILN_D96(f, g) KILN_D80(f, g) f(40) f(41) f(42) f(43) f(44) f(45) f(46) f(47)
#define KILN_D112(f, g) KILN_D96(f, g) f(48) f(49) f(50) f(51) f(52) f(53) f(54) f(55)
#define KILN_D128(f, g) KILN_D112(f, g) f(56) f(57) f(58) f(59) f(60) f(61) f(62) f(63)
#define KILN_D144(f, g) KILN_D128(f, g) f(64) f(65) f(66) f(67) f(68) f(69) f(70) f(71)
#define KILN_D160(f, g) KILN_D144(f, g) f(72) f(73) f(74) f(75) f(76) f(77) f(78) f(79)
#define KILN_D176(f, g) KILN_D160(f, g) f(80) f(81) f(82) f(83) f(84) f(85) f(86) f(87)
#define KILN_D192(f, g) KILN_D176(f, g) f(88) f(89) f(90) f(91) f(92) f(93) f(94) f(95)
#define KILN_D208(f, g) KILN_D192(f, g) f(96) f(97) f(98) f(99) f(100) f(101) f(102) f(103)
#define KILN_D224(f, g) KILN_D208(f, g) f(104) f(105) f(106) f(107) f(108) f(109) f(110) f(111)
#define KILN_D240(f, g) KILN_D224(f, g) f(112) f(113) f(114) f(115) f(116) f(117) f(118) f(119)
#define KILN_D256(f, g) KILN_D240(f, g) f(120) f(121) f(122) f(123) f(124) f(125) f(126) f(127)

#define KILN_EVERY_WIDTH(X)                                                 \
  X(16, 8, 9, 10, 11, 12, 13) X(32, 16, 17, 18, 19, 20, 21)                 \
  X(48, 24, 25, 26, 27, 28, 29) X(64, 32, 33, 34, 35, 36, 37)               \
  X(80, 40, 41, 42, 43, 44, 45) X(96, 48, 49, 50, 51, 52, 53)               \
  X(112, 56, 57, 58, 59, 60, 61) X(128, 64, 65, 66, 67, 68, 69)             \
  X(144, 72, 73, 74, 75, 76, 77) X(160, 80, 81, 82, 83, 84, 85)             \
  X(176, 88, 89, 90, 91, 92, 93) X(192, 96, 97, 98, 99, 100, 101)           \
  X(208, 104, 105, 106, 107, 108, 109) X(224, 112, 113, 114, 115, 116, 117) \
  X(240, 120, 121, 122, 123, 124, 125) X(256, 128, 129, 130, 131, 132, 133)

#define KILN_FIRST_NAME(i) "%" #i
#define KILN_NEXT_NAME(i) ", %" #i
#define KILN_FIRST_SUM(i) "+f"(sums[i])
#define KILN_NEXT_SUM(i) , "+f"(sums[i])

#define KILN_WGMMA_AS(N, types, operands, ...)                                     \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #N types                        \
               " {" KILN_D##N(KILN_NEXT_NAME, KILN_FIRST_NAME) "}, " operands ";"  \
               : KILN_D##N(KILN_NEXT_SUM, KILN_FIRST_SUM) : __VA_ARGS__)

#define KILN_WGMMA(N, operands, transposes, ...)                                   \
  if constexpr (Sums == (N) / 2) {                                                 \
    if constexpr (same<T, fp8>)                                                    \
      KILN_WGMMA_AS(N, "k32.f32.e4m3.e4m3", operands, __VA_ARGS__);                \
    else if constexpr (same<T, bf16>)                                              \
      KILN_WGMMA_AS(N, "k16.f32.bf16.bf16", operands transposes, __VA_ARGS__);     \
    else                                                                           \
      KILN_WGMMA_AS(N, "k16.f32.f16.f16", operands transposes, __VA_ARGS__);       \
  }

#define KILN_FROM_SHARED(N, i, j, k, ...)                                          \
  KILN_WGMMA(N, "%" #i ", %" #j ", %" #k ", 1, 1", ", 0, 0", "l"(a.bits()), "l"(b.bits()), "n"(int(Add)))

#define KILN_FROM_REGISTERS(N, i, j, k, l, m, n)                                   \
  KILN_WGMMA(N, "{%" #i ", %" #j ", %" #k ", %" #l "}, %" #m ", %" #n ", 1, 1", ", 1", \
             "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits()), "n"(1))
// clang-format on

/// sums = a * transpose(b), added to `sums` if `Add`.
template <class T, bool Add, int Sums>
KILN_FN void mma(float (&sums)[Sums], Descriptor a, Descriptor b) {
  static_assert(Sums % 8 == 0 && Sums <= 128);
  KILN_EVERY_WIDTH(KILN_FROM_SHARED)
}

/// sums += a * b, with `a` in four registers. The hardware cannot transpose FP8, so an FP8 `b` must
/// lie transposed already. `a` must be made anew for each product: ptxas 13.0 gives the registers
/// of one that is kept across a loop to another.
template <class T, int Sums>
KILN_FN void mma(float (&sums)[Sums], const u32* a, Descriptor b) {
  static_assert(Sums % 8 == 0 && Sums <= 128);
  KILN_EVERY_WIDTH(KILN_FROM_REGISTERS)
}

}  // namespace kiln::device::hopper
