// What Kiln makes of a machine: its chips, its driver and the toolchains that suit them.
#include "tests/host/mock/drivers.h"
#include "tests/host/mock/nvrtc_files.h"

namespace kiln::test {
namespace {

class Machine : public MockedMachine {
 protected:
  /// The quickest kernel to compile.
  static PrewarmReport prewarm_merge(Runtime& runtime, const std::string& target = "") {
    return runtime.prewarm({{.dtype = DType::fp16, .target = target, .merge = true}});
  }

  /// With the merge kernel, as a machine with no driver makes it.
  fs::path bundle_for(const std::string& target) const {
    const fs::path built = root / "built";
    const auto build = [&] {
      Runtime builder({.cache_dir = built});
      return int(prewarm_merge(builder, target).compiled);
    };
    EXPECT_EQ(in_processes(1, build), std::vector{1});
    Cache(built).export_bundle(root / "bundle");
    return root / "bundle";
  }
};

TEST_F(Machine, CompilingStartsNoDriver) {
  struct Case {
    fs::path mock;
    const char *own, *other;
  };
  for (const Case& given : {Case{nvidia_driver, "sm_80", "sm_90"},
                            {hip_runtime, "gfx942", "gfx90a"},
                            {corex_driver, "iluvatar", "sm_90"}}) {
    with_mock(given.mock, [&](mock::State& state) {
      Runtime runtime({.corex = mocks / (given.mock == corex_driver ? "corex" : "absent")});
      EXPECT_EQ(prewarm_merge(runtime).binaries.at(0).target, given.own);
      EXPECT_EQ(prewarm_merge(runtime, given.own).cached, 1);
      EXPECT_EQ(runtime.target()->info().name, given.own);
      const MergeKernel foreign = runtime.get_merge_kernel(DType::fp16, {given.other});
      EXPECT_TRUE(fails(ErrorCode::unavailable, {given.other, "cannot run here"},
                        [&] { foreign.launch({}); }));
      EXPECT_FALSE(state.started) << given.own;

      runtime.get_merge_kernel(DType::fp16, {given.own});
      EXPECT_EQ(state.loaded_on, std::vector{0}) << given.own;
    });
  }
}

TEST_F(Machine, ADriverThatTheProgramStartedIsAskedButGetsNoContext) {
  with_mock(nvidia_driver, [&](mock::State& state) {
    state.started = true;
    Runtime runtime;
    prewarm_merge(runtime);
    runtime.get_merge_kernel(DType::fp16, {"sm_90"});
    EXPECT_EQ(state.retained, 0);
  });
  with_mock(hip_runtime, [](mock::State& state) {
    state.started = true;
    state.thread().device = 1;
    EXPECT_EQ(Runtime().target()->info().name, "gfx1100");
  });
}

TEST_F(Machine, AForkedChildSeesTheGpusThatItIsGiven) {
  with_mock(nvidia_driver, [&](mock::State& /*state*/) {
    const Runtime runtime;
    set_variable("CUDA_VISIBLE_DEVICES", "1");
    EXPECT_EQ(runtime.target()->info().name, "cpu");
    const auto child = [&] {
      set_variable("CUDA_VISIBLE_DEVICES", "0");
      return runtime.target({"sm_80"})->context(std::nullopt) != nullptr;
    };
    EXPECT_EQ(in_processes(1, child), std::vector{1});
  });
}

TEST_F(Machine, ABundleMadeByNameServesAnUnlistedChipThatHasNoWorker) {
  const RuntimeOptions server{
      .bundles = {bundle_for("sm_110")}, .worker = root / "absent", .no_compile = true};
  set_variable("MOCK_CUDA_CHIP", "110");
  set_variable("MOCK_CUDA_SHARED_KIB", "300");
  with_mock(nvidia_driver, [&](mock::State& state) {
    Runtime runtime(server);
    runtime.get_merge_kernel(DType::fp16, {"sm_110"});
    EXPECT_EQ(state.loaded_on, std::vector{0});
    EXPECT_EQ(runtime.target()->info().shared_memory, 227 << 10);
  });
}

TEST_F(Machine, AChipToComeIsHeldToWhatItsDriverReports) {
  set_variable("MOCK_CUDA_CHIP", "190");
  set_variable("MOCK_CUDA_SHARED_KIB", "64");
  with_mock(nvidia_driver, [](mock::State& /*state*/) {
    const Runtime runtime;
    const std::shared_ptr<Target> target = runtime.targets().back();
    EXPECT_EQ(target->info().name, "sm_190");
    EXPECT_EQ(target->info().shared_memory, 64 << 10);
    EXPECT_EQ(runtime.target(), target);
    EXPECT_EQ(runtime.target({"sm_190"}), target);
  });
}

TEST_F(Machine, AnUnlistedAmdChipLoadsItsKernelAndThenAllocatesNothing) {
  with_mock(hip_runtime, [](mock::State& state) {
    Runtime runtime;
    const KernelOptions on_gfx1036{.device = {{DeviceKind::hip, 2}}};
    const auto get = [&] { runtime.get_merge_kernel(DType::fp16, on_gfx1036); };
    get();
    EXPECT_EQ(state.loaded_on, std::vector{2});
    EXPECT_EQ(allocations_in(get), 0);
  });
}

TEST_F(Machine, ACuda12DriverGetsNvrtc12) {
  const fs::path wheels = root / "lib/python3.12/site-packages/nvidia";
  const fs::path newer = write_nvrtc(wheels / "cu13/lib", 13, 0);
  const fs::path older = write_nvrtc(wheels / "cuda_nvrtc/lib", 12, 6);
  for (const char* variable : {"KILN_NVRTC", "CUDA_HOME", "CUDA_PATH"}) set_variable(variable, "");
  set_variable("VIRTUAL_ENV", root);
  with_mock(nvidia_driver, [&](mock::State& state) {
    const auto choice = [](const char* target) {
      return Runtime().target({target})->compiler().location();
    };
    EXPECT_EQ(choice("sm_80"), newer);
    EXPECT_EQ(choice("sm_70"), older);
    set_variable("MOCK_CUDA_VERSION", "12040");
    EXPECT_EQ(choice("sm_80"), older);
    EXPECT_EQ(choice("sm_90"), older);
    EXPECT_EQ(choice("sm_110"), newer);  // No driver for CUDA 12 will ever see it.
    EXPECT_FALSE(state.started);
  });
}

TEST_F(Machine, AnEntryThatIsTooNewForTheDriverIsPassedOverWithTheReason) {
  const fs::path bundle = bundle_for("sm_80");
  std::string toolchain;
  Cache::of_bundle(bundle).list([&](const CacheEntry& entry) { toolchain = entry.toolchain; });
  const int major = std::stoi(toolchain.substr(std::string_view("nvrtc ").size()));
  const std::string older = fmt::format("CUDA {}.4", major - 1);
  set_variable("KILN_NVRTC", write_nvrtc(root, major, 0));
  set_variable("MOCK_CUDA_VERSION", std::to_string(1000 * (major - 1) + 40));
  with_mock(nvidia_driver, [&](mock::State& state) {
    std::string log;
    RuntimeOptions options{.bundles = {bundle}, .log = [&](auto, auto text) { log += text; }};
    const auto get = [&] { Runtime(options).get_merge_kernel(DType::fp16); };
    EXPECT_TRUE(fails(ErrorCode::unavailable, {"needs a driver", older, "KILN_NVRTC"}, get));
    EXPECT_TRUE(mentions(log, {bundle, toolchain + " needs a driver", older}));

    options.no_compile = true;
    EXPECT_TRUE(fails(ErrorCode::not_cached, {toolchain + " needs a driver", older}, get));
    Runtime checker(options);
    EXPECT_EQ(prewarm_merge(checker).failures.size(), 1);
    EXPECT_TRUE(state.loaded_on.empty());
  });
}

TEST_F(Machine, HiprtcOfRocm60CompilesWithItsOwnHeader) {
  set_variable("MOCK_REAL_HIPRTC", Runtime().target({"gfx942"})->compiler().location());
  Runtime runtime({.hiprtc = mocks / "rocm-6.0/lib/libhiprtc.so.6"});
  EXPECT_EQ(runtime.prewarm(dense, DType::fp16, {.target = "gfx942", .decode = "none"}).size(), 1);
}

}  // namespace
}  // namespace kiln::test
