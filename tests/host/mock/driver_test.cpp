// The built-in GPU targets, against mocks of their drivers.
#include <future>

#include "tests/host/mock/drivers.h"

namespace kiln::test {
namespace {

class Drivers : public MockedMachine {
 protected:
  static std::shared_ptr<Module> load_empty_kernel(Target& target) {
    const Source source{"empty", "extern \"C\" __attribute__((global)) void empty(int) {}", {}};
    return target.context(std::nullopt)->load(source.entry, target.compiler().compile(source));
  }

  /// Appends and attends to one sequence of 70,000 tokens, which are more than a grid has rows.
  static void expect_long_prefill_to_fold(Runtime& runtime, const mock::State& state,
                                          std::string_view decode, std::string_view prefill) {
    constexpr int tokens = 70000, pages = tokens / 16;
    const Device device = runtime.target()->context(std::nullopt)->device();
    const auto tensor = [&](DType dtype, std::initializer_list<std::int64_t> shape) {
      return Tensor::contiguous(unread_tensor(dtype, shape).data, dtype, device, shape);
    };
    const Tensor q = tensor(DType::fp16, {tokens, 4, 64});
    const Tensor fresh = tensor(DType::fp16, {tokens, 2, 64});
    const Tensor pool = tensor(DType::fp16, {pages, 16, 2, 64});
    runtime.get_kernel(paged, DType::fp16)
        .launch({.q = q,
                 .k = pool,
                 .v = pool,
                 .out = q,
                 .cu_seqlens_q = tensor(DType::int32, {2}),
                 .block_table = tensor(DType::int32, {1, pages}),
                 .cache_lens = tensor(DType::int32, {1}),
                 .k_new = fresh,
                 .v_new = fresh,
                 .num_splits = 1});
    ASSERT_EQ(state.launches.size(), 3);
    const mock::Launch& append = state.launches.front();
    EXPECT_TRUE(mentions(append.entry, {"append"}));
    EXPECT_EQ(append.grid[1], tokens / 2);
    EXPECT_EQ(append.grid[2], 2);
    EXPECT_EQ(state.launches[1].entry, decode);
    EXPECT_EQ(state.launches[2].entry, prefill);
  }

  int arguments = 0;
  Stream stream = &arguments;
};

TEST_F(Drivers, HipIsFoundUnderRocmPath) {
  set_variable("ROCM_PATH", mocks / "rocm");
  EXPECT_EQ(in_processes(1, [] { return Runtime().target()->info().name == "gfx942"; }),
            std::vector{1});
}

TEST_F(Drivers, HipPlacesAKernelOnTheCurrentOrTheChosenGpu) {
  with_mock(hip_runtime, [](mock::State& state) {
    const Runtime runtime;
    const auto context = runtime.target()->context(std::nullopt);
    EXPECT_EQ(context->device(), first_amd);
    EXPECT_EQ(context->model(), "Mock MI300X");
    EXPECT_EQ(context->processors(), 304);
    EXPECT_EQ(Runtime::driver(*runtime.target()), "HIP 6.3");
    EXPECT_EQ(runtime.target({.device = second_amd})->info().name, "gfx1100");
    state.thread().device = 1;
    EXPECT_EQ(runtime.target()->info().name, "gfx1100");

    const auto place = [&](int index) { runtime.target({.device = {{DeviceKind::hip, index}}}); };
    EXPECT_TRUE(fails(ErrorCode::unavailable, {"hip:3", "gfx803", "'cpu'"}, [&] { place(3); }));
    EXPECT_TRUE(fails(ErrorCode::unavailable, {"no hip:4", "4 GPUs"}, [&] { place(4); }));
    EXPECT_TRUE(fails(ErrorCode::unavailable, {"hip:0 is gfx942"},
                      [&] { runtime.target({"gfx90a"})->context(0); }));
  });
}

// A miss is loaded on a new thread, whose current GPU is the first, and a hit on the caller's.
TEST_F(Drivers, HipLoadsOnTheGpuThatWasAskedForFromAnyThread) {
  with_mock(hip_runtime, [](mock::State& state) {
    const auto get = [](const KernelOptions& options) {
      Runtime().get_merge_kernel(DType::fp16, options);
    };
    state.thread().device = 1;
    get({});
    std::async(std::launch::async, [&] {
      get({.device = second_amd});
      EXPECT_EQ(state.thread().device, 0);
    }).get();
    EXPECT_EQ(state.loaded_on, (std::vector{1, 1}));
    EXPECT_EQ(state.thread().device, 1);
  });
}

TEST_F(Drivers, HipFoldsALongPrefill) {
  with_mock(hip_runtime, [](mock::State& state) {
    Runtime runtime;
    expect_long_prefill_to_fold(runtime, state, "kiln_tile", "kiln_tile");
  });
}

TEST_F(Drivers, HipLaunchesOnTheModulesGpuAndRestoresTheThreads) {
  with_mock(hip_runtime, [&](mock::State& state) {
    auto module = load_empty_kernel(*Runtime().target());
    state.thread().device = 1;
    state.launches.reserve(1);
    EXPECT_EQ(allocations_in([&] { module->launch({{3, 2, 1}, 256, 64}, &arguments, stream); }), 0);
    const mock::Launch& launch = state.launches.at(0);
    EXPECT_EQ(std::tie(launch.device, launch.shared_bytes, launch.stream),
              std::tuple(0, 64U, stream));
    EXPECT_EQ(launch.grid, (std::array{3U, 2U, 1U}));
    EXPECT_EQ(launch.block, (std::array{256U, 1U, 1U}));
    module.reset();
    EXPECT_EQ(state.modules, 0);
    EXPECT_EQ(state.thread().device, 1);
  });
}

TEST_F(Drivers, HipRefusesFourBillionThreadsUnlessTheyArePlanned) {
  with_mock(hip_runtime, [&](mock::State& state) {
    const auto target = Runtime().target();
    const auto module = load_empty_kernel(*target);
    const auto launch = [&](Dim3 grid) { module->launch({grid, 256, 0}, &arguments, nullptr); };
    constexpr Dim3 extent{1 << 24, 1, 1};
    EXPECT_TRUE(fails(ErrorCode::driver, {"hipModuleLaunchKernel", "HIP error 1"},
                      [&] { launch(extent); }));
    const GridPlan plan({extent, {256, 1, 1}}, target->info().grid);
    launch(plan[0].grid);
    const auto [x, y, z] = state.launches.at(0).grid;
    EXPECT_EQ(x * y * z, extent[0]);
  });
}

TEST_F(Drivers, HipLoadsDuringACaptureAndKeepsWhatTheGraphHolds) {
  with_mock(hip_runtime, [&](mock::State& state) {
    const auto target = Runtime().target();
    state.capturing = stream;
    EXPECT_TRUE(target->context(0)->capturing(stream));
    load_empty_kernel(*target)->launch({{1, 1, 1}, 64, 0}, &arguments, stream);
    load_empty_kernel(*target)->launch({{1, 1, 1}, 64, 0}, &arguments, nullptr);
    EXPECT_EQ(state.modules, 1);
    EXPECT_EQ(state.thread().capture_mode, 0);
  });
}

TEST_F(Drivers, HipMemoryIsCopiedAndFreed) {
  with_mock(hip_runtime, [](mock::State& state) {
    const auto context = Runtime().target()->context(0);
    auto memory = context->allocate(sizeof(int));
    int sent = 42, received = 0;
    context->copy(memory.get(), &sent, sizeof sent, nullptr);
    context->copy(&received, memory.get(), sizeof sent, nullptr);
    EXPECT_EQ(received, sent);
    memory.reset();
    EXPECT_EQ(state.allocations, 0);
  });
}

TEST_F(Drivers, IluvatarIsGivenNoAssemblyAndFoldsALongPrefill) {
  with_mock(corex_driver, [](mock::State& state) {
    Runtime runtime({.corex = mocks / "corex"});
    Compiler& compiler = runtime.target()->compiler();
    EXPECT_TRUE(compiler.version().starts_with("corex nvrtc 10.2"));
    EXPECT_TRUE(fails(ErrorCode::compile, {"PTX is not supported"},
                      [&] { compiler.compile({"k", "asm(", {}}); }));
    expect_long_prefill_to_fold(runtime, state, "kiln_block", "kiln_warp");
    EXPECT_EQ(state.thread().device, -1);
  });
}

TEST_F(Drivers, IluvatarsDriverIsNotTakenForNvidias) {
  with_mock(corex_driver, [](mock::State& /*state*/) {
    const Runtime runtime({.corex = mocks / "corex"});
    EXPECT_EQ(runtime.target({.device = {{DeviceKind::cuda, 0}}})->info().name, "iluvatar");
    EXPECT_TRUE(fails(ErrorCode::unavailable, {corex_driver, "is Iluvatar's"},
                      [&] { runtime.target({"sm_80"})->context(0); }));
  });
}

TEST_F(Drivers, NvidiasDriverIsNotTakenForIluvatars) {
  with_mock(nvidia_driver, [&](mock::State& state) {
    const Runtime runtime;
    EXPECT_EQ(runtime.target()->info().name, "sm_80");
    load_empty_kernel(*runtime.target())->launch({{3, 2, 1}, 128, 0}, &arguments, stream);
    EXPECT_EQ(state.launches.at(0).grid, (std::array{3U, 2U, 1U}));
    EXPECT_EQ(state.modules, 0);
    EXPECT_EQ(state.thread().device, -1);
    EXPECT_TRUE(fails(ErrorCode::unavailable, {root / "absent/lib64", "CoreX", "KILN_COREX"},
                      [&] { runtime.target({"iluvatar"})->context(0); }));
  });
}

TEST_F(Drivers, AMissingHipRuntimeSaysHowToGetIt) {
  EXPECT_TRUE(fails(ErrorCode::unavailable, {"no AMD GPU", "ROCm 6", "ROCM_PATH"},
                    [] { Runtime().target({.device = first_amd}); }));
}

}  // namespace
}  // namespace kiln::test
