// Prewarming many kernels, recording a run, and misses that may not be compiled.
#include <algorithm>
#include <barrier>
#include <thread>

#include "tests/host/cache_support.h"

namespace kiln::test {
namespace {

using Prewarm = HostTest;
using Recording = HostTest;

std::vector<KernelRequest> on_fake(ShapeChoices choices) {
  choices.target = {"fake"};
  if (choices.topology.empty()) {  // One binary each.
    choices.topology = {Topology::dense};
    choices.decode = {std::string(no_decode)};
  }
  return plan_prewarm({}, choices).kernels;
}

TEST_F(Prewarm, CompilesAndCountsEachBinaryOnce) {
  Rig rig(cache_dir);
  // Masks change prefill and decode, and leave the others. Head counts change nothing.
  const auto kernels = on_fake({.topology = {Topology::paged},
                                .q_heads = {8, 16},
                                .mask = {Mask::causal, Mask::window},
                                .merge = true});
  std::size_t settled = 0;
  std::vector<std::size_t> done;
  const auto watch = [&, caller = std::this_thread::get_id()](const PrewarmProgress& now) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    EXPECT_EQ(now.total, 8);
    done.push_back(now.done);
    settled += now.settled.size();
  };
  const PrewarmReport cold = rig.runtime.prewarm(kernels, {.progress = watch});
  EXPECT_EQ(std::tuple(cold.compiled, cold.cached, cold.binaries.size()), std::tuple(8, 0, 8));
  EXPECT_EQ(std::tuple(done.front(), done.back(), settled), std::tuple(0, 8, 5));
  EXPECT_EQ(rig.runtime.prewarm(kernels).cached, 8);
  EXPECT_EQ(rig.compiler.compiles, 8);
  EXPECT_EQ(rig.device.modules, 0);
}

TEST_F(Prewarm, JobsIsTheNumberOfCompilers) {
  for (const int jobs : {1, 6}) {
    Rig rig(root / std::to_string(jobs));
    std::barrier together(jobs);
    std::atomic<int> running = 0;
    rig.compiler.while_compiling = [&](const Source&) {
      EXPECT_LE(++running, jobs);
      together.arrive_and_wait();
      --running;
    };
    const auto kernels = on_fake({.topology = {Topology::dense}, .head_dim = {32, 64, 96, 128}});
    EXPECT_EQ(rig.runtime.prewarm(kernels, {.jobs = jobs}).compiled, 12);
  }
}

TEST_F(Prewarm, StartsWithTheLargestKernels) {
  Rig rig(cache_dir);
  Words order;
  rig.compiler.while_compiling = [&](const Source& source) { order.push_back(source.entry); };
  rig.runtime.prewarm(on_fake({.topology = {Topology::paged}, .head_dim = {64, 128}}), {.jobs = 1});
  ASSERT_EQ(order.size(), 9);
  EXPECT_EQ(Words(order.begin(), order.begin() + 4), Words(4, "kiln_tile"));
}

TEST_F(Prewarm, GoesOnPastFailures) {
  Rig rig(cache_dir);
  rig.compiler.while_compiling = [](const Source& source) {
    if (mentions(source.text, {" head_dim = 32;"})) throw Error(ErrorCode::compile, "not 32");
  };
  std::vector<KernelRequest> kernels = on_fake({.head_dim = {32, 1000, 64}});
  kernels.push_back({.shape = dense, .target = "absent"});
  kernels.push_back({.dtype = DType::int32, .target = "fake", .merge = true});
  const PrewarmReport report = rig.runtime.prewarm(kernels, {.jobs = 1});
  EXPECT_EQ(report.compiled, 1);
  const std::vector<Words> expected{
      {"d32", "not 32"}, {"--head-dim 1000", "576"}, {"no target 'absent'"}, {"merge int32"}};
  ASSERT_EQ(report.failures.size(), expected.size());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const auto& [kernel, error] = report.failures[i];
    EXPECT_TRUE(mentions(describe(kernel) + error->what(), expected[i]));
  }
}

TEST_F(Prewarm, ABinaryThatTheCacheLosesIsAFailure) {
  Rig rig(cache_dir);
  const auto lose = [&](const PrewarmProgress& now) {
    if (now.done == now.total) fs::remove_all(cache_dir);
  };
  const PrewarmReport report = rig.runtime.prewarm(on_fake({}), {.progress = lose});
  ASSERT_EQ(report.failures.size(), 1);
  EXPECT_TRUE(mentions(report.failures[0].error->what(), {"did not keep"}));
}

TEST_F(Prewarm, AHitThatALaterBinaryEvictsIsAFailure) {
  Rig rig(cache_dir, {.cache_size = 200'000});
  rig.compiler.padding = noise(100'000);  // There is room for one.
  rig.runtime.prewarm(on_fake({.head_dim = {128}}));
  const PrewarmReport report = rig.runtime.prewarm(on_fake({.head_dim = {128, 64}}), {.jobs = 1});
  EXPECT_EQ(std::tuple(report.cached, report.compiled), std::tuple(1, 1));
  ASSERT_EQ(report.failures.size(), 1);
  EXPECT_EQ(report.failures[0].kernel.shape.head_dim, 128);
  EXPECT_TRUE(mentions(report.failures[0].error->what(), {"KILN_CACHE_SIZE"}));
}

TEST_F(Prewarm, WhatABundleHoldsNeedsNoPlaceInTheDirectory) {
  Rig(root / "first").runtime.prewarm(on_fake({}));
  Cache(root / "first").export_bundle(root / "bundle");
  const PrewarmReport report =
      Rig(cache_dir, {.bundles = {root / "bundle"}}).runtime.prewarm(on_fake({}));
  EXPECT_EQ(std::tuple(report.cached, report.failures.size()), std::tuple(1, 0));
}

TEST_F(Prewarm, AThrowingObserverStopsItAndLosesNothing) {
  Rig rig(cache_dir);
  const auto stop = [](const PrewarmProgress& now) {
    if (now.done != 0) throw Error(ErrorCode::unavailable, "enough");
  };
  const auto kernels = on_fake({.head_dim = {16, 32, 48, 64}});
  EXPECT_TRUE(fails(ErrorCode::unavailable, {"enough"},
                    [&] { rig.runtime.prewarm(kernels, {.jobs = 1, .progress = stop}); }));
  const int before = rig.compiler.compiles;
  EXPECT_EQ(rig.runtime.prewarm(kernels).cached, before);
  EXPECT_GE(before, 1);
}

/// A forced kernel and a merge kernel, besides two plain ones.
void serve(Rig& rig) {
  rig.get();
  rig.get({.topology = Topology::paged,
           .q_heads = 6,
           .kv_heads = 1,
           .head_dim = 96,
           .v_head_dim = 64,
           .page_size = 3,
           .mask = Mask::window,
           .softcap = true,
           .alibi = true,
           .sinks = true,
           .rope = Rope::interleaved,
           .kv_dtype = DType::fp8});
  rig.runtime.get_merge_kernel(DType::fp32, rig.on_fake);
  KernelOptions forced = rig.on_fake;
  forced.prefill = "warp";
  forced.decode = "block";
  rig.runtime.get_kernel_async(paged, DType::bf16, forced).get();
}

TEST_F(Recording, AReplayLeavesNothingToCompile) {
  const fs::path record = root / "record";
  for (int run = 0; run < 2; ++run) {
    Rig rig(root / "first", {.record = record}, "Fake");
    serve(rig);
  }
  EXPECT_EQ(std::ranges::count(read_file(record), '\n'), 4);

  Rig(cache_dir, {}, "Fake").runtime.prewarm(plan_prewarm({record}).kernels);
  Rig server(cache_dir, {.no_compile = true}, "Fake");
  serve(server);
  EXPECT_EQ(server.compiler.compiles, 0);
}

TEST_F(Recording, ManyProcessesShareAFileThatOneLeftMidLine) {
  const fs::path record = root / "record";
  write_file(record, R"({"kiln_record":1,"q_he)");
  const auto run = [&] {
    Rig rig(cache_dir, {.no_compile = true, .record = record});
    int misses = 0;
    for (int heads = 1; heads <= 10; ++heads) {
      const Shape shape{.q_heads = heads, .head_dim = 64};
      misses += int(bool(fails(ErrorCode::not_cached, {}, [&] { rig.get(shape); })));
    }
    return misses;
  };
  EXPECT_EQ(in_processes(8, run), std::vector(8, 10));
  const PrewarmPlan plan = plan_prewarm({record});
  EXPECT_EQ(plan.kernels.size(), 10);
  ASSERT_EQ(plan.warnings.size(), 1);
  EXPECT_TRUE(mentions(plan.warnings[0], {"line 1 was cut short"}));
}

TEST_F(Recording, AHitCostsNothing) {
  Rig rig(cache_dir, {.record = root / "record"});
  rig.get();
  fs::remove(root / "record");
  EXPECT_EQ(allocations_in([&] { rig.get(); }), 0);
  EXPECT_FALSE(fs::exists(root / "record"));
}

TEST_F(Recording, TroubleIsOneWarning) {
  write_file(root / "config.json", "{}");
  for (const fs::path& record : {root / "no" / "record", root, root / "config.json"}) {
    Rig rig(cache_dir, {.record = record});
    serve(rig);
    ASSERT_EQ(rig.warnings.size(), 1);
    EXPECT_TRUE(mentions(rig.warnings[0], {"cannot record", record}));
  }
  EXPECT_EQ(read_file(root / "config.json"), "{}");
}

TEST_F(Recording, AddsOnlyToARecord) {
  const auto adds_to = [&](const std::string& text) {
    write_file(root / "record", text);
    Rig(cache_dir, {.record = root / "record"}).get();
    return read_file(root / "record") != text;
  };
  const std::string line = R"({"head_dim": 8, "kiln_record": 1, "q_heads": 1})";
  for (const std::string& text : Words{"", "{\"ki", "\xEF\xBB\xBF# Notes\r\n" + line + "\r\n"}) {
    EXPECT_TRUE(adds_to(text)) << text;
  }
  for (const std::string& text :
       Words{"grep kiln_record *", "# kiln_record", "[" + line + "]",
             "{\"shapes\": [" + line + "]}", "{\n\"kiln_record\": 1\n}", "{\"loss\": 1}\n"}) {
    EXPECT_FALSE(adds_to(text)) << text;
  }
}

TEST_F(Recording, AMissNamesTheProgramsOwnCapAndTarget) {
  Rig rig(cache_dir, {.cache_size = 50'000'000'000, .no_compile = true});
  EXPECT_TRUE(fails(ErrorCode::not_cached, {"KILN_CACHE_SIZE=50000000000 ", "kiln prewarm"},
                    [&] { rig.runtime.get_kernel(paged, DType::fp16, {.target = "cpu"}); }));
  EXPECT_TRUE(fails(ErrorCode::not_cached, {"call prewarm", "for fake"}, [&] { rig.get(); }));
}

TEST_F(HostTest, PrewarmingOneShapeFailsIfNothingIsKept) {
  Rig rig(cache_dir, {.cache_size = 100'000});
  rig.compiler.padding = noise(100'000);
  EXPECT_TRUE(fails(ErrorCode::cache, {"KILN_CACHE_SIZE"},
                    [&] { rig.runtime.prewarm(paged, DType::fp16, rig.on_fake); }));
}

TEST_F(Recording, ACustomKernelSaysWhatToDoInstead) {
  Rig rig(cache_dir, {.no_compile = true, .record = root / "record"});
  EXPECT_TRUE(fails(ErrorCode::not_cached, {"get_custom_kernel", "KILN_NO_COMPILE"}, [&] {
    rig.runtime.get_custom_kernel({.name = "Own", .source = "//", .argument_bytes = 64},
                                  rig.on_fake);
  }));
  ASSERT_EQ(rig.warnings.size(), 1);
  EXPECT_TRUE(mentions(rig.warnings[0], {"cannot record", "custom kernel"}));
}

}  // namespace
}  // namespace kiln::test
