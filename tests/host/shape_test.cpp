#include "tests/host/support.h"

namespace kiln::test {
namespace {

using Shapes = HostTest;

constexpr std::int64_t two_to_31 = std::int64_t{1} << 31;

TEST_F(Shapes, EachLimitIsNamedBeforeAnyCompile) {
  Rig rig(cache_dir);
  const auto refused = [&](const Words& words, const Shape& shape, DType dtype = DType::fp16) {
    EXPECT_TRUE(rejects(words, [&] { rig.get(shape, dtype); }));
    EXPECT_TRUE(rejects(words, [&] { rig.runtime.prewarm(shape, dtype, rig.on_fake); }));
  };
  refused({"q_heads is 0"}, {.head_dim = 64});
  refused({"q_heads is 2147483648", "2147483647"}, {.q_heads = two_to_31, .head_dim = 64});
  refused({"kv_heads is -1"}, {.q_heads = 4, .kv_heads = -1, .head_dim = 64});
  refused({"q_heads (6)", "kv_heads (4)"}, {.q_heads = 6, .kv_heads = 4, .head_dim = 64});
  refused({"head_dim is 0"}, {.q_heads = 1});
  refused({"head_dim is 577", "576"}, {.q_heads = 1, .head_dim = 577});
  refused({"v_head_dim is 577", "576"}, {.q_heads = 1, .head_dim = 64, .v_head_dim = 577});
  refused({"page_size is 0"}, {.topology = Topology::paged, .q_heads = 1, .head_dim = 64});
  refused({"page_size is 2147483648"},
          {.topology = Topology::paged, .q_heads = 1, .head_dim = 64, .page_size = two_to_31});
  refused({"page_size is 16", "dense"}, {.q_heads = 1, .head_dim = 64, .page_size = 16});
  refused({"head_dim is 1", "RoPE"}, {.q_heads = 1, .head_dim = 1, .rope = Rope::neox});
  refused({"mask is 9"}, {.q_heads = 1, .head_dim = 64, .mask = Mask(9)});
  refused({"dtype is int32"}, dense, DType::int32);
  refused({"bf16", "fp16"}, {.q_heads = 1, .head_dim = 64, .kv_dtype = DType::bf16});
  refused({"fp8", "fp32"}, {.q_heads = 1, .head_dim = 64, .kv_dtype = DType::fp8}, DType::fp32);
  EXPECT_TRUE(rejects({"fp8"}, [&] { rig.runtime.get_merge_kernel(DType::fp8, rig.on_fake); }));
  EXPECT_EQ(rig.compiler.compiles + rig.compiler.version_queries, 0);
  EXPECT_FALSE(fs::exists(cache_dir));
}

TEST_F(Shapes, TheLimitsThemselvesAreServed) {
  Rig rig(cache_dir);
  for (const DType dtype : {DType::fp32, DType::fp16, DType::bf16, DType::fp8}) {
    for (const std::int64_t dim : {std::int64_t{1}, max_head_dim}) {
      const Shape shape{Topology::paged, INT32_MAX, 1, dim, dim, INT32_MAX};
      EXPECT_EQ(rig.get(shape, dtype).binaries().size(), 5);
    }
  }
}

TEST_F(Shapes, NormalizeFillsInTheDefaults) {
  const Shape full{
      .q_heads = 8, .kv_heads = 8, .head_dim = 80, .v_head_dim = 80, .kv_dtype = DType::bf16};
  EXPECT_EQ(normalize({.q_heads = 8, .head_dim = 80}, DType::bf16), full);
  EXPECT_EQ(normalize(full, DType::bf16), full);
}

TEST_F(Shapes, DescribeGivesOneLine) {
  EXPECT_EQ(describe(dense, DType::fp32), "dense fp32 4/2 heads d64 full");
  const Shape all{Topology::paged, 32,   8,    192,  128,        16,
                  Mask::window,    true, true, true, Rope::neox, DType::fp8};
  EXPECT_EQ(describe(all, DType::bf16),
            "paged bf16/fp8 32/8 heads d192/128 page 16 window softcap alibi sinks rope neox");
}

template <class Enum>
void expect_round_trips(Enum last, Enum (*parse)(std::string_view)) {
  Words valid{"'nonsense'"};
  for (int i = 0; i <= int(last); ++i) {
    valid.emplace_back(name(Enum(i)));
    EXPECT_EQ(parse(valid.back()), Enum(i));
  }
  EXPECT_TRUE(rejects(valid, [&] { parse("nonsense"); }));
}

TEST_F(Shapes, NamesParseBackAndABadOneListsThem) {
  expect_round_trips(DType::boolean, parse_dtype);
  expect_round_trips(Topology::paged, parse_topology);
  expect_round_trips(Mask::window, parse_mask);
  expect_round_trips(Rope::interleaved, parse_rope);
  EXPECT_EQ(name(ErrorCode::cache), "cache");
  EXPECT_EQ(to_string(Device{}), "cpu");
  EXPECT_EQ(to_string(Device{DeviceKind::cuda, 3}), "cuda:3");
}

TEST_F(Shapes, DTypesParseAsOtherLibrariesSpellThem) {
  EXPECT_EQ(parse_dtype("BF16"), DType::bf16);
  EXPECT_EQ(parse_dtype("bfloat16"), DType::bf16);
  EXPECT_EQ(parse_dtype("torch.half"), DType::fp16);
  EXPECT_EQ(parse_dtype("torch.float8_e4m3fn"), DType::fp8);
  EXPECT_EQ(parse_dtype("float8_e5m2"), DType::fp8_e5m2);
  EXPECT_TRUE(rejects({"e5m2fnuz"}, [] { parse_dtype("float8_e5m2fnuz"); }));
}

TEST_F(Shapes, AContiguousTensorIsRowMajor) {
  EXPECT_EQ(unread_tensor(DType::fp16, {2, 3, 5, 7}).strides,
            (std::array<std::int64_t, 4>{105, 35, 7, 1}));
  EXPECT_TRUE(unread_tensor(DType::fp16, {2, 0}).empty());
  EXPECT_TRUE(rejects({"not 5"}, [] { unread_tensor(DType::fp16, {1, 1, 1, 1, 1}); }));
  EXPECT_TRUE(rejects({"2^63"}, [] { unread_tensor(DType::fp16, {two_to_31, two_to_31, 2}); }));
}

}  // namespace
}  // namespace kiln::test
