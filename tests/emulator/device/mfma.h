// CDNA's V_MFMA_F32_16X16X16.
#pragma once

#include "emulator/amd_product.h"

namespace kiln::device {

/// The general layout of an MFMA instruction on `B` blocks, in the names of the CDNA 3 ISA guide,
/// section 7.1.4. `H` is 4 for all but f64.
template <int M, int N, int K, int B>
struct MfmaLayout {
  static constexpr int K_L = K / (64 / (M * B));
  static constexpr int H = 4, B_I = ceil_div(64, N* M / H), M_I = 64 / B_I / N, G = M / (H * M_I);

  static Place a(int i, int k, int block = 0) { return {i + M * (block + B * (k / K_L)), k % K_L}; }
  static Place b(int k, int j, int block = 0) { return {j + N * (block + B * (k / K_L)), k % K_L}; }
  static Place d(int i, int j, int block = 0) {
    return {j + N * (i / H % M_I + M_I * (block % B_I)),
            i % H + H * (i / (H * M_I) + G * (block / B_I))};
  }
};

template <class T>
KILN_FN Vector<float, 4> mfma_16x16x16(Vector<u32, 2> a, Vector<u32, 2> b, Vector<float, 4> c) {
  return warp_product<T, MfmaLayout<16, 16, 16, 1>>(a, b, c);
}

}  // namespace kiln::device
