// What programs that are already built rely on. These lists may only grow at their ends.
#include <cmath>
#include <numeric>

#include "tests/c/support.h"

extern "C" std::int32_t old_caller(float* x, float* out, std::int64_t tokens);

namespace kiln::test {
namespace {

/// The struct is these fields, in this order, with no padding, and has this size.
template <class Struct, class... Fields>
testing::AssertionResult laid_out(const Struct& s, std::size_t size, const Fields&... fields) {
  std::size_t end = 0;
  const auto follows = [&](const void* field, std::size_t bytes) {
    return field == reinterpret_cast<const char*>(&s) + end && (end += bytes) != 0;
  };
  // NOLINTNEXTLINE(bugprone-sizeof-expression): some fields are pointers.
  if ((follows(&fields, sizeof(Fields)) && ...) && end == size && size == sizeof(s)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "it differs from byte " << end << " of " << sizeof(s);
}

TEST(CAbi, FieldsStayWhereTheyAre) {
  const kiln_tensor t{};
  EXPECT_TRUE(
      laid_out(t, 88, t.data, t.dtype, t.device.kind, t.device.index, t.rank, t.shape, t.strides));
  const kiln_runtime_options r{};
  EXPECT_TRUE(laid_out(r, 176, r.struct_size, r.cache_dir, r.cache_size, r.bundles, r.bundle_count,
                       r.remote, r.remote_secret, r.remote_timeout_ms, r.nvrtc, r.hiprtc, r.clang,
                       r.corex, r.worker, r.cpu_isa, r.record, r.cache_shared, r.check,
                       r.no_compile, r.memo_capacity, r.compile_timeout_ms, r.log, r.log_user,
                       r.remote_ca, r.read_environment, r.reserved));
  const kiln_stats n{};
  EXPECT_TRUE(laid_out(n, 56, n.struct_size, n.compiles, n.disk_hits, n.bundle_hits, n.remote_hits,
                       n.memory_hits, n.compile_seconds));
  const kiln_variant_parameter x{};
  EXPECT_TRUE(laid_out(x, 24, x.name, x.axes, x.dtype, x.reserved));
  const kiln_variant_source v{};
  EXPECT_TRUE(laid_out(v, 56, v.struct_size, v.score, v.mask, v.first_key, v.last_key, v.parameters,
                       v.parameter_count));
  const kiln_shape s{};
  EXPECT_TRUE(laid_out(s, 128, s.struct_size, s.q_heads, s.kv_heads, s.head_dim, s.v_head_dim,
                       s.page_size, s.topology, s.dtype, s.kv_dtype, s.mask, s.rope, s.softcap,
                       s.alibi, s.sinks, s.variant, s.out_dtype, s.sparse, s.index_block,
                       s.scale_group, s.kv_tail, s.scale_dtype, s.reserved));
  const kiln_kernel_options k{};
  EXPECT_TRUE(laid_out(k, 40, k.struct_size, k.target, k.device, k.prefill, k.decode));
  const kiln_kernel_info i{};
  EXPECT_TRUE(laid_out(i, 32, i.struct_size, i.target, i.device, i.binaries, i.compiled));
  const kiln_arguments a{};
  EXPECT_TRUE(laid_out(
      a, 3104, a.struct_size, a.q, a.k, a.v, a.out, a.lse, a.cu_seqlens_q, a.cu_seqlens_k,
      a.block_table, a.cache_lens, a.k_new, a.v_new, a.has_scale, a.scale, a.softcap, a.has_window,
      a.window_left, a.window_right, a.alibi_slopes, a.sinks, a.rope_cos, a.rope_sin,
      a.q_scale_tensor, a.k_scale_tensor, a.v_scale_tensor, a.q_scale, a.k_scale, a.v_scale,
      a.num_splits, a.batch_invariant, a.reserved, a.workspace, a.workspace_size, a.variant_values,
      a.zero_padding_out, a.zero_padding_lse, a.schedule, a.table_rows, a.table_starts,
      a.out_scale_tensor, a.out_scale, a.query_block, a.q_tail, a.k_group_scales, a.v_group_scales,
      a.k_tail, a.v_tail, a.key_indices, a.index_lens, a.extra_indices, a.extra_lens, a.extra_k,
      a.extra_k_group_scales, a.extra_k_tail, a.max_logits));
  const kiln_schedule plan{};
  EXPECT_TRUE(laid_out(plan, 208, plan.memory, plan.size, plan.made_for));
  const kiln_launch_bounds b{};
  EXPECT_TRUE(laid_out(b, 40, b.struct_size, b.batch, b.q_tokens, b.kv_tokens, b.num_splits,
                       b.batch_invariant));
  const kiln_write_arguments c{};
  EXPECT_TRUE(laid_out(c, 984, c.struct_size, c.k, c.v, c.k_cache, c.v_cache, c.slots,
                       c.k_scale_tensor, c.v_scale_tensor, c.k_scale, c.v_scale, c.k_group_scales,
                       c.v_group_scales, c.k_tail, c.v_tail));
  const kiln_quantize_arguments z{};
  EXPECT_TRUE(laid_out(z, 280, z.struct_size, z.x, z.out, z.scale_tensor, z.scale, z.hadamard));
  const kiln_merge_arguments m{};
  EXPECT_TRUE(laid_out(m, 536, m.struct_size, m.out_a, m.lse_a, m.out_b, m.lse_b, m.out, m.lse));
  const kiln_prewarm_options p{};
  EXPECT_TRUE(laid_out(p, 96, p.struct_size, p.files, p.file_count, p.shape, p.kernel_options, p.tp,
                       p.merge, p.jobs, p.progress, p.progress_user, p.engine, p.write_cache,
                       p.quantize, p.kv_format));
  const kiln_prewarm_report w{};
  EXPECT_TRUE(laid_out(w, 40, w.struct_size, w.kernels, w.failed, w.compiled, w.cached));
}

TEST(CAbi, ConstantsKeepTheirValues) {
  const auto count_from = [](int first, const std::vector<int>& constants) {
    std::vector<int> expected(constants.size());
    std::iota(expected.begin(), expected.end(), first);
    EXPECT_EQ(constants, expected);
  };
  count_from(0, {KILN_OK, KILN_ERROR_INVALID_ARGUMENT, KILN_ERROR_LAYOUT, KILN_ERROR_UNAVAILABLE,
                 KILN_ERROR_COMPILE, KILN_ERROR_WORKER, KILN_ERROR_DRIVER, KILN_ERROR_CACHE,
                 KILN_ERROR_NOT_CACHED, KILN_ERROR_OUT_OF_MEMORY, KILN_ERROR_CANCELLED,
                 KILN_ERROR_INTERNAL, KILN_PENDING});
  count_from(-1, {KILN_OFF, KILN_DEFAULT, KILN_ON});
  count_from(1,
             {KILN_DTYPE_FP32, KILN_DTYPE_FP16, KILN_DTYPE_BF16, KILN_DTYPE_FP8, KILN_DTYPE_INT32,
              KILN_DTYPE_INT64, KILN_DTYPE_BOOL, KILN_DTYPE_UINT8, KILN_DTYPE_FP8_E5M2,
              KILN_DTYPE_FP8_E4M3FNUZ, KILN_DTYPE_INT8, KILN_DTYPE_FP4, KILN_DTYPE_UE8M0});
  count_from(1, {KILN_SPARSE_NONE, KILN_SPARSE_KEYS, KILN_SPARSE_SLOTS, KILN_SPARSE_BLOCKS});
  count_from(1, {KILN_DEVICE_CPU, KILN_DEVICE_CUDA, KILN_DEVICE_HIP, KILN_DEVICE_EXTERNAL});
  count_from(1, {KILN_LOG_WARNING, KILN_LOG_INFO});
  count_from(1, {KILN_TOPOLOGY_DENSE, KILN_TOPOLOGY_VARLEN, KILN_TOPOLOGY_PAGED});
  count_from(1, {KILN_MASK_FULL, KILN_MASK_CAUSAL, KILN_MASK_WINDOW});
  count_from(1, {KILN_ROPE_NONE, KILN_ROPE_NEOX, KILN_ROPE_INTERLEAVED});
}

TEST(CAbi, AnOldProgramGetsTheDefaultsForWhatItLacks) {
  // The second token scores 0 against the first, and 64 / 16 / sqrt(64) against itself.
  constexpr int row = 8 * 64;
  std::vector<float> x(2 * row, 0), out(x.size(), -1);
  std::fill(x.begin() + row, x.end(), 0.25F);
  ASSERT_TRUE(ok(old_caller(x.data(), out.data(), 2)));
  EXPECT_EQ(out.front(), 0);
  EXPECT_NEAR(out.back(), 0.25 / (1 + std::exp(-0.5)), 1e-6);
}

/// As a later release might declare it.
template <class Struct>
struct Newer {
  explicit Newer(Struct value) : known(value) { known.struct_size = sizeof(Newer); }

  Struct known;
  std::array<std::int64_t, 2> added{};
};

using CSizes = CTest;

TEST_F(CSizes, ANewerStructWorksUntilItSetsANewField) {
  Newer shape(small);
  Newer arguments(small_arguments());
  OwnedKernel kernel = get(shape.known);
  EXPECT_TRUE(ok(kiln_kernel_launch(kernel, &arguments.known, nullptr)));

  shape.added[1] = arguments.added[0] = 1;
  EXPECT_TRUE(refuses({"arguments sets a field", "upgrade the library"},
                      kiln_kernel_launch(kernel, &arguments.known, nullptr)));
  EXPECT_TRUE(refuses({"shape sets a field at byte " + std::to_string(sizeof(small) + 8)},
                      kiln_get_kernel(runtime, &shape.known, &on_fake, kernel.renew())));
  EXPECT_EQ(fake->devices[0]->launches, 1);
}

TEST_F(CSizes, AResultFillsJustTheCallersStruct) {
  get(small);
  Newer newer(kiln_stats{});
  newer.added = {7, 7};
  ASSERT_TRUE(ok(kiln_runtime_stats(runtime, &newer.known)));
  EXPECT_EQ(newer.known.struct_size, sizeof(newer));
  EXPECT_EQ(newer.known.compiles, 3);
  EXPECT_EQ(newer.added, (std::array<std::int64_t, 2>{}));

  kiln_stats older{.struct_size = offsetof(kiln_stats, disk_hits), .disk_hits = 7};
  ASSERT_TRUE(ok(kiln_runtime_stats(runtime, &older)));
  EXPECT_EQ(older.compiles, 3);
  EXPECT_EQ(older.disk_hits, 7);
}

TEST_F(CSizes, ASizeThatNoStructHasIsRefused) {
  for (const std::size_t size : {0UL, sizeof(void*), 20UL, 1UL << 20, SIZE_MAX}) {
    const std::string stated = "struct_size is " + std::to_string(size);
    const kiln_shape shape{.struct_size = size};
    EXPECT_TRUE(refuses({"shape." + stated, "sizeof"},
                        kiln_get_kernel(runtime, &shape, nullptr, OwnedKernel().renew())));
    kiln_stats stats{.struct_size = size};
    EXPECT_TRUE(refuses({"stats." + stated}, kiln_runtime_stats(runtime, &stats)));
  }
}

}  // namespace
}  // namespace kiln::test
