// The CPU's peak rates, as JSON: FLOP/s for fp32 and for bf16 queries, and bytes read in a second.
// The loops are custom kernels, so they have the threads and the instructions of Kiln's own.
#include <fmt/format.h>
#include <kiln/kiln.h>

#include <algorithm>
#include <chrono>
#include <vector>

namespace {

struct Loop {
  kiln::GridMap grid{};
  void* memory = nullptr;
  double* work = nullptr;  ///< Each block says how many FLOPs or bytes it did.
};

constexpr const char* loops = R"(
struct Loop {
  kiln::GridMap grid;
  void* memory;
  double* work;
};

namespace kiln::device {

/// Outer products of vectors in the L1 cache. The sums stay in registers, and are enough to hide
/// the instruction's latency. No two share a product, which the compiler would make only once.
template <class Config>
struct MultiplyAdd {
  using Arguments = Loop;
  using Word = WordFor<typename Config::T>;
  // SSE has no FMA, and needs a register for the product.
  static constexpr int rows = vector_registers / 4 - (vector_floats == 4);
  static constexpr int columns = 3, steps = 1 << 16;

  KILN_FN static void run(const Loop& loop, GridIndex block, void* shared) {
    Floats sums[rows * columns]{};
#pragma nounroll
    for (int step = 0; step < steps; ++step) {
      const Floats* x = static_cast<const Floats*>(loop.memory) + step % 64;
#pragma unroll
      for (int i = 0; i < rows * columns; ++i) {
        sums[i] = Word::multiply_add(x[i % columns], x[columns + i / columns], sums[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < rows * columns; ++i) static_cast<Floats*>(shared)[i] = sums[i];
    loop.work[block.x] = 2.0 * Word::depth * vector_floats * rows * columns * steps;
  }
};

/// Reads a block's bytes as several streams at once, and prefetches `ahead` vectors if not 0.
template <class Config>
struct Read {
  using Arguments = Loop;
  using Bits = Vector<u32, vector_floats>;
  static constexpr int count = Config::block_bytes / sizeof(Bits), length = count / Config::streams;

  KILN_FN static void run(const Loop& loop, GridIndex block, void* shared) {
    const Bits* first = static_cast<const Bits*>(loop.memory) + block.x * count;
    Bits all{};
    for (const Bits* at = first; at != first + length; ++at) {
#pragma unroll
      for (int offset = 0; offset < count; offset += length) {
        if (Config::ahead != 0) __builtin_prefetch(at + offset + Config::ahead);
        all ^= at[offset];
      }
    }
    *static_cast<Bits*>(shared) = all;
    loop.work[block.x] = Config::block_bytes;
  }
};

/// Memory that was never written is all one page. The threads share the work, and so its nodes.
template <class Config>
struct Fill {
  using Arguments = Loop;

  KILN_FN static void run(const Loop& loop, GridIndex block, void*) {
    constexpr int count = Config::block_bytes / sizeof(float);
    for (int i = 0; i < count; ++i) static_cast<float*>(loop.memory)[block.x * count + i] = 0.25f;
  }
};

}  // namespace kiln::device
)";

constexpr std::int64_t block_bytes = 4 << 20;

kiln::CustomKernel compile(const char* name, kiln::DType type = kiln::DType::fp32,
                           std::int64_t streams = 1, std::int64_t ahead = 0) {
  return kiln::get_custom_kernel(
      {.name = name,
       .source = loops,
       .argument_bytes = sizeof(Loop),
       .types = {{"T", type}},
       .constants = {{"block_bytes", block_bytes}, {"streams", streams}, {"ahead", ahead}},
       .shared_bytes = 4096},
      {.target = "cpu"});
}

struct Peak {
  kiln::CustomKernel kernel;
  std::int64_t blocks;
  double best =
      0;  ///< The work in a second of its fastest launch, since noise only ever slows one.

  void sample(const kiln::Buffer& memory) {
    std::vector<double> work(blocks);
    const auto start = std::chrono::steady_clock::now();
    kernel.launch(Loop{.memory = memory.data(), .work = work.data()}, {.extent = {blocks, 1, 1}});
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, work[0] * double(blocks) / time.count());
  }
};

}  // namespace

int main() try {
  const kiln::CustomKernel fill = compile("Fill");
  const std::int64_t threads = fill.context()->processors();
  // At least 1 GiB, and far more than the threads' caches hold.
  const std::int64_t blocks = std::max<std::int64_t>(256, 16 * threads);
  const kiln::Buffer memory(fill.context(), blocks * block_bytes);
  fill.launch(Loop{.memory = memory.data()}, {.extent = {blocks, 1, 1}});

  Peak fp32{compile("MultiplyAdd"), 32 * threads};
  Peak bf16{compile("MultiplyAdd", kiln::DType::bf16), 32 * threads};
  std::vector<Peak> reads;  // Which way of reading is the fastest depends on the CPU.
  for (const int streams : {1, 2, 4, 8}) {
    for (const int ahead : {0, 32}) {
      reads.push_back({compile("Read", kiln::DType::fp32, streams, ahead), blocks});
    }
  }
  // In turn, so that no slow spell of a shared machine covers all the launches of one.
  for (int round = 0; round < 7; ++round) {
    for (Peak& read : reads) {
      for (Peak* peak : {&read, &fp32, &bf16}) peak->sample(memory);
    }
  }
  fmt::print(R"({{"model": "{}", "fp32": {:.4g}, "bf16": {:.4g}, "read": {:.4g}}})"
             "\n",
             fill.context()->model(), fp32.best, bf16.best,
             std::ranges::max(reads, {}, &Peak::best).best);
} catch (const kiln::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
