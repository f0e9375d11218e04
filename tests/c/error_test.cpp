#include <thread>

#include "tests/c/support.h"

namespace kiln::test {
namespace {

using CErrors = CTest;

TEST_F(CErrors, ANullPointerIsNamed) {
  const auto is_null = [](const std::string& name, kiln_status status) {
    EXPECT_TRUE(refuses({name + " is null"}, status));
  };
  const OwnedKernel kernel = get(small);
  kiln_kernel* got = nullptr;
  kiln_future* future = nullptr;
  kiln_merge_kernel* merge = nullptr;
  kiln_buffer* buffer = nullptr;
  std::size_t bytes = 0;
  void* data = nullptr;
  is_null("tensor", kiln_tensor_fill_strides(nullptr));
  is_null("runtime", kiln_runtime_create(nullptr, nullptr));
  is_null("runtime", kiln_default_runtime(nullptr));
  is_null("runtime", kiln_runtime_stats(nullptr, nullptr));
  is_null("stats", kiln_runtime_stats(runtime, nullptr));
  is_null("runtime", kiln_get_kernel(nullptr, &small, nullptr, &got));
  is_null("shape", kiln_get_kernel(runtime, nullptr, nullptr, &got));
  is_null("kernel", kiln_get_kernel(runtime, &small, nullptr, nullptr));
  is_null("runtime", kiln_get_kernel_async(nullptr, &small, nullptr, &future));
  is_null("future", kiln_get_kernel_async(runtime, &small, nullptr, nullptr));
  is_null("future", kiln_future_wait(nullptr, 0, &got));
  is_null("kernel", kiln_kernel_get_info(nullptr, nullptr));
  is_null("info", kiln_kernel_get_info(kernel, nullptr));
  is_null("kernel", kiln_kernel_launch(nullptr, nullptr, nullptr));
  is_null("arguments", kiln_kernel_launch(kernel, nullptr, nullptr));
  is_null("kernel", kiln_kernel_workspace_size(nullptr, nullptr, &bytes));
  is_null("bounds", kiln_kernel_workspace_size(kernel, nullptr, &bytes));
  is_null("kernel", kiln_kernel_workspace_size_for(nullptr, nullptr, &bytes));
  is_null("bytes", kiln_kernel_workspace_size_for(kernel, nullptr, nullptr));
  is_null("runtime", kiln_get_merge_kernel(nullptr, KILN_DTYPE_FP16, nullptr, &merge));
  is_null("kernel", kiln_merge_kernel_launch(nullptr, nullptr, nullptr));
  is_null("runtime", kiln_prewarm(nullptr, nullptr, nullptr));
  is_null("options", kiln_prewarm(runtime, nullptr, nullptr));
  is_null("kernel", kiln_buffer_create(nullptr, 1, &buffer));
  is_null("buffer", kiln_buffer_data(nullptr, &data));
  is_null("buffer", kiln_buffer_upload(nullptr, &bytes, 1, nullptr));
  is_null("buffer", kiln_buffer_download(nullptr, &bytes, 1, nullptr));
}

TEST_F(CErrors, ABadShapeIsNamedAndLeavesNoHandle) {
  const OwnedKernel stale = get(small);
  const auto check = [&](const char* text, void (*spoil)(kiln_shape&)) {
    kiln_shape shape = small;
    spoil(shape);
    kiln_kernel* kernel = stale;
    EXPECT_TRUE(refuses({text}, kiln_get_kernel(runtime, &shape, &on_fake, &kernel)));
    EXPECT_EQ(kernel, nullptr);
  };
  check("dtype is not set", [](auto& s) { s.dtype = 0; });
  check("dtype is int32", [](auto& s) { s.dtype = KILN_DTYPE_INT32; });
  check("kv_dtype is -1; use one of the KILN_DTYPE_*", [](auto& s) { s.kv_dtype = -1; });
  check("topology is 257", [](auto& s) { s.topology = 257; });
  check("mask is 4", [](auto& s) { s.mask = 4; });
  check("rope is -2147483648", [](auto& s) { s.rope = INT32_MIN; });
  check("softcap is 50; use KILN_ON", [](auto& s) { s.softcap = 50; });
  check("multiple of kv_heads", [](auto& s) { s.kv_heads = 3; });
}

TEST_F(CErrors, NoExceptionGetsOut) {
  const OwnedKernel kernel = get(small, "spy");
  const kiln_arguments arguments = small_arguments();
  const auto throwing = [&](const auto& exception) {
    spy->while_launching = [&] { throw exception; };
    return kiln_kernel_launch(kernel, &arguments, nullptr);
  };
  EXPECT_TRUE(gives(KILN_ERROR_OUT_OF_MEMORY, {"out of memory"}, throwing(std::bad_alloc())));
  EXPECT_TRUE(gives(KILN_ERROR_INTERNAL, {"odd"}, throwing(std::logic_error("odd"))));
  EXPECT_TRUE(gives(KILN_ERROR_INTERNAL, {"unknown type"}, throwing(7)));

  const std::string log(100'000, 'x');
  for (auto code = ErrorCode{}; name(code) != "invalid"; code = ErrorCode(int(code) + 1)) {
    EXPECT_EQ(kiln_status_name(throwing(Error(code, log))), name(code));
    EXPECT_EQ(kiln_last_error(), log);
  }
}

TEST_F(CErrors, EachThreadKeepsItsLastFailure) {
  kiln_tensor_fill_strides(nullptr);
  const char* message = kiln_last_error();
  std::thread([] {
    EXPECT_STREQ(kiln_last_error(), "");
    EXPECT_TRUE(refuses({"runtime is null"}, kiln_default_runtime(nullptr)));
  }).join();
  get(small);
  EXPECT_EQ(kiln_last_error(), message);
  EXPECT_STREQ(message, "tensor is null");
}

TEST_F(CErrors, EveryStatusHasAName) {
  EXPECT_STREQ(kiln_status_name(KILN_OK), "ok");
  EXPECT_STREQ(kiln_status_name(KILN_PENDING), "pending");
  EXPECT_STREQ(kiln_status_name(KILN_PENDING + 1), "unknown");
  EXPECT_STREQ(kiln_status_name(-1), "unknown");
}

TEST_F(CErrors, StridesNeedARankAndMustFit) {
  kiln_tensor view{.rank = 3, .shape = {2, 3, 5, -7}};
  ASSERT_TRUE(ok(kiln_tensor_fill_strides(&view)));
  EXPECT_EQ(std::to_array(view.strides), (std::array<std::int64_t, 4>{15, 5, 1, 0}));
  view.shape[1] = INT64_MAX;
  EXPECT_TRUE(refuses({"2^63"}, kiln_tensor_fill_strides(&view)));
  view.rank = 5;
  EXPECT_TRUE(refuses({"rank 5"}, kiln_tensor_fill_strides(&view)));
}

}  // namespace
}  // namespace kiln::test
