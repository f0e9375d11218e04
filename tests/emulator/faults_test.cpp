// The emulator must catch a kernel's mistakes. These kernels are lambdas that call it directly.
#include <gtest/gtest-spi.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "tests/emulator/device/calls.h"
#include "tests/emulator/hopper/tensor_map.h"

namespace kiln::emulator {
namespace {

constexpr std::uint16_t fp16_one = 0x3c00, fp16_two = 0x4000, fp16_nan = 0xffff;

class Faults : public testing::Test {
 protected:
  /// What the emulator says of a block of these threads; empty if all is well.
  std::string run(int threads, std::function<void(int)> kernel, bool backwards = false) {
    testing::TestPartResultArray failures;
    {
      const testing::ScopedFakeTestPartResultReporter reporter(&failures);
      run_block(
          {threads, 32, 1, sizeof(shared), 0}, &shared, backwards,
          [](void* closure) { (*static_cast<decltype(kernel)*>(closure))(thread_index()); },
          &kernel);
    }
    EXPECT_LE(failures.size(), 1);
    return failures.size() == 0 ? "" : failures.GetTestPartResult(0).message();
  }

  /// Of one thread, with `full` expecting one arrival.
  std::string run_alone(const std::function<void()>& kernel) {
    return run(32, [&](int thread) {
      if (thread != 0) return;
      mbarrier_init(&shared.full, 1);
      kernel();
    });
  }

  static testing::AssertionResult says(const std::string& report, std::string_view text) {
    return testing::AssertionResult(report.find(text) != std::string::npos) << report;
  }

  void load(int column, int row) {
    const std::array at{column, row};
    cp_async_bulk_tensor(shared.tile, &map, &shared.full, at.data(), 2);
  }

  /// Adds to `d` the sums of the first 16 values of the tile's rows.
  void multiply(float (&d)[4]) {
    constexpr unsigned ones = fp16_one * 0x10001U;
    static constexpr std::array a{ones, ones, ones, ones};
    const auto b = 1ULL << 62 | 1024ULL >> 4 << 32 | shared_address(shared.tile) >> 4;
    wgmma_mma_async({Wgmma::f16, 8, d, a.data(), 0, b, true, false});
  }

  struct alignas(1024) {
    std::uint16_t tile[8][64];
    std::uint64_t full, free;
  } shared{};
  std::vector<std::uint16_t> tensor = std::vector<std::uint16_t>(16 * 64);
  alignas(64) TiledMap map{.rank = 2,
                           .element_bytes = 2,
                           .swizzled = true,
                           .data = reinterpret_cast<const std::uint8_t*>(tensor.data()),
                           .extents = {64, 16, 1, 1, 1},
                           .strides = {0, 128},
                           .box = {64, 8, 1, 1, 1}};
};

/// One thread loads two tiles through one stage, and a warpgroup adds up their products.
class PipelineFaults : public Faults, public testing::WithParamInterface<bool> {
 protected:
  enum class Slip : std::uint8_t {
    none,
    no_wait_for_load,
    no_wait_for_product,
    early_release,
    no_release,
    too_many_bytes,
    no_wgmma_fence,
    one_warp_idles,
  };

  std::string run_with(Slip planted) {
    slip = planted;
    std::fill_n(tensor.begin(), 8 * 64, fp16_one);
    std::fill_n(tensor.rbegin(), 8 * 64, fp16_two);
    const auto kernel = [&](int thread) {
      if (thread == 0) mbarrier_init(&shared.full, 1), mbarrier_init(&shared.free, 128);
      sync_block();
      if (thread == 128) produce();
      if (thread < 128) results[thread] = consume();
    };
    return run(160, kernel, GetParam());
  }

  void produce() {
    for (unsigned step = 0; step < 2; ++step) {
      mbarrier_wait(&shared.free, step ^ 1, "produce");
      mbarrier_arrive(&shared.full, sizeof(shared.tile) + (slip == Slip::too_many_bytes ? 16 : 0));
      load(0, int(8 * step));
    }
  }

  float consume() {
    float d[4] = {}, sum = 0;
    if (slip == Slip::one_warp_idles && thread_index() >= 96) return 0;
    for (unsigned step = 0; step < 2; ++step) {
      if (slip != Slip::no_wait_for_load || step == 0) mbarrier_wait(&shared.full, step, "consume");
      if (slip != Slip::no_wgmma_fence) wgmma_fence();
      multiply(d);
      wgmma_commit_group();
      if (slip == Slip::early_release) mbarrier_arrive(&shared.free);
      wgmma_wait_group(slip == Slip::no_wait_for_product ? int(step) : 0);
      sum = d[0];
      if (slip != Slip::early_release && slip != Slip::no_release) mbarrier_arrive(&shared.free);
    }
    wgmma_wait_group(0);
    return sum;
  }

  Slip slip = Slip::none;
  std::array<float, 128> results{};
};

TEST_P(PipelineFaults, ASoundPipelineRuns) {
  EXPECT_EQ(run_with(Slip::none), "");
  EXPECT_EQ(std::ranges::count(results, 16 * 1 + 16 * 2), 128);
}

TEST_P(PipelineFaults, ADeadlockSaysWhoWaitsForWhat) {
  EXPECT_TRUE(says(run_with(Slip::no_release), R"(deadlock
  threads 0-127: waiting for phase 1 of the mbarrier at byte 1024, in consume(); it lacks 1 of 1 arrivals and 0 bytes
  thread 128: waiting for phase 0 of the mbarrier at byte 1032, in produce(); it lacks 128 of 128 arrivals and 0 bytes
  threads 129-159: ended)"));
  EXPECT_TRUE(says(run_with(Slip::too_many_bytes), "lacks 0 of 1 arrivals and 16 bytes"));
  EXPECT_TRUE(says(run_with(Slip::one_warp_idles), "threads 0-95: waiting for wgmma number 1"));
  EXPECT_EQ(run_with(Slip::none), "");
}

TEST_P(PipelineFaults, AMissingWaitForALoadIsCaught) {
  const std::string report = run_with(Slip::no_wait_for_load);
  EXPECT_TRUE(says(report, "before its TMA load is waited for") ||
              says(report, "overwritten while a wgmma in flight reads it"))
      << report;
}

TEST_P(PipelineFaults, AMissingWaitForAProductLeavesItOut) {
  EXPECT_EQ(run_with(Slip::no_wait_for_product), "");
  EXPECT_EQ(std::ranges::count(results, 16), 128);
}

TEST_P(PipelineFaults, AStageReleasedEarlyIsCaught) {
  EXPECT_TRUE(says(run_with(Slip::early_release), "overwritten while a wgmma in flight reads it"));
}

TEST_P(PipelineFaults, AMissingWgmmaFenceIsCaught) {
  EXPECT_TRUE(says(run_with(Slip::no_wgmma_fence), "no wgmma.fence"));
}

INSTANTIATE_TEST_SUITE_P(Backwards, PipelineFaults, testing::Bool());

TEST_F(Faults, OrdinaryWritesNeedAProxyFence) {
  const auto kernel = [&](bool fences) {
    return [this, fences](int thread) {
      if (thread < 64) shared.tile[0][thread] = fp16_one;
      if (fences) fence_proxy_async();
      sync_block();
      float d[4] = {};
      wgmma_fence();
      multiply(d);
      wgmma_commit_group();
      wgmma_wait_group(0);
    };
  };
  EXPECT_EQ(run(128, kernel(true)), "");
  EXPECT_TRUE(says(run(128, kernel(false)), "fence.proxy.async"));
}

TEST_F(Faults, ProductsAreIssuedByAllAndWaitedFor) {
  const auto kernel = [&](int issuers) {
    return [this, issuers](int thread) {
      float d[4] = {};
      wgmma_fence();
      if (thread < issuers) multiply(d);
      wgmma_commit_group();
    };
  };
  EXPECT_TRUE(says(run(128, kernel(127)), "some lanes of its warp skip a wgmma"));
  EXPECT_TRUE(says(run(128, kernel(128)), "ends with a wgmma in flight"));
}

TEST_F(Faults, ALoadLandsAtItsWaitSwizzledAndPaddedWithZeros) {
  std::iota(tensor.begin(), tensor.end(), 1);
  map.extents[0] = 60;
  const auto kernel = [&] {
    mbarrier_arrive(&shared.full, sizeof(shared.tile));
    load(8, -2);
    EXPECT_FALSE(mbarrier_test_wait(&shared.full, 0, ""));
    EXPECT_EQ(shared.tile[3][0], fp16_nan);
    mbarrier_wait(&shared.full, 0, "");
  };
  EXPECT_EQ(run_alone(kernel), "");
  for (int row = 0; row < 8; ++row) {
    for (int column = 0; column < 64; ++column) {
      const int wanted = row < 2 || column >= 52 ? 0 : 1 + (row - 2) * 64 + 8 + column;
      ASSERT_EQ(shared.tile[row][(column / 8 ^ row) * 8 + column % 8], wanted);
    }
  }
}

TEST_F(Faults, ALoopOfTestsEndsOrIsADeadlock) {
  const auto poll = [&] {
    while (!mbarrier_test_wait(&shared.full, 0, "poll")) continue;
  };
  const auto kernel = [&] {
    mbarrier_arrive(&shared.full, sizeof(shared.tile));
    load(0, 0);
    poll();
  };
  EXPECT_EQ(run_alone(kernel), "");
  EXPECT_TRUE(says(run_alone(poll), "thread 0: waiting for phase 0"));
}

TEST_F(Faults, ACopyLandsWithItsArrival) {
  const auto kernel = [&] {
    copy_async(shared.tile, tensor.data(), 16);
    cp_async_mbarrier_arrive_noinc(&shared.full);
    EXPECT_EQ(shared.tile[0][0], fp16_nan);
    mbarrier_wait(&shared.full, 0, "");
    EXPECT_EQ(shared.tile[0][0], 0);
  };
  EXPECT_EQ(run_alone(kernel), "");
  EXPECT_TRUE(says(run_alone([&] { copy_async(shared.tile, nullptr, 16); }), "copies in flight"));
}

TEST_F(Faults, MisusedLoadsAndMbarriersAreCaught) {
  const std::array<int, 3> at{};
  const auto load_to = [&](void* to, int rank = 2) {
    cp_async_bulk_tensor(to, &map, &shared.full, at.data(), rank);
  };
  const auto arrive = [&](unsigned bytes) { mbarrier_arrive(&shared.full, bytes); };
  const std::vector<std::pair<const char*, std::function<void()>>> cases{
      {"ends with a copy in flight", [&] { load(0, 0); }},
      {"two TMA loads in flight", [&] { load(0, 0), load(0, 8); }},
      {"column 4, which is not aligned", [&] { load(4, 0); }},
      {"not aligned to 128", [&] { load_to(&shared.tile[0][8]); }},
      {"of 2048 of shared memory", [&] { load_to(reinterpret_cast<char*>(&shared) + 1152); }},
      {"not in shared memory", [&] { load_to(tensor.data()); }},
      {"3 coordinates for a tensor map of rank 2", [&] { load_to(shared.tile, 3); }},
      {"never encoded", [&] { map.mark = 0, load(0, 0); }},
      {"not initialised", [&] { mbarrier_arrive(&shared.free); }},
      {"was overwritten", [&] { shared.full = 0, arrive(0); }},
      {"cannot expect 0 arrivals", [&] { mbarrier_init(&shared.free, 0); }},
      {"more arrivals than it expects", [&] { arrive(16), arrive(0); }},
      {"before a wait saw its last phase", [&] { arrive(0), arrive(0); }},
      {"2^20 bytes", [&] { arrive(1 << 20); }},
  };
  for (const auto& [text, kernel] : cases) EXPECT_TRUE(says(run_alone(kernel), text)) << text;
}

TEST_F(Faults, BarriersMustBeReachedByAllTheirThreads) {
  EXPECT_EQ(run(64, [](int t) { t < 32 ? bar_sync(1, 64) : bar_arrive(1, 64); }), "");
  const std::vector<std::pair<const char*, std::function<void(int)>>> cases{
      {"threads 0-63: waiting for barrier 1, which 64 of 96", [](int) { bar_sync(1, 96); }},
      {"threads 0-31: waiting for barrier 0", [](int t) { t < 32 ? sync_block() : void(); }},
      {"threads 1-31: waiting for the rest of the warp",
       [](int t) { t > 0 ? exchange(0) : nullptr; }},
      {"in use for 64 threads, not 96", [](int t) { bar_sync(1, t < 32 ? 64 : 96); }},
      {"arrives twice", [](int) { bar_arrive(1, 64), bar_arrive(1, 64); }},
      {"not whole warps", [](int) { bar_sync(1, 48); }},
      {"no barrier 16", [](int) { bar_sync(16, 64); }},
  };
  for (const auto& [text, kernel] : cases) EXPECT_TRUE(says(run(64, kernel), text)) << text;
}

/// Three warpgroups start with 168 registers each.
TEST_F(Faults, RegistersComeFromThePool) {
  const auto share = [&](int loader, int others) {
    return run(
        384, [=](int thread) { thread < 128 ? setmaxnreg_dec(loader) : setmaxnreg_inc(others); },
        true);
  };
  EXPECT_EQ(share(40, 232), "");
  EXPECT_TRUE(says(share(48, 232), "waiting for 64 more registers, with 32 in the pool"));
  EXPECT_TRUE(says(share(176, 168), "setmaxnreg.dec from 168 to 176"));
  EXPECT_TRUE(says(share(40, 160), "setmaxnreg.inc from 168 to 160"));
  EXPECT_TRUE(says(share(16, 232), "from 24 to 256, not 16"));
  EXPECT_TRUE(says(share(40, 228), "a multiple of 8"));
}

}  // namespace
}  // namespace kiln::emulator
