// A user's variant means the same in every kernel, on every topology.
#include "tests/conformance/variants.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace kiln::test {
namespace {

using reference::generate;
using reference::Pair;
using reference::read;

constexpr double hidden = -INFINITY;

/// All in one, so that a back end compiles it once for each shape. Values turn its parts off.
Variant everything() {
  return Variant({.score = "score * gain + bias[h][kv_idx - q_pos + reach]",
                  .mask = "if (!masks) return true;\n"
                          "return seen[b][q_idx][kv_idx] || kv_idx == q_pos;",
                  .first_key = "first[b][q_idx]",
                  .last_key = "last[b][q_idx]",
                  .parameters = {{"gain"},
                                 {"reach", DType::int32},
                                 {"masks", DType::boolean},
                                 {"bias", DType::bf16, "h*"},
                                 {"seen", DType::boolean, "bqk"},
                                 {"first", DType::int32, "bq"},
                                 {"last", DType::int64, "bq"}}});
}

/// A paged batch mixes a prefill with decodes.
Workload ragged(Topology topology, Mask mask) {
  if (topology == Topology::dense) return standard(topology, mask, {{70, 300}, {70, 300}});
  return standard(topology, mask, {{70, 300}, {1, 700}, {0, 5}, {5, 420}, {3, 0}, {20, 9}});
}

}  // namespace

Call with_everything(Workload workload, bool masks, GetBounds bounds) {
  constexpr std::int64_t reach = 9;
  workload.shape.variant = everything();
  Call call = make_call(workload);
  const auto& lengths = workload.sequences;
  const auto longest = [&](std::int64_t Lengths::* length) {
    return std::max<std::int64_t>(std::ranges::max(lengths, {}, length).*length, 1);
  };
  const std::int64_t batch = std::ssize(lengths), queries = longest(&Lengths::q);
  const Tensor bias = call.allocate(DType::bf16, {call.shape.q_heads, 2 * reach + 1});
  const Tensor seen = call.allocate(DType::boolean, {batch, queries, longest(&Lengths::kv)});
  const Tensor first = call.allocate(DType::int32, {batch, queries});
  const Tensor last = call.allocate(DType::int64, {batch, queries});

  std::mt19937 random(7);
  generate(bias, [&](const Index&) { return double(random() % 64) / 16 - 2; });
  generate(seen, [&](const Index&) { return random() % 3 == 0; });
  reference::for_each_index(first, [&](const Index& i) {
    const Bounds keys = bounds(i[1] + lengths[i[0]].kv - lengths[i[0]].q, std::int64_t(random()));
    reference::write(first, i, double(keys.first));
    reference::write(last, i, double(keys.last));
  });
  call.arguments.variant = {{"gain", 0.75}, {"reach", reach}, {"masks", masks}, {"bias", bias},
                            {"seen", seen}, {"first", first}, {"last", last}};
  call.variant = [=](const Pair& at, double score) {
    const Index query{at.sequence.index, at.token};
    if (double(at.key) < read(first, query) || double(at.key) > read(last, query)) return hidden;
    if (masks && read(seen, {query[0], query[1], at.key}) == 0 && at.key != at.position)
      return hidden;
    return 0.75 * score +
           read(bias, {at.head, std::clamp(at.key - at.position, -reach, reach) + reach});
  };
  return call;
}

namespace {

TEST_P(Conformance, AVariantChangesScoresAndHidesKeys) {
  constexpr std::int64_t far = std::int64_t{1} << 40;
  constexpr auto kinds = std::to_array<std::pair<const char*, GetBounds>>({
      {"none", [](auto, auto) { return Bounds{INT32_MIN, far}; }},
      {"documents", [](auto at, auto) { return Bounds{at / 37 * 37, at}; }},
      {"a late band", [](auto at, auto) { return Bounds{at - 140, at + 3}; }},
      {"up and down, some empty",
       [](auto, auto dice) { return Bounds{dice % 400 - 50, dice / 400 % 700 - 50}; }},
      {"all empty", [](auto at, auto) { return Bounds{at, -far}; }},
  });
  for (const Topology topology : topologies) {
    for (std::size_t i = 0; i < kinds.size(); ++i) {
      Call call = with_everything(ragged(topology, Mask::full), i % 2 == 0, kinds[i].second);
      call.arguments.num_splits = i == 3 ? 3 : 0;
      EXPECT_TRUE(matches_reference(run(call), 600)) << "bounds: " << kinds[i].first;
    }
  }
}

/// A variant sees the score after the softcap and ALiBi, and cannot show what the window hides.
TEST_P(Conformance, AVariantCombinesWithTheOtherOptions) {
  Workload workload = ragged(Topology::paged, Mask::window);
  workload.shape.softcap = workload.shape.alibi = workload.shape.sinks = true;
  workload.shape.kv_dtype = DType::fp8;
  workload.softcap = 2;
  const auto bounds = [](auto at, auto dice) { return Bounds{at - dice % 250, at + 9}; };
  EXPECT_TRUE(matches_reference(run(with_everything(workload, true, bounds)), 600));
}

/// Hopper has a loader and a main loop of their own for each of these.
TEST_P(Conformance, AVariantsBoundsNarrowACausalMaskInFp8AndOnSmallPages) {
  if (GetParam().name.starts_with("emulator")) GTEST_SKIP() << "the sweep covers these kernels";
  Workload fp8 = ragged(Topology::varlen, Mask::causal),
           pages = ragged(Topology::paged, Mask::causal);
  fp8.dtype = DType::fp8;
  pages.shape.page_size = 1;
  const auto bounds = [](auto at, auto dice) { return Bounds{at - dice % 250, at + 9}; };
  for (const Workload& workload : {fp8, pages}) {
    EXPECT_TRUE(matches_reference(run(with_everything(workload, true, bounds)), 600));
  }
}

/// Each name and function, at the ends of its range too. A wrong one hides the key.
TEST_P(Conformance, AVariantsLibraryIsTheSameEverywhere) {
  Workload workload = standard(Topology::varlen, Mask::causal, {{5, 9}, {40, 40}});
  workload.shape.variant = Variant({.mask = R"(
      const auto near = [](float x, float y) { return abs(x - y) <= 2e-6f * abs(y); };
      const float zero = one - 1;
      const bool names = q_len == (b ? 40 : 5) && kv_len == (b ? 40 : 9) && q_start == 5 * b &&
                         kv_start == 9 * b && q_pos == q_idx + (b ? 0 : 4) && big == 1LL << 40;
      return names && near(exp(one), 2.7182818f) && near(exp2(-3 * one), 0.125f) &&
             exp(1000 * one) == infinity && exp(-infinity * one) == 0 &&
             near(log(10 * one), 2.3025851f) && near(log2(8 * one), 3) && log(zero) == -infinity &&
             log(-one) != log(-one) && near(sqrt(2e30f * one), 1.4142136e15f) && sqrt(zero) == 0 &&
             near(tanh(one / 2), 0.46211716f) && floor(-1.5f * one) == -2 &&
             floor(3e9f * one) == 3e9f && min(big, 3) == 3 && max(one / 2, 0) == 0.5f &&
             clamp(big, -2, 7) == 7 && abs(-big) == big;)",
                                    .parameters = {{"one"}, {"big", DType::int64}}});
  Call call = make_call(workload);
  call.arguments.variant = {{"one", 1}, {"big", std::int64_t{1} << 40}};
  EXPECT_TRUE(matches_reference(run(call)));
}

}  // namespace
}  // namespace kiln::test
