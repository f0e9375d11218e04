#include <cmath>

#include "tests/c/support.h"

namespace kiln::test {
namespace {

class CLaunch : public CTest {
 protected:
  kiln_arguments full_arguments() {
    constexpr auto fp8 = KILN_DTYPE_FP8, fp32 = KILN_DTYPE_FP32;
    return sized<kiln_arguments>({.q = tensor(fp8, {5, 4, 64}),
                                  .k = tensor(fp8, {9, 16, 2, 64}),
                                  .v = tensor(fp8, {9, 16, 2, 32}),
                                  .out = tensor(KILN_DTYPE_BF16, {5, 4, 32}),
                                  .lse = tensor(fp32, {5, 4}),
                                  .cu_seqlens_q = tensor(KILN_DTYPE_INT32, {4}),
                                  .block_table = tensor(KILN_DTYPE_INT64, {3, 3}),
                                  .cache_lens = tensor(KILN_DTYPE_INT32, {3}),
                                  .k_new = tensor(fp8, {5, 2, 64}),
                                  .v_new = tensor(fp8, {5, 2, 32}),
                                  .has_scale = KILN_ON,
                                  .scale = 0.5,
                                  .softcap = 30,
                                  .has_window = KILN_ON,
                                  .window_left = 11,
                                  .window_right = -1,
                                  .alibi_slopes = tensor(fp32, {4}),
                                  .sinks = tensor(fp32, {4}),
                                  .rope_cos = tensor(fp32, {48, 8}),
                                  .rope_sin = tensor(fp32, {48, 8}),
                                  .q_scale = 2,
                                  .k_scale = 3,
                                  .v_scale = 4,
                                  .num_splits = 6,
                                  .batch_invariant = KILN_ON,
                                  .workspace = tensor(fp8, {1}).data,
                                  .workspace_size = 1 << 30});
  }

  const kiln_shape full = sized<kiln_shape>({.q_heads = 4,
                                             .kv_heads = 2,
                                             .head_dim = 64,
                                             .v_head_dim = 32,
                                             .page_size = 16,
                                             .topology = KILN_TOPOLOGY_PAGED,
                                             .dtype = KILN_DTYPE_FP8,
                                             .mask = KILN_MASK_WINDOW,
                                             .rope = KILN_ROPE_INTERLEAVED,
                                             .softcap = KILN_ON,
                                             .alibi = KILN_ON,
                                             .sinks = KILN_ON});
};

void expect_same(std::initializer_list<std::pair<Tensor, kiln_tensor>> pairs) {
  for (const auto& [got, given] : pairs) {
    EXPECT_EQ(got.data, given.data);
    EXPECT_EQ(got.rank, given.rank);
    EXPECT_EQ(got.shape, std::to_array(given.shape));
    EXPECT_EQ(got.strides, std::to_array(given.strides));
  }
}

TEST_F(CLaunch, EveryArgumentArrives) {
  const OwnedKernel kernel = get(full, "spy");
  EXPECT_EQ(describe(spy->made.first, spy->made.second),
            "paged fp8 4/2 heads d64/32 page 16 window softcap alibi sinks rope interleaved");
  kiln_arguments a = full_arguments();
  a.k.strides[0] *= 2;
  ASSERT_TRUE(ok(kiln_kernel_launch(kernel, &a, &a)));
  const Arguments& got = spy->launched;
  expect_same({{got.q, a.q}, {got.k, a.k}, {got.v, a.v}, {got.out, a.out}, {got.lse, a.lse}});
  expect_same({{got.cu_seqlens_q, a.cu_seqlens_q}, {got.k_new, a.k_new}, {got.v_new, a.v_new}});
  expect_same({{got.block_table, a.block_table}, {got.cache_lens, a.cache_lens}});
  expect_same({{got.alibi_slopes, a.alibi_slopes}, {got.sinks, a.sinks}});
  expect_same({{got.rope_cos, a.rope_cos}, {got.rope_sin, a.rope_sin}});
  EXPECT_EQ(got.block_table.dtype, DType::int64);
  EXPECT_EQ(got.window, (Window{11, -1}));
  EXPECT_EQ(std::tie(*got.scale, got.softcap), std::tuple(0.5, 30));
  EXPECT_EQ(std::tie(got.q_scale.value, got.k_scale.value, got.v_scale.value), std::tuple(2, 3, 4));
  EXPECT_EQ(std::tie(got.num_splits, got.batch_invariant), std::tuple(6, true));
  EXPECT_EQ(std::tie(got.workspace.data, got.workspace.size),
            std::tie(a.workspace, a.workspace_size));
  EXPECT_EQ(spy->stream, &a);

  a.q_scale = a.k_scale = a.v_scale = 0;
  for (kiln_tensor* scale : {&a.q_scale_tensor, &a.k_scale_tensor, &a.v_scale_tensor}) {
    *scale = tensor(KILN_DTYPE_FP32, {2});
  }
  ASSERT_TRUE(ok(kiln_kernel_launch(kernel, &a, nullptr)));
  expect_same({{got.q_scale.tensor, a.q_scale_tensor},
               {got.k_scale.tensor, a.k_scale_tensor},
               {got.v_scale.tensor, a.v_scale_tensor}});
}

TEST_F(CLaunch, ZeroPaddingArrives) {
  for (kiln_switch kiln_arguments::* field :
       {&kiln_arguments::zero_padding_out, &kiln_arguments::zero_padding_lse}) {
    kiln_arguments a = full_arguments();
    a.*field = KILN_ON;
    EXPECT_TRUE(
        refuses({"zero_padding is given"}, kiln_kernel_launch(get(full, "spy"), &a, nullptr)));
  }
}

TEST_F(CLaunch, SoDoThoseOfVarlen) {
  kiln_shape shape = small;
  shape.topology = KILN_TOPOLOGY_VARLEN;
  shape.kv_dtype = KILN_DTYPE_FP8;
  const kiln_tensor q = tensor(KILN_DTYPE_FP16, {5, 4, 64}), k = tensor(KILN_DTYPE_FP8, {7, 2, 64});
  auto a = sized<kiln_arguments>({.q = q, .k = k, .v = k, .out = q});
  a.cu_seqlens_q = tensor(KILN_DTYPE_INT32, {3});
  a.cu_seqlens_k = tensor(KILN_DTYPE_INT32, {3});
  ASSERT_TRUE(ok(kiln_kernel_launch(get(shape, "spy"), &a, nullptr)));
  expect_same({{spy->launched.cu_seqlens_k, a.cu_seqlens_k}});
}

TEST_F(CLaunch, ZeroIsAScaleOrAWindowOnlyWithItsSwitch) {
  kiln_shape shape = small;
  shape.mask = KILN_MASK_WINDOW;
  const OwnedKernel kernel = get(shape, "spy");
  kiln_arguments a = small_arguments();
  ASSERT_TRUE(ok(kiln_kernel_launch(kernel, &a, nullptr)));
  EXPECT_EQ(spy->launched.scale, std::nullopt);
  EXPECT_EQ(spy->launched.window, (Window{-1, -1}));

  a.has_scale = a.has_window = KILN_ON;
  ASSERT_TRUE(ok(kiln_kernel_launch(kernel, &a, nullptr)));
  EXPECT_EQ(spy->launched.scale, 0);
  EXPECT_EQ(spy->launched.window, (Window{0, 0}));
}

TEST_F(CLaunch, NamesTheArgumentAtFault) {
  const OwnedKernel kernel = get(small);
  const auto check = [&](const char* argument, const char* text, void (*spoil)(kiln_arguments&),
                         kiln_status status = KILN_ERROR_INVALID_ARGUMENT) {
    kiln_arguments a = small_arguments();
    spoil(a);
    EXPECT_TRUE(gives(status, {text}, kiln_kernel_launch(kernel, &a, nullptr)));
    EXPECT_STREQ(kiln_last_error_argument(), argument);
  };
  check("k", "k is missing", [](auto& a) { a.k = {}; });
  check("q", "q has dtype 0; use one of the KILN_DTYPE_*", [](auto& a) { a.q.dtype = 0; });
  check("q", "q has dtype 258", [](auto& a) { a.q.dtype += 256; });
  check("v", "v has device.kind 0", [](auto& a) { a.v.device = {}; });
  check("v", "v is on cuda:1", [](auto& a) { a.v.device.index = 1; });
  check("out", "out has rank 5", [](auto& a) { a.out.rank = 5; });
  check("lse", "lse has rank 0", [](auto& a) { a.lse.data = a.out.data; });
  check("scale", "has_scale is off", [](auto& a) { a.scale = 0.5; });
  check("window", "(3, 0), but has_window is off", [](auto& a) { a.window_left = 3; });
  check("reserved", "reserved is 1", [](auto& a) { a.reserved = 1; });
  check("", "batch_invariant is 2; use KILN_ON", [](auto& a) { a.batch_invariant = 2; });
  check("q", "last stride", [](auto& a) { a.q.strides[3] = 0; }, KILN_ERROR_LAYOUT);
  EXPECT_EQ(fake->devices[0]->launches, 0);
}

TEST_F(CLaunch, NeitherAllocatesNorLocks) {
  const OwnedKernel kernel = get(full);
  const kiln_arguments a = full_arguments();
  kiln_status status = -1;
  const auto launch = [&] { status = kiln_kernel_launch(kernel, &a, nullptr); };
  EXPECT_EQ(allocations_in(launch), 0);
  EXPECT_EQ(locks_in(launch), 0);
  EXPECT_TRUE(ok(status));

  EXPECT_GT(allocations_in([&] { get(full); }), 0);
  EXPECT_GT(locks_in([&] { stats(); }), 0);
}

TEST_F(CLaunch, SizesTheWorkspace) {
  const OwnedKernel kernel = get(full);
  kiln_arguments a = full_arguments();
  ASSERT_TRUE(ok(kiln_kernel_workspace_size_for(kernel, &a, &a.workspace_size)));
  EXPECT_TRUE(ok(kiln_kernel_launch(kernel, &a, nullptr)));
  --a.workspace_size;
  EXPECT_TRUE(refuses({"workspace"}, kiln_kernel_launch(kernel, &a, nullptr)));

  const auto bounds = sized<kiln_launch_bounds>(
      {.batch = 3, .q_tokens = 5, .kv_tokens = 7, .num_splits = 6, .batch_invariant = KILN_ON});
  ASSERT_TRUE(ok(kiln_kernel_workspace_size(kernel, &bounds, &a.workspace_size)));
  EXPECT_TRUE(ok(kiln_kernel_launch(kernel, &a, nullptr)));

  ASSERT_TRUE(ok(kiln_kernel_workspace_size(get(small, "spy"), &bounds, &a.workspace_size)));
  const auto [batch, q_tokens, kv_tokens, splits, invariant] = spy->asked;
  EXPECT_EQ(std::tie(batch, q_tokens, kv_tokens, splits, invariant), std::tuple(3, 5, 7, 6, true));
}

TEST(CMerge, WeighsTwoResultsOnTheCpu) {
  kiln_runtime* runtime = nullptr;
  ASSERT_TRUE(ok(kiln_default_runtime(&runtime)));
  const auto on_cpu = sized<kiln_kernel_options>({.device = {KILN_DEVICE_CPU}});
  Owned<kiln_merge_kernel, kiln_merge_kernel_destroy> kernel;
  ASSERT_TRUE(ok(kiln_get_merge_kernel(runtime, KILN_DTYPE_FP32, &on_cpu, kernel.renew())));

  const auto view = [&](float& value, int rank) {
    return kiln_tensor{&value, KILN_DTYPE_FP32, on_cpu.device, rank, {1, 1}, {1, 1}};
  };
  float out_a = 4, lse_a = 0, out_b = 8, lse_b = std::log(3.0F), out = 0, lse = 0;
  const auto a = sized<kiln_merge_arguments>({.out_a = view(out_a, 2),
                                              .lse_a = view(lse_a, 1),
                                              .out_b = view(out_b, 2),
                                              .lse_b = view(lse_b, 1),
                                              .out = view(out, 2),
                                              .lse = view(lse, 1)});
  ASSERT_TRUE(ok(kiln_merge_kernel_launch(kernel, &a, nullptr)));
  EXPECT_NEAR(out, 7, 1e-5);
  EXPECT_NEAR(lse, std::log(4.0), 1e-5);
}

TEST(CWrite, QuantisesARowIntoItsSlotOnTheCpu) {
  kiln_runtime* runtime = nullptr;
  ASSERT_TRUE(ok(kiln_default_runtime(&runtime)));
  const auto on_cpu = sized<kiln_kernel_options>({.device = {KILN_DEVICE_CPU}});
  auto shape = sized<kiln_shape>({.q_heads = 1,
                                  .head_dim = 1,
                                  .page_size = 2,
                                  .topology = KILN_TOPOLOGY_PAGED,
                                  .dtype = KILN_DTYPE_FP16,
                                  .kv_dtype = KILN_DTYPE_FP8_E5M2});
  Owned<kiln_write_kernel, kiln_write_kernel_destroy> kernel;
  ASSERT_TRUE(ok(kiln_get_write_kernel(runtime, &shape, &on_cpu, kernel.renew())));

  std::uint16_t one = 0x3c00;
  std::int32_t slot = 3;
  std::array<std::uint8_t, 4> keys{}, values{};
  const kiln_tensor row{&one, KILN_DTYPE_FP16, on_cpu.device, 3, {1, 1, 1}, {1, 1, 1}};
  const auto pool = [&](void* data) {
    return kiln_tensor{data, shape.kv_dtype, on_cpu.device, 4, {2, 2, 1, 1}, {2, 1, 1, 1}};
  };
  const auto a =
      sized<kiln_write_arguments>({.k = row,
                                   .v = row,
                                   .k_cache = pool(keys.data()),
                                   .v_cache = pool(values.data()),
                                   .slots = {&slot, KILN_DTYPE_INT32, on_cpu.device, 1, {1}, {1}},
                                   .v_scale = 0.5F});
  ASSERT_TRUE(ok(kiln_write_kernel_launch(kernel, &a, nullptr)));
  EXPECT_EQ(keys, (std::array<std::uint8_t, 4>{0, 0, 0, 0x3c}));
  EXPECT_EQ(values, (std::array<std::uint8_t, 4>{0, 0, 0, 0x40}));

  shape.rope = KILN_ROPE_NEOX;
  shape.head_dim = 2;
  EXPECT_TRUE(
      refuses({"no RoPE"}, kiln_get_write_kernel(runtime, &shape, &on_cpu, kernel.renew())));
}

TEST(CQuantize, TransformsAndScalesARowOnTheCpu) {
  kiln_runtime* runtime = nullptr;
  ASSERT_TRUE(ok(kiln_default_runtime(&runtime)));
  const auto on_cpu = sized<kiln_kernel_options>({.device = {KILN_DEVICE_CPU}});
  Owned<kiln_quantize_kernel, kiln_quantize_kernel_destroy> kernel;
  ASSERT_TRUE(ok(kiln_get_quantize_kernel(runtime, KILN_DTYPE_FP32, &on_cpu, kernel.renew())));

  alignas(16) std::array<float, 16> row{0, 2};
  alignas(8) std::array<std::uint8_t, 16> codes{};
  const auto view = [&](void* data, kiln_dtype dtype) {
    return kiln_tensor{data, dtype, on_cpu.device, 3, {1, 1, 16}, {16, 16, 1}};
  };
  const auto a = sized<kiln_quantize_arguments>({.x = view(row.data(), KILN_DTYPE_FP32),
                                                 .out = view(codes.data(), KILN_DTYPE_FP8),
                                                 .scale = 0.5F,
                                                 .hadamard = KILN_ON});
  ASSERT_TRUE(ok(kiln_quantize_kernel_launch(kernel, &a, nullptr)));
  constexpr std::uint8_t one = 0x38, minus_one = 0xb8;
  for (std::size_t i = 0; i < codes.size(); ++i) EXPECT_EQ(codes[i], i % 2 == 0 ? one : minus_one);
  EXPECT_TRUE(refuses({"cannot be quantized"},
                      kiln_get_quantize_kernel(runtime, KILN_DTYPE_FP8, &on_cpu, kernel.renew())));
}

TEST_F(CLaunch, AScheduleIsFilledAndThenChecked) {
  const OwnedKernel kernel = get(full);
  kiln_arguments a = full_arguments();
  const auto bounds = sized<kiln_launch_bounds>({.batch = 3, .q_tokens = 5});
  std::size_t bytes = 0;
  ASSERT_EQ(kiln_kernel_schedule_size(kernel, &bounds, &bytes), KILN_OK);
  kiln_schedule schedule{};
  a.schedule = &schedule;
  EXPECT_EQ(kiln_kernel_launch(kernel, &a, nullptr), KILN_ERROR_INVALID_ARGUMENT);
  EXPECT_STREQ(kiln_last_error_argument(), "schedule");

  a.schedule = nullptr;
  void* memory = tensor(KILN_DTYPE_FP8, {1}).data;
  ASSERT_EQ(kiln_kernel_schedule(kernel, &a, memory, bytes, nullptr, &schedule), KILN_OK)
      << kiln_last_error();
  a.schedule = &schedule;
  EXPECT_EQ(kiln_kernel_launch(kernel, &a, nullptr), KILN_OK) << kiln_last_error();
  a.window_left = 12;
  EXPECT_EQ(kiln_kernel_launch(kernel, &a, nullptr), KILN_ERROR_INVALID_ARGUMENT);
  EXPECT_STREQ(kiln_last_error(),
               "schedule does not fit this call: its window to the left is 11, and the "
               "call's is 12");
}

}  // namespace
}  // namespace kiln::test
