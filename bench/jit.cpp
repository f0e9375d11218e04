// What it costs the host to get a kernel, from each tier, and to launch it.
#include <benchmark/benchmark.h>
#include <unistd.h>

#include <filesystem>

#include "examples/cuda_graph.h"
#include "kiln/kiln.h"
#include "reference/trial.h"
#include "reference/workload.h"

namespace {

namespace fs = std::filesystem;

constexpr auto bf16 = kiln::DType::bf16;

kiln::Shape shape_of(std::int64_t head_dim) {
  return {.q_heads = 32, .kv_heads = 8, .head_dim = head_dim, .mask = kiln::Mask::causal};
}

fs::path scratch() {
  return fs::temp_directory_path() / ("kiln-bench-" + std::to_string(getpid()));
}

/// Times `get_kernel` in a new runtime, without the unloading afterwards.
void get_anew(benchmark::State& state, bool empty_cache) {
  const kiln::Shape shape = shape_of(state.range(0));
  kiln::Runtime({.cache_dir = scratch()}).get_kernel(shape, bf16);
  for ([[maybe_unused]] auto _ : state) {
    if (empty_cache) fs::remove_all(scratch());
    kiln::Runtime runtime({.cache_dir = scratch()});
    const auto start = std::chrono::steady_clock::now();
    const kiln::Kernel kernel = runtime.get_kernel(shape, bf16);
    state.SetIterationTime(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    state.counters["spilled"] = kernel.binaries().front().resources.spill_bytes;
  }
}

void memo_hit(benchmark::State& state) {
  kiln::Runtime runtime({.cache_dir = scratch()});
  const kiln::Shape shape = shape_of(128);
  const example::Handle stream =
      example::make_stream(runtime.get_kernel(shape, bf16).context()->device());
  for ([[maybe_unused]] auto _ : state) benchmark::DoNotOptimize(runtime.get_kernel(shape, bf16));
}

/// Waits for the device now and then, off the clock, so that a full queue never blocks the host.
template <class Launch>
void time_launches(benchmark::State& state, kiln::Context& context, kiln::Stream stream,
                   Launch launch) {
  constexpr int burst = 200;
  while (state.KeepRunningBatch(burst)) {
    for (int i = 0; i < burst; ++i) launch();
    state.PauseTiming();
    context.synchronize(stream);
    state.ResumeTiming();
  }
}

void kiln_launch(benchmark::State& state) {
  kiln::Runtime runtime({.cache_dir = scratch()});
  const kiln::Kernel kernel = runtime.get_kernel(shape_of(128), bf16);
  const example::Handle stream = example::make_stream(kernel.context()->device());
  // Too many queries for a decode, whose launch has less to prepare.
  const kiln::reference::Trial trial(
      kernel, kiln::reference::make_call({kernel.shape(), bf16, {{32, 32}}}));
  time_launches(state, *kernel.context(), stream.get(), [&] { trial.launch(stream.get()); });
}

void bare_launch(benchmark::State& state) {
  const auto context = kiln::default_runtime().target()->context(std::nullopt);
  const example::Handle stream = example::make_stream(context->device());
  if (!stream) return state.SkipWithError("there is no GPU");
  void *module = nullptr, *function = nullptr;
  example::cuda("cuModuleLoadData", &module,
                ".version 7.0\n.target sm_75\n.address_size 64\n.entry nothing() { ret; }");
  const example::Handle loaded = example::own(module, "cuModuleUnload");
  example::cuda("cuModuleGetFunction", &function, module, "nothing");
  const auto launch =
      example::driver_function<void*, int, int, int, int, int, int, int, void*, void**, void**>(
          "cuLaunchKernel");
  time_launches(state, *context, stream.get(),
                [&] { launch(function, 1, 1, 1, 32, 1, 1, 0, stream.get(), nullptr, nullptr); });
}

}  // namespace

int main(int argc, char** argv) {
  for (const bool compile : {true, false}) {
    benchmark::RegisterBenchmark(compile ? "compile" : "disk_hit", get_anew, compile)
        ->RangeMultiplier(2)
        ->Range(64, 256)
        ->Iterations(compile ? 2 : 50)
        ->UseManualTime()
        ->Unit(benchmark::kMillisecond);
  }
  benchmark::RegisterBenchmark("memo_hit", memo_hit);
  benchmark::RegisterBenchmark("kiln_launch", kiln_launch)->Iterations(20000);
  benchmark::RegisterBenchmark("bare_launch", bare_launch)->Iterations(20000);
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
  fs::remove_all(scratch());
}
