#include <latch>

#include "lib/c/handles.h"
#include "tests/c/support.h"

namespace kiln::test {
namespace {

using namespace std::chrono_literals;

class CRuntime : public CTest {
 protected:
  const RuntimeOptions& applied() const {
    const kiln_runtime* handle = runtime;
    return handle->runtime.options();
  }

  static kiln_kernel_info info_of(const kiln_kernel* kernel) {
    auto info = sized<kiln_kernel_info>();
    EXPECT_TRUE(ok(kiln_kernel_get_info(kernel, &info)));
    return info;
  }

  OwnedKernel kernel;
  Owned<kiln_future, kiln_future_destroy> future;
};

TEST_F(CRuntime, EveryOptionArrives) {
  set_variable("KILN_CHECK", "1");
  const std::array bundles{"/b1", "/b2"};
  start({.cache_dir = "/cache",
         .cache_size = 5'000'000,
         .bundles = bundles.data(),
         .bundle_count = 2,
         .remote = "redis://localhost",
         .remote_secret = "secret",
         .remote_timeout_ms = 6,
         .nvrtc = "/nvrtc",
         .hiprtc = "/hiprtc",
         .clang = "/clang",
         .corex = "/corex",
         .worker = "/worker",
         .cpu_isa = "generic",
         .record = "/record",
         .cache_shared = KILN_ON,
         .check = KILN_OFF,
         .memo_capacity = 7,
         .compile_timeout_ms = 8,
         .remote_ca = "/ca"});
  // What is read back makes the same runtime again.
  const auto first = std::move(runtime);
  auto again = sized<kiln_runtime_options>();
  ASSERT_TRUE(ok(kiln_runtime_get_options(first, &again)));
  EXPECT_NE(again.log, nullptr);
  ASSERT_TRUE(ok(kiln_runtime_create(&again, runtime.renew())));

  const RuntimeOptions& o = applied();
  EXPECT_EQ(
      (Words{o.cache_dir, o.bundles.at(0), o.bundles.at(1), o.remote, o.remote_secret, o.nvrtc,
             o.hiprtc, o.clang, o.corex, o.worker, o.cpu_isa, o.record, o.remote_ca}),
      (Words{"/cache", "/b1", "/b2", "redis://localhost", "secret", "/nvrtc", "/hiprtc", "/clang",
             "/corex", "/worker", "generic", "/record", "/ca"}));
  EXPECT_EQ(std::tie(*o.cache_size, *o.remote_timeout, o.memo_capacity, o.compile_timeout),
            std::tuple(5'000'000, 6ms, 7UL, 8ms));
  EXPECT_EQ(std::tie(*o.cache_shared, *o.check, *o.no_compile), std::tuple(true, false, false));
}

TEST_F(CRuntime, ZeroIsTheDefaultAndMinusOneIsNone) {
  set_variable("KILN_CHECK", "1");
  set_variable("KILN_CACHE_SIZE", "1M");
  start({});
  EXPECT_EQ(applied().cache_dir, cache_dir);
  EXPECT_EQ(applied().check, true);
  EXPECT_EQ(applied().cache_size, 1'000'000);
  EXPECT_EQ(applied().memo_capacity, RuntimeOptions().memo_capacity);
  EXPECT_EQ(applied().compile_timeout, RuntimeOptions().compile_timeout);

  start({.cache_size = -1, .memo_capacity = -1});
  EXPECT_EQ(applied().cache_size, 0);
  EXPECT_EQ(applied().memo_capacity, 0);

  ASSERT_TRUE(ok(kiln_runtime_create(nullptr, runtime.renew())));
  EXPECT_EQ(applied().cache_size, 1'000'000);
}

TEST_F(CRuntime, TheEnvironmentCanBeReadBackOrIgnored) {
  set_variable("KILN_NO_COMPILE", "1");
  set_variable("KILN_CACHE_SIZE", "0");
  set_variable("KILN_BUNDLES", "/b1:/b2");
  auto options = sized<kiln_runtime_options>();
  ASSERT_TRUE(ok(kiln_runtime_create(nullptr, runtime.renew())));
  ASSERT_TRUE(ok(kiln_runtime_get_options(runtime, &options)));
  EXPECT_EQ(options.cache_dir, cache_dir);
  EXPECT_EQ(Words(options.bundles, options.bundles + options.bundle_count), (Words{"/b1", "/b2"}));
  EXPECT_EQ(std::tie(options.no_compile, options.check, options.cache_size, options.memo_capacity),
            std::tuple(KILN_ON, KILN_OFF, -1, 256));
  EXPECT_TRUE(options.remote == nullptr && options.log == nullptr);

  start({.read_environment = KILN_OFF});
  ASSERT_TRUE(ok(kiln_runtime_get_options(runtime, &options)));
  EXPECT_NE(options.cache_dir, cache_dir);
  EXPECT_EQ(std::tie(options.no_compile, options.bundle_count, options.read_environment),
            std::tuple(KILN_OFF, 0UL, KILN_OFF));
  EXPECT_TRUE(refuses({"runtime is null"}, kiln_runtime_get_options(nullptr, &options)));
  EXPECT_TRUE(refuses({"options is null"}, kiln_runtime_get_options(runtime, nullptr)));
}

TEST_F(CRuntime, RefusesBadOptions) {
  const auto create = [&](kiln_runtime_options options) {
    options = sized(options);
    return kiln_runtime_create(&options, runtime.renew());
  };
  const char* none = nullptr;
  EXPECT_TRUE(refuses({"cache_size is -2"}, create({.cache_size = -2})));
  EXPECT_TRUE(refuses({"bundles is null"}, create({.bundle_count = 1})));
  EXPECT_TRUE(refuses({"bundles[0] is null"}, create({.bundles = &none, .bundle_count = 1})));
  EXPECT_TRUE(refuses({"reserved is 1"}, create({.reserved = 1})));
  EXPECT_TRUE(refuses({"check is 2"}, create({.check = 2})));
  EXPECT_TRUE(refuses({"compile_timeout is -1"}, create({.compile_timeout_ms = -1})));
}

TEST_F(CRuntime, TheDefaultOneIsCppsAndSurvivesDestroy) {
  ASSERT_TRUE(ok(kiln_default_runtime(runtime.renew())));
  ASSERT_TRUE(ok(kiln_default_runtime(runtime.renew())));
  EXPECT_EQ(&applied(), &default_runtime().options());
  EXPECT_EQ(kiln_version(), version());
}

TEST_F(CRuntime, SaysWhereAKernelCameFrom) {
  start({.no_compile = KILN_ON});
  EXPECT_TRUE(gives(KILN_ERROR_NOT_CACHED, {"kiln prewarm"},
                    kiln_get_kernel(runtime, &small, &on_fake, kernel.renew())));
  start({});
  EXPECT_EQ(info_of(get(small)).compiled, 3);
  EXPECT_EQ(stats().compiles, 3);

  start({.no_compile = KILN_ON});
  const kiln_kernel_info info = info_of(get(small));
  EXPECT_EQ(std::tie(info.binaries, info.compiled), std::tuple(3, 0));
  get(small), get(small);
  const kiln_stats now = stats();
  EXPECT_EQ(std::tie(now.compiles, now.disk_hits, now.memory_hits), std::tuple(0UL, 3UL, 2UL));
}

TEST_F(CRuntime, KernelOptionsChooseTheDeviceAndTheKernels) {
  const auto get_with = [&](kiln_kernel_options options) {
    options = sized(options);
    options.target = "fake";
    return kiln_get_kernel(runtime, &small, &options, kernel.renew());
  };
  ASSERT_TRUE(ok(get_with({.device = {KILN_DEVICE_CUDA, 1}})));
  const kiln_kernel_info info = info_of(kernel);
  EXPECT_STREQ(info.target, "fake");
  EXPECT_EQ(std::tie(info.device.kind, info.device.index), std::tuple(int{KILN_DEVICE_CUDA}, 1));

  ASSERT_TRUE(ok(get_with({.device = {KILN_DEVICE_CUDA, 2}})));
  EXPECT_EQ(info_of(kernel).device.kind, 0);
  const kiln_arguments arguments = small_arguments();
  EXPECT_TRUE(gives(KILN_ERROR_UNAVAILABLE, {"two fake devices"},
                    kiln_kernel_launch(kernel, &arguments, nullptr)));

  EXPECT_TRUE(refuses({"hip:0"}, get_with({.device = {KILN_DEVICE_HIP, 0}})));
  EXPECT_TRUE(refuses({"device.kind is not set"}, get_with({.device = {0, 1}})));
  EXPECT_TRUE(refuses({"prefill", "odd"}, get_with({.prefill = "odd"})));
  EXPECT_TRUE(refuses({"decode"}, get_with({.decode = "odd"})));
}

TEST_F(CRuntime, AFutureCanBePolledAndOutlivesItsRuntime) {
  std::latch go(1);
  fake->tool.while_compiling = [&](const Source&) { go.wait(); };
  ASSERT_TRUE(ok(kiln_get_kernel_async(runtime, &small, &on_fake, future.renew())));
  EXPECT_EQ(kiln_future_wait(future, 0, kernel.renew()), KILN_PENDING);
  EXPECT_EQ(kiln_future_wait(future, 5, kernel.renew()), KILN_PENDING);
  EXPECT_EQ(kernel, nullptr);
  EXPECT_TRUE(refuses({"timeout_ms is -2"}, kiln_future_wait(future, -2, kernel.renew())));

  go.count_down();
  EXPECT_TRUE(ok(kiln_future_wait(future, INT64_MAX, kernel.renew())));
  runtime.renew();
  EXPECT_TRUE(ok(kiln_future_wait(future, 0, kernel.renew())));
  future.renew();
  const kiln_arguments arguments = small_arguments();
  EXPECT_TRUE(ok(kiln_kernel_launch(kernel, &arguments, nullptr)));
}

TEST_F(CRuntime, AFutureGivesItsErrorEachTime) {
  fake->tool.while_compiling = [](const Source&) { throw Error(ErrorCode::compile, "its log"); };
  ASSERT_TRUE(ok(kiln_get_kernel_async(runtime, &small, &on_fake, future.renew())));
  for (const int timeout : {-1, 0}) {
    EXPECT_TRUE(
        gives(KILN_ERROR_COMPILE, {"its log"}, kiln_future_wait(future, timeout, kernel.renew())));
  }
}

TEST_F(CRuntime, ABufferOutlivesItsKernelAndChecksItsBounds) {
  Owned<kiln_buffer, kiln_buffer_destroy> buffer;
  ASSERT_TRUE(ok(kiln_buffer_create(get(small), 4, buffer.renew())));
  runtime.renew();
  std::string text = "-----";
  EXPECT_TRUE(ok(kiln_buffer_upload(buffer, "abcd", 4, nullptr)));
  EXPECT_TRUE(ok(kiln_buffer_download(buffer, text.data(), 3, nullptr)));
  EXPECT_EQ(text, "abc--");
  EXPECT_TRUE(refuses({"is 5", "holds 4"}, kiln_buffer_upload(buffer, text.data(), 5, nullptr)));
  EXPECT_TRUE(refuses({"is 5", "holds 4"}, kiln_buffer_download(buffer, text.data(), 5, nullptr)));
  EXPECT_TRUE(refuses({"to is null"}, kiln_buffer_download(buffer, nullptr, 1, nullptr)));
}

}  // namespace
}  // namespace kiln::test
