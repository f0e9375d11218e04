#include <cmath>

#include "tests/c/support.h"

namespace kiln::test {
namespace {

class CVariant : public CTest {
 protected:
  CVariant() { EXPECT_TRUE(ok(kiln_variant_values_create(values.renew()))); }

  kiln_status create(kiln_variant_source source) {
    source = sized(source);
    return kiln_variant_create(&source, variant.renew());
  }

  kiln_shape with_variant() const {
    kiln_shape shape = small;
    shape.variant = variant;
    return shape;
  }

  /// Makes a variant whose one name is too long for a string to hold in place.
  void create_prefix() {
    const kiln_variant_parameter prefix{.name = long_name, .dtype = KILN_DTYPE_INT32};
    const std::string mask = std::string("kv_idx < ") + long_name;
    EXPECT_TRUE(ok(create({.mask = mask.c_str(), .parameters = &prefix, .parameter_count = 1})));
  }

  kiln_status launch(const kiln_kernel* kernel) {
    kiln_arguments arguments = plain;
    arguments.variant_values = values;
    return kiln_kernel_launch(kernel, &arguments, nullptr);
  }

  static constexpr auto long_name = "tokens_in_the_shared_prefix";
  const kiln_arguments plain = small_arguments();
  Owned<kiln_variant, kiln_variant_destroy> variant;
  Owned<kiln_variant_values, kiln_variant_values_destroy> values;
};

TEST_F(CVariant, MapsItsBlocksAndAttendsToThem) {
  ASSERT_TRUE(ok(create({.mask = "kv_idx >= 3"})));
  const auto shape = sized<kiln_shape>({.q_heads = 1,
                                        .head_dim = 1,
                                        .dtype = KILN_DTYPE_FP32,
                                        .variant = variant,
                                        .sparse = KILN_SPARSE_BLOCKS,
                                        .index_block = 2});
  const OwnedKernel kernel = get(shape, "cpu");

  const auto view = [](void* data, kiln_dtype dtype, int rank, std::int64_t keys,
                       std::int64_t entries) {
    return kiln_tensor{data, dtype, {KILN_DEVICE_CPU}, rank, {1, keys, 1, entries}, {1, 1, 1, 1}};
  };
  std::array<float, 6> kv{NAN, NAN, 100, 1, 2, 6};
  float q = 0, out = 0;
  std::array<std::int32_t, 3> partial{}, whole{};
  std::int32_t partials = 0, wholes = 0;
  auto a = sized<kiln_arguments>({.q = view(&q, KILN_DTYPE_FP32, 4, 1, 1),
                                  .k = view(kv.data(), KILN_DTYPE_FP32, 4, 6, 1),
                                  .v = view(kv.data(), KILN_DTYPE_FP32, 4, 6, 1),
                                  .out = view(&out, KILN_DTYPE_FP32, 4, 1, 1),
                                  .query_block = 1,
                                  .key_indices = view(partial.data(), KILN_DTYPE_INT32, 4, 1, 3),
                                  .index_lens = view(&partials, KILN_DTYPE_INT32, 3, 1, 0),
                                  .extra_indices = view(whole.data(), KILN_DTYPE_INT32, 4, 1, 3),
                                  .extra_lens = view(&wholes, KILN_DTYPE_INT32, 3, 1, 0)});
  ASSERT_TRUE(ok(kiln_kernel_map_blocks(kernel, &a, nullptr)));
  EXPECT_EQ((std::array{partials, partial[0], wholes, whole[0]}), (std::array{1, 1, 1, 2}));
  ASSERT_TRUE(ok(kiln_kernel_launch(kernel, &a, nullptr)));
  EXPECT_FLOAT_EQ(out, 3);

  a.key_indices.shape[3] = a.extra_indices.shape[3] = 2;
  EXPECT_TRUE(refuses({"has room for 4 keys, but there are 6"},
                      kiln_kernel_map_blocks(kernel, &a, nullptr)));
}

TEST_F(CVariant, RunsOnTheCpu) {
  const std::array<kiln_variant_parameter, 3> parameters{
      {{"slope"}, {"first", nullptr, KILN_DTYPE_INT32}, {"seen", "k", KILN_DTYPE_BOOL}}};
  ASSERT_TRUE(ok(create({.score = "slope * kv_idx",
                         .mask = "seen[kv_idx]",
                         .first_key = "first",
                         .last_key = "first + 2",
                         .parameters = parameters.data(),
                         .parameter_count = parameters.size()})));
  const auto shape = sized<kiln_shape>(
      {.q_heads = 1, .head_dim = 1, .dtype = KILN_DTYPE_FP32, .variant = variant});
  const OwnedKernel kernel = get(shape, "cpu");
  variant.renew();

  // Keys 1 and 3 are left, with weights of 2 and 8.
  constexpr kiln_device cpu{KILN_DEVICE_CPU};
  std::array<float, 5> kv{100, 10, 100, 20, 100};
  std::array<bool, 5> seen{true, true, false, true, true};
  const kiln_tensor seen_view{seen.data(), KILN_DTYPE_BOOL, cpu, 1, {5}, {1}};
  ASSERT_TRUE(ok(kiln_variant_values_set_float(values, "slope", std::log(2))));
  ASSERT_TRUE(ok(kiln_variant_values_set_int(values, "first", 1)));
  ASSERT_TRUE(ok(kiln_variant_values_set_tensor(values, "seen", &seen_view)));

  const auto view = [&](float* data, int rows) {
    return kiln_tensor{data, KILN_DTYPE_FP32, cpu, 4, {1, rows, 1, 1}, {1, 1, 1, 1}};
  };
  float q = 1, out = 0;
  const auto arguments = sized<kiln_arguments>({.q = view(&q, 1),
                                                .k = view(kv.data(), 5),
                                                .v = view(kv.data(), 5),
                                                .out = view(&out, 1),
                                                .variant_values = values});
  ASSERT_TRUE(ok(kiln_kernel_launch(kernel, &arguments, nullptr)));
  EXPECT_NEAR(out, 18, 1e-4);
}

TEST_F(CVariant, SettingAgainAndLaunchingNeitherAllocateNorLock) {
  create_prefix();
  const OwnedKernel kernel = get(with_variant());
  EXPECT_TRUE(refuses({long_name, "is missing"}, launch(kernel)));
  ASSERT_TRUE(ok(kiln_variant_values_set_float(values, long_name, 0.5)));
  EXPECT_TRUE(refuses({long_name, "must be int32"}, launch(kernel)));
  EXPECT_STREQ(kiln_last_error_argument(), "variant");

  int failures = 0;
  const auto step = [&] {
    failures += kiln_variant_values_set_int(values, long_name, 3) != KILN_OK;
    failures += launch(kernel) != KILN_OK;
  };
  EXPECT_EQ(allocations_in(step), 0);
  EXPECT_EQ(locks_in(step), 0);
  EXPECT_EQ(failures, 0);
}

TEST_F(CVariant, LaunchesThatOverlapCanShareValues) {
  create_prefix();
  const OwnedKernel outer = get(with_variant(), "spy"), inner = get(with_variant());
  ASSERT_TRUE(ok(kiln_variant_values_set_int(values, long_name, 3)));
  ASSERT_TRUE(ok(kiln_variant_values_set_int(values, long_name, 4)));
  spy->while_launching = [&] { EXPECT_TRUE(ok(launch(inner))); };
  for (int i = 0; i < 2; ++i) ASSERT_TRUE(ok(launch(outer)));
  EXPECT_EQ(std::get<std::int64_t>(spy->launched.variant.at(0).value), 4);
  EXPECT_EQ(fake->devices[0]->launches, 2);
}

TEST_F(CVariant, ReadyMadeOnesAreCppsAndCanBePrewarmed) {
  const Variant expected = Variant::tensor_mask(DType::boolean, 2);
  ASSERT_TRUE(ok(kiln_variant_tensor_mask(KILN_DTYPE_BOOL, 2, variant.renew())));
  const kiln_shape shape = with_variant();
  const auto options = sized<kiln_prewarm_options>({.shape = &shape, .kernel_options = &on_fake});
  ASSERT_TRUE(ok(kiln_prewarm(runtime, &options, nullptr)));

  start({.no_compile = KILN_ON});
  ASSERT_TRUE(ok(kiln_variant_from_json(expected.json().c_str(), variant.renew())));
  get(with_variant());
  EXPECT_EQ(stats().disk_hits, 3);
}

TEST_F(CVariant, MistakesAreNamed) {
  const auto declaring = [&](kiln_variant_parameter parameter) {
    return create({.score = "score", .parameters = &parameter, .parameter_count = 1});
  };
  EXPECT_TRUE(refuses({"needs a score"}, create({})));
  EXPECT_TRUE(refuses({"parameters is null"}, create({.score = "score", .parameter_count = 1})));
  EXPECT_TRUE(refuses({"needs a name"}, declaring({})));
  EXPECT_TRUE(refuses({"dtype is 99"}, declaring({.name = "x", .dtype = 99})));
  EXPECT_TRUE(refuses({"reserved is 1"}, declaring({.name = "x", .reserved = 1})));
  EXPECT_TRUE(refuses({"source is null"}, kiln_variant_create(nullptr, variant.renew())));
  EXPECT_TRUE(refuses({"json is null"}, kiln_variant_from_json(nullptr, variant.renew())));
  EXPECT_TRUE(refuses({"values is null"}, kiln_variant_values_set_int(nullptr, "x", 0)));
  EXPECT_TRUE(refuses({"name is null"}, kiln_variant_values_set_float(values, nullptr, 0)));
  EXPECT_TRUE(refuses({"tensor is null"}, kiln_variant_values_set_tensor(values, "x", nullptr)));
}

}  // namespace
}  // namespace kiln::test
