// What the manual's C++ samples take for granted.
#pragma once

#include <kiln/kiln.h>

#include <algorithm>

#define main external_target_main
#include "examples/external_target.cpp"
#undef main

inline void* zeros() { return std::calloc(1024 * 4096, sizeof(float)); }

inline kiln::Tensor heads_of(void* data, std::int64_t heads) {
  return kiln::Tensor::contiguous(data, kiln::DType::bf16, {}, {1, 128, heads, 128});
}

void *const q_data = zeros(), *const k_data = zeros(), *const v_data = zeros();
void *const out_data = zeros(), *const rows = zeros();
const kiln::Tensor q = heads_of(q_data, 32), k = heads_of(k_data, 8), v = heads_of(v_data, 8);
const kiln::Tensor out = heads_of(out_data, 32);
const kiln::Stream stream = nullptr;
constexpr std::int64_t tokens = 16;

kiln::Runtime runtime;
constexpr kiln::Shape shape{.q_heads = 2, .head_dim = 16};
constexpr kiln::DType dtype = kiln::DType::fp32;

// ---- Enough of CUDA for a kernel whose threads share nothing

#define __global__

struct dim3 {
  std::uint32_t x, y, z;
} blockIdx, threadIdx;

/// Stands for `kernel<<<grid, threads>>>`.
template <class Kernel>
auto on_host(Kernel kernel, dim3 grid, std::uint32_t threads) {
  return [=](auto... arguments) {
    for (std::uint32_t block = 0; block < grid.x * grid.y * grid.z; ++block) {
      blockIdx = {block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
      for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) kernel(arguments...);
    }
  };
}

/// On more rows than a grid has.
inline void check_scale(void (*scale)(float*, std::int64_t)) {
  std::vector<float> values(65537 * 128, 1);
  scale(values.data(), 65537);
  if (std::ranges::count(values, 2) != std::ssize(values)) std::abort();
}
