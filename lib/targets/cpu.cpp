#include "lib/targets/cpu.h"

#include <fmt/ranges.h>
#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "base/file.h"
#include "base/shared_library.h"
#include "lib/compile/worker_compiler.h"

namespace kiln {
namespace {

/// A few levels and not the exact model, so that a fleet's machines share their binaries.
struct Isa {
  std::string_view name;
  bool present;
  std::vector<std::string> options;
};

/// Best first.
std::vector<Isa> instruction_sets() {
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  const bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  const bool bf16 = avx512 && __builtin_cpu_supports("avx512bf16");
  return {{"avx512bf16", bf16, {"-march=x86-64-v4", "-mprefer-vector-width=512", "-mavx512bf16"}},
          {"avx512", avx512, {"-march=x86-64-v4", "-mprefer-vector-width=512"}},
          {"avx2", avx2, {"-march=x86-64-v3"}},
          {"generic", true, {"-march=x86-64"}}};
#elif defined(__aarch64__)
  return {{"generic", true, {"--target=aarch64-linux-gnu", "-march=armv8-a"}}};
#else
  return {{"generic", true, {}}};
#endif
}

Isa choose_isa(const std::string& wanted) {
  std::vector<std::string_view> names;
  for (const Isa& isa : instruction_sets()) {
    if (wanted.empty() ? isa.present : isa.name == wanted) return isa;
    names.push_back(isa.name);
  }
  reject("KILN_CPU_ISA is '{}'; use one of {}", wanted, fmt::join(names, ", "));
}

std::shared_ptr<void> allocate_aligned(std::size_t bytes) {
  void* memory = nullptr;
  if (posix_memalign(&memory, 256, std::max<std::size_t>(bytes, 1)) != 0) return nullptr;
  return {memory, std::free};
}

/// The calling thread's stand-in for shared memory. It only grows, so a launch seldom allocates.
void* scratch(std::size_t bytes) {
  thread_local std::shared_ptr<void> memory;
  thread_local std::size_t size = 0;
  if (!memory || size < bytes) {
    memory = allocate_aligned(bytes);
    size = bytes;
  }
  return memory.get();
}

/// The loader knows libraries by name, and a descriptor's number is soon used again. So each load
/// spells its path in a new way, with a count written in "/" and "./".
std::string unique_path(const File& file) {
  static std::atomic<std::uint64_t> loads = 0;
  std::string path = file.path();
  for (auto n = ++loads; n != 0; n /= 2) path.insert(1, n % 2 == 0 ? "/" : "./");
  return path;
}

class CpuModule final : public Module {
 public:
  CpuModule(const std::string& entry, const Binary& binary)
      : library_(unique_path(File::in_memory(entry.c_str(), binary.code)), ErrorCode::driver),
        entry_(library_.find<Entry>(entry.c_str())) {}

  void launch(const LaunchGeometry& geometry, const void* arguments,
              Stream /*stream*/) const override {
    const Dim3& grid = geometry.grid;
    const std::int64_t blocks = grid[0] * grid[1] * grid[2];
    std::atomic<bool> starved = false;
    // Blocks differ in length, so threads take them as they go: in runs, where there are very many.
    const std::int64_t run = blocks / 4096 + 1;
#pragma omp parallel for schedule(dynamic, run) if (blocks > 1)
    for (std::int64_t i = 0; i < blocks; ++i) {
      if (void* memory = scratch(geometry.shared_bytes)) {
        entry_(arguments, i % grid[0], i / grid[0] % grid[1], i / grid[0] / grid[1], memory);
      } else {
        starved = true;
      }
    }
    if (starved) fail(ErrorCode::driver, "out of memory for a thread's scratch space");
  }

 private:
  using Entry = void(const void* arguments, unsigned x, unsigned y, unsigned z, void* shared);

  SharedLibrary library_;
  Entry* entry_;
};

class CpuContext final : public Context {
 public:
  explicit CpuContext(std::string_view isa) : isa_(isa) {
    // OpenMP's threads do not survive a fork, and a child would wait for them forever. Ending them
    // first lets both sides start new ones.
    [[maybe_unused]] static const int once =
        pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
  }

  Device device() const override { return {}; }
  std::string model() const override { return fmt::format("{}, {} threads", isa_, threads_); }
  int processors() const override { return threads_; }

  std::shared_ptr<Module> load(const std::string& entry, const Binary& binary) override {
    return std::make_shared<CpuModule>(entry, binary);
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    auto memory = allocate_aligned(bytes);
    if (!memory) fail(ErrorCode::driver, "cannot allocate {} bytes on the CPU", bytes);
    return memory;
  }

  void copy(void* to, const void* from, std::size_t bytes, Stream /*stream*/) override {
    if (bytes != 0) std::memcpy(to, from, bytes);
  }

  void synchronize(Stream /*stream*/) override {}

 private:
  std::string_view isa_;
  int threads_ = omp_get_max_threads();
};

class CpuTarget final : public Target {
 public:
  explicit CpuTarget(const RuntimeOptions& options)
      : isa_(choose_isa(options.cpu_isa)),
        compiler_({"clang", [chosen = options.clang] { return locate_clang(chosen); },
                   compiler_options(), options.worker, options.compile_timeout}),
        context_(std::make_shared<CpuContext>(isa_.name)) {}

  const TargetInfo& info() const override { return info_; }
  Compiler& compiler() override { return compiler_; }

  std::shared_ptr<Context> context(std::optional<int> /*index*/) override {
    if (!isa_.present) {
      fail(ErrorCode::unavailable, "KILN_CPU_ISA is {}, which this CPU lacks", isa_.name);
    }
    return context_;
  }

 private:
  std::vector<std::string> compiler_options() const {
    std::vector<std::string> options{"-std=c++20",         "-O3",
                                     "-ffp-contract=fast", "-fno-strict-aliasing",
                                     "-fno-exceptions",    "-fno-rtti"};
    options.insert(options.end(), isa_.options.begin(), isa_.options.end());
    return options;
  }

  TargetInfo info_{.name = "cpu", .shared_memory = 16 << 20, .prelude = {"vendor/host/vendor.h"}};
  Isa isa_;
  WorkerCompiler compiler_;
  std::shared_ptr<Context> context_;
};

}  // namespace

std::shared_ptr<Target> make_cpu_target(const RuntimeOptions& options) {
  return std::make_shared<CpuTarget>(options);
}

}  // namespace kiln
