// The memo, futures, targets and options.
#include <unistd.h>

#include <latch>
#include <thread>

#include "tests/host/support.h"

namespace kiln::test {
namespace {

using Memo = HostTest;
using Runtimes = HostTest;
using Async = HostTest;

Shape with_head_dim(int head_dim) { return {.q_heads = 4, .kv_heads = 2, .head_dim = head_dim}; }

void in_threads(int count, const std::function<void(int)>& body) {
  std::latch start(count);
  std::vector<std::jthread> threads(count);
  for (int i = 0; i < count; ++i) {
    threads[i] = std::jthread([&, i] {
      start.arrive_and_wait();
      body(i);
    });
  }
}

/// Holds a rig's first compile until it is opened.
struct Gate {
  explicit Gate(Rig& rig) {
    rig.compiler.while_compiling = [this](const Source&) {
      if (entered.try_wait()) return;
      entered.count_down();
      opened.wait();
    };
  }
  std::latch entered{1}, opened{1};
};

TEST_F(Memo, ManyThreadsOnOneKeyCompileAndLoadOnce) {
  Rig rig(cache_dir);
  in_threads(16, [&](int) { rig.get().launch(dense_arguments()); });
  EXPECT_EQ(rig.compiler.compiles, 1);
  EXPECT_EQ(rig.device.launches, 16);
  EXPECT_EQ(rig.runtime.stats().memory_hits, 15);
  EXPECT_EQ(rig.runtime.stats().disk_hits, 0);
}

TEST_F(Memo, ACompileHoldsUpNeitherHitsNorOtherKeys) {
  Rig rig(cache_dir);
  rig.get();
  Gate gate(rig);
  const std::jthread slow([&] { rig.get(with_head_dim(128)); });
  gate.entered.wait();
  rig.get();
  rig.get(with_head_dim(32));
  EXPECT_EQ(rig.runtime.stats().compiles, 2);
  gate.opened.count_down();
}

TEST_F(Memo, ServesAChildThatWasForkedAmidHits) {
  Rig rig(cache_dir);
  rig.get();
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) rig.get();
  });
  const auto child = [&] {
    alarm(10);  // Ends it, if it has inherited a held lock.
    return int(rig.get().shape().head_dim);
  };
  EXPECT_EQ(in_processes(40, child), std::vector(40, 64));
}

TEST_F(Memo, DropsTheLeastRecentlyUsed) {
  Rig rig(cache_dir, {.memo_capacity = 2});
  for (const int dim : {16, 32, 16, 48, 16}) rig.get(with_head_dim(dim));
  EXPECT_EQ(rig.device.modules, 2);
  EXPECT_EQ(rig.runtime.stats().memory_hits, 2);
  rig.get(with_head_dim(32));
  EXPECT_EQ(rig.runtime.stats().disk_hits, 1);
}

TEST_F(Memo, StaysBoundedAndRightUnderContention) {
  for (const int capacity : {0, 2}) {
    Rig rig(root / std::to_string(capacity), {.memo_capacity = std::size_t(capacity)});
    in_threads(8, [&](int thread) {
      for (int i = 0; i < 20; ++i) {
        const int dim = 16 * (1 + (thread + i) % 5);
        EXPECT_EQ(rig.get(with_head_dim(dim)).shape().head_dim, dim);
      }
    });
    EXPECT_EQ(rig.device.modules, capacity);
    EXPECT_EQ(rig.compiler.compiles, 5);
    EXPECT_EQ(rig.warnings, Words{});
  }
}

TEST_F(Memo, EachContextHasItsOwnKernel) {
  Rig rig(cache_dir);
  for (const int index : {0, 1, 0, 1}) {
    rig.on_fake.device = {DeviceKind::cuda, index};
    EXPECT_EQ(rig.get().context(), rig.target->devices[index]);
    EXPECT_EQ(rig.target->devices[index]->modules, 1);
  }
  EXPECT_EQ(rig.compiler.compiles, 1);
  EXPECT_EQ(rig.runtime.stats().memory_hits, 2);
}

TEST_F(Memo, KeysOnTheNormalShapeTheTypeAndTheForcedKernel) {
  Rig rig(cache_dir);
  rig.get();
  rig.get(normalize(dense, DType::fp16));
  EXPECT_EQ(rig.get(dense, DType::bf16).dtype(), DType::bf16);
  rig.on_fake.prefill = "warp";
  EXPECT_EQ(rig.get().binaries()[0].kernel, "warp_prefill");
  EXPECT_EQ(rig.runtime.stats().memory_hits, 1);
}

TEST_F(Memo, AKernelOutlivesEvictionAndItsRuntime) {
  auto rig = std::make_unique<Rig>(cache_dir, RuntimeOptions{.memo_capacity = 1});
  const FakeContext& device = rig->device;
  const Kernel kernel = rig->get();
  rig->get(with_head_dim(32));
  kernel.launch(dense_arguments());
  rig.reset();
  kernel.launch(dense_arguments());
  EXPECT_EQ(kernel.target().name, "fake");
  EXPECT_EQ(device.launches, 2);
  EXPECT_EQ(device.modules, 1);
}

TEST_F(Memo, AHitAllocatesNothing) {
  Rig rig(cache_dir);
  rig.on_fake.decode = "block";
  const std::function<void()> get = [&] {
    rig.get(paged);
    rig.runtime.get_merge_kernel(DType::fp16, rig.on_fake);
  };
  EXPECT_GT(allocations_in(get), 0);
  EXPECT_EQ(allocations_in(get), 0);
}

TEST_F(Memo, AFailedCompileIsNotKept) {
  Rig rig(cache_dir);
  rig.compiler.while_compiling = [](const Source&) { throw Error(ErrorCode::compile, "no"); };
  in_threads(4, [&](int) { EXPECT_TRUE(fails(ErrorCode::compile, {"no"}, [&] { rig.get(); })); });
  EXPECT_EQ(Cache(cache_dir).stats().entries, 0);
  rig.compiler.while_compiling = nullptr;
  EXPECT_TRUE(rig.get().binaries()[0].compiled);
}

std::future<Kernel> get_async(Rig& rig, const Shape& shape = dense) {
  return rig.runtime.get_kernel_async(shape, DType::fp16, rig.options_for(shape));
}

bool is_ready(const std::future<Kernel>& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

TEST_F(Async, NeverWaitsAndSharesItsWork) {
  Rig rig(cache_dir);
  Gate gate(rig);
  get_async(rig);  // Dropped at once.
  gate.entered.wait();
  std::future<Kernel> second = get_async(rig);
  const std::jthread blocking([&] { rig.get().launch(dense_arguments()); });
  EXPECT_FALSE(is_ready(second));
  gate.opened.count_down();
  second.get().launch(dense_arguments());
  EXPECT_TRUE(is_ready(get_async(rig)));
  EXPECT_EQ(rig.compiler.compiles, 1);
  EXPECT_EQ(rig.device.modules, 1);
}

TEST_F(Async, TakesTheDeviceOfTheCallingThread) {
  static thread_local int current = 0;
  struct ByThread final : Target {
    const TargetInfo& info() const override { return fake.facts; }
    Compiler& compiler() override { return fake.tool; }
    std::shared_ptr<Context> context(std::optional<int>) override { return fake.devices[current]; }
    FakeTarget fake;
  };
  const auto target = std::make_shared<ByThread>();
  Runtime runtime;
  runtime.add_target(target);
  current = 1;
  std::future<Kernel> future = runtime.get_kernel_async(dense, DType::fp16, {.target = "fake"});
  current = 0;
  EXPECT_EQ(future.get().context(), target->fake.devices[1]);
}

TEST_F(Async, ErrorsComeThroughTheFuture) {
  Rig rig(cache_dir);
  rig.compiler.while_compiling = [](const Source&) { throw Error(ErrorCode::compile, "no"); };
  const auto refused = get_async(rig).share(), invalid = get_async(rig, with_head_dim(0)).share();
  EXPECT_TRUE(fails(ErrorCode::compile, {"no"}, [&] { refused.get(); }));
  EXPECT_TRUE(rejects({"head_dim"}, [&] { invalid.get(); }));
}

TEST_F(Async, FuturesOutliveTheirRuntime) {
  auto rig = std::make_unique<Rig>(cache_dir);
  std::vector<std::future<Kernel>> futures;
  for (int dim = 8; dim <= 64; dim += 8) futures.push_back(get_async(*rig, with_head_dim(dim)));
  rig.reset();
  for (std::size_t i = 0; i < futures.size(); ++i) {
    EXPECT_EQ(futures[i].get().shape().head_dim, 8 * (i + 1));
  }
}

TEST_F(Async, AForkedChildDoesNotWaitForItsParentsThread) {
  Rig rig(cache_dir, {.compile_timeout = std::chrono::milliseconds(50)});
  Gate gate(rig);
  const std::future<Kernel> held = get_async(rig);
  gate.entered.wait();
  const auto child = [&] { return int(get_async(rig).get().shape().head_dim); };
  EXPECT_EQ(in_processes(1, child), std::vector{64});
  gate.opened.count_down();
  held.wait();
}

TEST_F(Runtimes, TheBinariesOfAKernelCompileSideBySide) {
  Rig rig(cache_dir);
  std::latch together(5);
  rig.compiler.while_compiling = [&](const Source&) { together.arrive_and_wait(); };
  EXPECT_EQ(rig.get(paged).binaries().size(), 5);
}

TEST_F(Runtimes, PrewarmFillsTheCacheAndLoadsNothing) {
  Rig rig(cache_dir);
  rig.device.refused = "fake";
  EXPECT_EQ(rig.runtime.prewarm(paged, DType::fp16, rig.on_fake).size(), 5);
  EXPECT_EQ(Cache(cache_dir).stats().entries, 5);
}

TEST_F(Runtimes, AKernelForAMissingDeviceSaysWhyItCannotLaunch) {
  Rig rig(cache_dir);
  rig.on_fake.device = {DeviceKind::cuda, 7};
  const Kernel kernel = rig.get();
  EXPECT_TRUE(fails(ErrorCode::unavailable, {"two fake devices"},
                    [&] { kernel.launch(dense_arguments()); }));
}

TEST_F(Runtimes, NamesABadTarget) {
  Rig rig(cache_dir);
  const auto choosing = [&](const KernelOptions& options) {
    return [&rig, options] { rig.runtime.get_kernel(dense, DType::fp16, options); };
  };
  EXPECT_TRUE(rejects({"'sm_1'", "sm_90", "fake"}, choosing({.target = "sm_1"})));
  EXPECT_TRUE(rejects({"fake", "cpu"}, choosing({.target = "fake", .device = Device{}})));

  const auto other = std::make_shared<FakeTarget>();
  const auto add = [&] { rig.runtime.add_target(other); };
  EXPECT_TRUE(rejects({"already", "'fake'"}, add));
  other->facts = {.name = ""};
  EXPECT_TRUE(rejects({"no name"}, add));
  other->facts = {.name = "other", .lanes = 0};
  EXPECT_TRUE(rejects({"0 lanes"}, add));
  EXPECT_TRUE(rejects({"null"}, [&] { rig.runtime.add_target(nullptr); }));
}

TEST_F(Runtimes, TheCacheDirectoryFollowsTheOptionThenTheEnvironment) {
  const auto chosen = [] { return Runtime().options().cache_dir; };
  set_variable("XDG_CACHE_HOME", root / "xdg");
  set_variable("HOME", root);
  EXPECT_EQ(Runtime({.cache_dir = root}).options().cache_dir, root);
  EXPECT_EQ(chosen(), cache_dir);
  set_variable("KILN_CACHE_DIR", "");
  EXPECT_EQ(chosen(), root / "xdg/kiln");
  set_variable("XDG_CACHE_HOME", "relative");
  EXPECT_EQ(chosen(), root / ".cache/kiln");
  EXPECT_TRUE(fs::is_empty(root));
}

TEST_F(Runtimes, PathsAreFixedWhenTheRuntimeIsMade) {
  const Runtime runtime({.cache_dir = "a", .nvrtc = "a", .clang = "a", .worker = "a"});
  const RuntimeOptions& options = runtime.options();
  for (const fs::path& path : {options.cache_dir, options.nvrtc, options.clang, options.worker}) {
    EXPECT_EQ(path, fs::current_path() / "a");
  }
}

TEST_F(Runtimes, NamesABadOption) {
  EXPECT_TRUE(rejects({"compile_timeout"}, [] { const Runtime runtime({.compile_timeout = {}}); }));
  EXPECT_TRUE(rejects({"'mmx'", "generic"}, [] { const Runtime runtime({.cpu_isa = "mmx"}); }));
}

}  // namespace
}  // namespace kiln::test
