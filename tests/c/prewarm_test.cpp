#include "tests/c/support.h"

namespace kiln::test {
namespace {

class CPrewarm : public CTest {
 protected:
  kiln_status prewarm(kiln_prewarm_options options, std::string_view file_text = "") {
    const fs::path file = root / "input.json";
    const char* name = file.c_str();
    if (!file_text.empty()) {
      write_file(file, file_text);
      options.files = &name;
      options.file_count = 1;
    }
    options = sized(options);
    options.kernel_options = &on_fake;
    return kiln_prewarm(runtime, &options, &report);
  }

  kiln_prewarm_report report = sized<kiln_prewarm_report>();
};

TEST_F(CPrewarm, AModelUnderTheEnginesChoicesThenNeedsNoCompiler) {
  constexpr auto config = R"({"model_type": "llama", "torch_dtype": "float16", "hidden_size": 512,
      "num_attention_heads": 8, "num_key_value_heads": 4, "num_hidden_layers": 2})";
  auto shape = sized<kiln_shape>({.page_size = 32, .kv_dtype = KILN_DTYPE_FP8});
  ASSERT_TRUE(ok(prewarm({.shape = &shape, .tp = 2, .merge = KILN_ON}, config)));
  EXPECT_EQ(std::tie(report.kernels, report.failed, report.compiled, report.cached),
            std::tuple(2UL, 0UL, 6UL, 0UL));

  start({.no_compile = KILN_ON});
  shape = small;
  shape.page_size = 32;
  shape.topology = KILN_TOPOLOGY_PAGED;
  shape.kv_dtype = KILN_DTYPE_FP8;
  shape.mask = KILN_MASK_CAUSAL;
  get(shape);
  Owned<kiln_merge_kernel, kiln_merge_kernel_destroy> merge;
  EXPECT_TRUE(ok(kiln_get_merge_kernel(runtime, KILN_DTYPE_FP16, &on_fake, merge.renew())));
}

TEST_F(CPrewarm, AShapeReplacesJustWhatItSets) {
  const auto shape = sized<kiln_shape>({.mask = KILN_MASK_FULL, .softcap = KILN_OFF});
  ASSERT_TRUE(ok(prewarm({.shape = &shape}, R"({"q_heads": 4, "kv_heads": 2, "head_dim": 64,
      "dtype": "fp16", "mask": "causal", "softcap": true})")));
  ASSERT_TRUE(ok(prewarm({.shape = &small})));
  EXPECT_EQ(std::tie(report.compiled, report.cached), std::tuple(0UL, 3UL));
  get(small);
  EXPECT_EQ(stats().compiles, 3);
}

TEST_F(CPrewarm, AFailureStopsNoOtherKernel) {
  constexpr auto manifest = R"({"q_heads": 4, "head_dim": [600, 64, 700]})";
  EXPECT_TRUE(refuses({"head_dim is 600"}, prewarm({}, manifest)));
  EXPECT_EQ(std::tie(report.kernels, report.failed, report.compiled), std::tuple(3UL, 2UL, 3UL));
  ASSERT_EQ(warnings.size(), 1);
  EXPECT_TRUE(mentions(warnings[0], {"head_dim is 700"}));

  EXPECT_TRUE(refuses({"input.json"}, prewarm({}, "{")));
  EXPECT_EQ(report.kernels, 0);
}

TEST_F(CPrewarm, GuessesNoShape) {
  EXPECT_TRUE(refuses({"neither files nor a shape"}, prewarm({})));
  const auto shape = sized<kiln_shape>({.q_heads = 4, .dtype = KILN_DTYPE_FP16});
  EXPECT_TRUE(refuses({"head_dim is 0"}, prewarm({.shape = &shape})));
}

TEST_F(CPrewarm, ProgressCanCancel) {
  std::vector<std::pair<std::size_t, std::size_t>> seen;
  const auto watch = [](void* user, std::size_t done, std::size_t total) {
    static_cast<decltype(seen)*>(user)->emplace_back(done, total);
    return 0;
  };
  const auto cancel = [](void*, std::size_t, std::size_t) { return 1; };
  EXPECT_TRUE(
      gives(KILN_ERROR_CANCELLED, {"0 of 3"}, prewarm({.shape = &small, .progress = cancel})));
  EXPECT_EQ(fake->tool.compiles, 0);
  EXPECT_TRUE(ok(prewarm({.shape = &small, .progress = watch, .progress_user = &seen})));
  EXPECT_EQ(seen, (decltype(seen){{0, 3}, {1, 3}, {2, 3}, {3, 3}}));
}

}  // namespace
}  // namespace kiln::test
