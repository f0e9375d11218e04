// Variants: their checks, their keys, and the compilers' messages. tests/conformance runs them.
#include "tests/host/support.h"

namespace kiln::test {
namespace {

Shape dense_with(const VariantSource& source) {
  Shape shape = dense;
  shape.variant = Variant(source);
  return shape;
}

class Variants : public HostTest {
 protected:
  const VariantSource documents{
      .mask = "doc[b][q_idx] == doc[b][kv_idx] || kv_idx < shared",
      .parameters = {{"shared", DType::int32}, {"doc", DType::int32, "bk"}}};
  Rig rig{cache_dir};
};

TEST_F(Variants, NameWhatIsWrongWithTheirSource) {
  const auto refused = [](const Words& words, const VariantSource& source) {
    EXPECT_TRUE(rejects(words, [&] { Variant{source}; })) << words[0];
  };
  refused({"needs a score"}, {});
  refused({"mask holds no code"}, {.mask = " // to do"});
  refused({"score holds a #"}, {.score = "#include \"/etc/passwd\"\nscore"});
  refused({"score", "needs a return"}, {.score = "score += 1; score * 2"});
  refused({"score", "needs a return"}, {.score = "score += 1; /* return */ returned"});
  refused({"last_key has 20000 bytes"}, {.last_key = std::string(20000, '1')});
  refused({"NUL"}, {.mask = std::string("true\0", 5)});
  refused({"UTF-8"}, {.mask = "true // \xff"});

  const auto refused_parameter = [&](const Words& words, const VariantParameter& parameter) {
    refused(words, {.mask = "true", .parameters = {{"x"}, parameter}});
  };
  for (const char* name : {"", "2x", "a b", "x = 1; int y", "_x", "größe"}) {
    refused_parameter({"needs a name"}, {name});
  }
  refused_parameter({"'new' is a keyword"}, {"new"});
  for (const char* name : {"score", "h", "q_pos", "max", "KILN_FN"}) {
    refused_parameter({name, "Kiln defines"}, {name});
  }
  refused_parameter({"two parameters named x"}, {"x", DType::int32});
  refused_parameter({"y has dtype bf16", "scalar"}, {"y", DType::bf16});
  refused_parameter({"axes 'bz'"}, {"y", DType::fp32, "bz"});
  refused_parameter({"axes '*****'"}, {"y", DType::fp32, "*****"});

  VariantSource crowded{.mask = "true"};
  for (char c = '1'; c <= '9'; ++c) crowded.parameters.push_back({{'x', c}});
  refused({"9 scalars", "the most is 8"}, crowded);
  EXPECT_TRUE(rejects({"attn_mask has dtype int32"}, [] { Variant::tensor_mask(DType::int32); }));
}

TEST_F(Variants, AreRefusedIfTheyWouldMeanSomethingElseThanTheySeemTo) {
  const auto getting = [&](const char* mask) {
    return [=, this] {
      rig.get(dense_with(
          {.mask = mask, .parameters = {{"w", DType::int32}, {"on", DType::boolean, "k"}}}));
    };
  };
  for (const auto& [mask, words] : std::vector<std::pair<const char*, Words>>{
           {"0 <= q_pos - kv_idx < 4", {"mask, at the '<' of line 1", "&&"}},
           {"int d = 1;\nreturn on[0] && (4 > d >= 0);", {"'>=' of line 2"}},
           {"b == h == 0", {"compares the result"}},
           {"kv_idx = q_pos", {"assigns", "=="}},
           {"int d = 0; if (d = w) return true; return false;", {"assigns"}},
           {"q_pos // w == kv_idx // w", {"starts a comment"}},
           {"kv_idx < (q_pos + 1) // 2", {"starts a comment"}},
           {"~(kv_idx > q_pos)", {"always true"}},
           {"~on[kv_idx]", {"always true"}},
           {"not kv_idx > q_pos", {"negates only"}},
           {"kv_idx & 1 == 0", {"(a & 1) == 0"}}}) {
    EXPECT_TRUE(rejects(words, getting(mask))) << mask;
  }
  for (const char* mask : {
           "0 <= q_pos - kv_idx && q_pos - kv_idx < 4 // w is the window",
           "kv_idx <= q_pos // causal",
           "kv_idx < w == q_pos < w",
           "kv_idx < w ? h > 0 : q_pos < w",
           "static_cast<long>(kv_idx) < min<int>(w, q_pos >> 1) & kv_idx << 1 > 3",
           "kv_idx < int(w) or kv_idx > (q_pos & ~(w - 1))",
           "~on[kv_idx] & (kv_idx < w)",
           "int n, m = 1; for (n = 0; n < 3; ++n) m = m * 2; kv_idx -= m;\n// w\nreturn m < w;",
           "if (int d = q_pos - kv_idx; d < 0) return false; return [=] { return h < 1; }();",
       }) {
    EXPECT_NO_THROW(getting(mask)()) << mask;
  }
}

TEST_F(Variants, AreCachedLikeAnyShapeWhateverTheirValues) {
  VariantSource reordered = documents, edited = documents, retyped = documents;
  std::swap(reordered.parameters[0], reordered.parameters[1]);
  edited.mask += " + 1";
  retyped.parameters[1].dtype = DType::int64;
  const Shape shape = dense_with(documents);
  EXPECT_EQ(shape, dense_with(reordered));
  EXPECT_EQ(shape.variant, Variant::from_json(shape.variant.json()));

  const Kernel kernel = rig.get(shape);
  EXPECT_EQ(allocations_in([&] { rig.get(shape); }), 0);
  Arguments a = dense_arguments();
  for (const int shared : {0, 7}) {
    a.variant = {{"doc", unread_tensor(DType::int32, {1, a.k.shape[1]})}, {"shared", shared}};
    EXPECT_EQ(allocations_in([&] { kernel.launch(a); }), 0);
  }
  EXPECT_EQ(rig.compiler.compiles, 1);

  for (const Shape& other : {dense, dense_with(edited), dense_with(retyped)}) rig.get(other);
  EXPECT_EQ(rig.compiler.compiles, 4);
  Rig next(cache_dir, {.no_compile = true});
  EXPECT_EQ(next.get(shape).binaries()[0].key, kernel.binaries()[0].key);
}

TEST_F(Variants, ALaunchNamesABadValue) {
  Arguments a = dense_arguments();
  const Kernel kernel = rig.get(dense_with(documents));
  const auto refused = [&](const Words& words, const std::vector<VariantValue>& values) {
    a.variant = values;
    EXPECT_TRUE(rejects(words, [&] { kernel.launch(a); })) << words[0];
  };
  const std::int64_t keys = a.k.shape[1];
  const VariantValue doc{"doc", unread_tensor(DType::int32, {1, keys})}, shared{"shared", 1};
  refused({"variant's shared is missing"}, {doc});
  refused({"[doc, shared]", "'docs'"}, {{"docs", 1}, shared});
  refused({"shared is given twice"}, {doc, shared, shared});
  refused({"shared is 1.5", "int32"}, {doc, {"shared", 1.5}});
  refused({"shared is 4294967296", "int32"}, {doc, {"shared", std::int64_t{1} << 32}});
  refused({"shared is a tensor"}, {doc, {"shared", doc.value}});
  refused({"doc is a number"}, {{"doc", 1}, shared});
  refused({"doc has dtype int64"}, {{"doc", unread_tensor(DType::int64, {1, keys})}, shared});
  refused({"doc has shape", "[bk]"}, {{"doc", unread_tensor(DType::int32, {1, keys + 1})}, shared});
  refused({"doc has shape"}, {{"doc", unread_tensor(DType::int32, {keys})}, shared});
  EXPECT_TRUE(rejects({"needs Shape::variant"}, [&] { rig.get().launch(a); }));

  a.variant = {{"table", unread_tensor(DType::fp32, {0})}};
  const Shape any_extent = dense_with({.score = "table[0]", .parameters = {{"table", {}, "*"}}});
  EXPECT_TRUE(rejects({"table is empty"}, [&] { rig.get(any_extent).launch(a); }));
  EXPECT_EQ(rig.device.launches, 0);
}

TEST_F(Variants, ARecordReplaysThemEvenAfterALineThatWasCut) {
  const Shape shape =
      dense_with({.score = "if (h == 0) { return 0; }  // \"{\\\"\n return score;\n"});
  const fs::path record = root / "record";
  Rig(cache_dir, {.record = record}).get(shape);
  const std::string line = read_file(record);
  write_file(record, line.substr(0, line.find('}') + 1) + "\n" + line);
  const PrewarmPlan plan = plan_prewarm({record});
  ASSERT_EQ(plan.kernels.size(), 1);
  EXPECT_EQ(plan.kernels[0].shape, normalize(shape, DType::fp16));
  EXPECT_EQ(plan.warnings.size(), 1);
}

class VariantMistakes : public HostTest, public testing::WithParamInterface<const char*> {};

TEST_P(VariantMistakes, AreReportedAtTheUsersOwnLine) {
  const auto at = [nvrtc = std::string_view(GetParam()).starts_with("sm_")](
                      const std::string& part, const std::string& line) {
    return nvrtc ? part + "(" + line + "): error" : part + ":" + line + ":";
  };
  const auto reported = [&](const Words& words, const VariantSource& source) {
    return fails(ErrorCode::compile, words, [&] {
      Runtime({.cache_dir = cache_dir})
          .prewarm(dense_with(source), DType::fp16, {.target = GetParam()});
    });
  };
  EXPECT_TRUE(
      reported({at("score", "2"), "return x + slop;", at("first_key", "1"), at("last_key", "2")},
               {.score = "const float x = score;\nreturn x + slop;",
                .first_key = "q_pos - h",
                .last_key = "// To the end\nmax(q_pos, 3"}));
  EXPECT_TRUE(reported({at("mask", "3"), "return"}, {.mask = "\n\nif (h > 0) return true;\n"}));
}

INSTANTIATE_TEST_SUITE_P(, VariantMistakes, testing::Values("cpu", "sm_90", "gfx942"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace kiln::test
