// Whether a lookup slows down as the cache grows. Given a directory, it leaves its caches there.
#include <benchmark/benchmark.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "base/digest.h"
#include "cache/local.h"
#include "tests/host/fake_target.h"

namespace {

namespace fs = std::filesystem;

constexpr int kernels = 500;

/// Has a target that compiles and loads in no time, so that the cache is all that is measured.
struct FakeRuntime : kiln::Runtime {
  explicit FakeRuntime(const fs::path& directory)
      : Runtime({.cache_dir = directory, .cache_size = 0, .memo_capacity = 0}) {
    add_target(std::make_shared<kiln::test::FakeTarget>());
  }

  void fetch(int head_dim) {
    get_kernel({.topology = kiln::Topology::varlen, .q_heads = 1, .head_dim = head_dim},
               kiln::DType::fp16, {"fake"});
  }
};

/// Spreads the kernels that are looked up evenly among entries of 4 kB.
void fill(const fs::path& directory, int entries) {
  FakeRuntime runtime(directory);
  const kiln::cache::Local local(runtime.options(), [](const std::string&) {});
  std::string binary(4000, 0);
  std::ranges::generate(binary, std::mt19937());
  for (int head_dim = 1; head_dim <= kernels; ++head_dim) {
    runtime.fetch(head_dim);
    local.visit(kiln::cache::Local::Intent::write, [&](kiln::cache::Store& store) {
      store.begin();
      for (int i = 1; i < entries / kernels; ++i) {
        const std::string shape = fmt::format("filler {} {}", head_dim, i);
        store.put(kiln::cache::pack({.kernel_key = kiln::digest({shape}),
                                     .toolchain = "fake 1.0",
                                     .target = "fake",
                                     .kernel = "tile_prefill",
                                     .shape = shape},
                                    {"", binary}));
      }
      store.commit();
    });
  }
}

void hit(benchmark::State& state, const fs::path& directory) {
  FakeRuntime runtime(directory);
  std::mt19937 random;
  for ([[maybe_unused]] auto _ : state) runtime.fetch(int(1 + random() % kernels));
  if (runtime.stats().compiles != 0) state.SkipWithError("a lookup missed");
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  const bool keep = argc > 1;
  const fs::path root =
      keep ? argv[1] : fs::temp_directory_path() / fmt::format("kiln-bench-{}", getpid());
  for (const int entries : {1000, 100'000}) {
    const fs::path directory = root / std::to_string(entries);
    if (!fs::exists(directory)) fill(directory, entries);
    benchmark::RegisterBenchmark(fmt::format("hit/{}", entries).c_str(), hit, directory)
        ->Iterations(1000)
        ->Repetitions(9)
        ->DisplayAggregatesOnly()
        ->Unit(benchmark::kMicrosecond);
  }
  benchmark::RunSpecifiedBenchmarks();
  if (!keep) fs::remove_all(root);
}
