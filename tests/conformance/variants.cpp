// A user's variant means the same in every kernel, on every topology.
#include <algorithm>
#include <cmath>
#include <random>

#include "reference/meaning.h"
#include "tests/conformance/suite.h"

namespace kiln::test {
namespace {

/// Both inclusive.
struct Bounds {
  std::int64_t first, last;
};

/// For one query: of its position, and a random number.
using GetBounds = Bounds (*)(std::int64_t, std::int64_t);

/// A paged batch mixes a prefill with decodes.
Workload ragged(Topology topology, Mask mask) {
  if (topology == Topology::dense) return standard(topology, mask, {{70, 300}, {70, 300}});
  return standard(topology, mask, {{70, 300}, {1, 700}, {0, 5}, {5, 420}, {3, 0}, {20, 9}});
}

/// A call of the sample variant, whose mask hides keys if `masks`. Keys that its bounds hide from
/// every query are NaN.
Call with_everything(Workload workload, bool masks, GetBounds bounds) {
  workload.shape.variant = reference::sample_variant();
  workload.meaning = reference::meaning_of(workload.shape.variant);
  const std::int64_t queries = std::ranges::max(workload.sequences, {}, &Lengths::q).q;
  reference::GivenValue back{"back", {}, {std::ssize(workload.sequences), queries}},
      ahead{"ahead", {}, back.extents};
  std::mt19937 random(7);
  for (const auto [q, kv] : workload.sequences) {
    for (std::int64_t at = kv - q; at < kv - q + queries; ++at) {
      const auto [first, last] = bounds(at, std::int64_t(random()));
      back.numbers.push_back(double(at - first));
      ahead.numbers.push_back(double(last - at));
    }
  }
  workload.values = {{"gain", {0.75}}, {"reach", {9}}, {"masks", {masks ? 1.0 : 0.0}}, back, ahead};
  return make_call(workload);
}

TEST_P(Conformance, AVariantChangesScoresAndHidesKeys) {
  constexpr std::int64_t far = std::int64_t{1} << 40;
  constexpr auto kinds = std::to_array<std::pair<const char*, GetBounds>>({
      {"none", [](auto at, auto) { return Bounds{at - INT32_MAX, far}; }},
      {"left padding", [](auto, auto) { return Bounds{37, far}; }},
      {"islands", [](auto at, auto) { return Bounds{at % 7 * 45, at % 7 * 45 + 9}; }},
      {"documents", [](auto at, auto) { return Bounds{at / 37 * 37, at}; }},
      {"a late band", [](auto at, auto) { return Bounds{at - 140, at + 3}; }},
      {"up and down, some empty",
       [](auto, auto dice) { return Bounds{dice % 400 - 50, dice / 400 % 700 - 50}; }},
      {"all empty", [](auto at, auto) { return Bounds{at, -far}; }},
  });
  for (const Topology topology : topologies) {
    for (std::size_t i = 0; i < kinds.size(); ++i) {
      Call call = with_everything(ragged(topology, Mask::full), i % 2 == 0, kinds[i].second);
      call.arguments.num_splits = i % 3 == 2 ? 3 : 0;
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
  const auto band = [](auto at, auto dice) { return Bounds{at - dice % 250, at + 9}; };
  const auto islands = [](auto at, auto) { return Bounds{at % 5 * 45 + 3, at % 5 * 45 + 9}; };
  for (const Workload& workload : {fp8, pages}) {
    EXPECT_TRUE(matches_reference(run(with_everything(workload, true, band)), 600));
    EXPECT_TRUE(matches_reference(run(with_everything(workload, true, islands)), 600));
  }
}

/// The usual ways to say "no limit", and bounds that lie between two keys.
TEST_P(Conformance, AVariantsNumbersMayBeOfAnySize) {
  Workload workload = standard(Topology::varlen, Mask::full, {{5, 9}, {40, 30}});
  workload.shape.variant =
      Variant({.mask = "kv_idx <= q_pos + w && kv_idx >= q_pos - ws[b] && kv_idx * w / w == kv_idx",
               .first_key = "if (floats) return x; auto key = q_pos; key -= 0; return key - w;",
               .last_key = "if (floats) return y; return max(q_pos + w, q_pos + 2147483647);",
               .parameters = {{"w", DType::int32},
                              {"ws", DType::int32, "*"},
                              {"floats", DType::boolean},
                              {"x"},
                              {"y"}}});
  const auto lse_with = [&](double floats, double x, double y) {
    workload.values = {
        {"w", {INT32_MAX}}, {"ws", {INT32_MAX}, {1}}, {"floats", {floats}}, {"x", {x}}, {"y", {y}}};
    const Call call = make_call(workload);
    reference::fill(call.arguments.q, 0);
    const Call result = run(call);
    return reference::read(result.arguments.lse, {5, 0});
  };
  EXPECT_NEAR(lse_with(0, 0, 0), std::log(30), 1e-4);
  EXPECT_NEAR(lse_with(1, -1e30, 1e30), std::log(30), 1e-4);
  EXPECT_NEAR(lse_with(1, -INFINITY, INFINITY), std::log(30), 1e-4);
  EXPECT_NEAR(lse_with(1, 2.5, 7.5), std::log(5), 1e-4);
  EXPECT_EQ(lse_with(1, -3, -0.5), -INFINITY);
  EXPECT_EQ(lse_with(1, 0, NAN), -INFINITY);
  EXPECT_EQ(lse_with(1, INFINITY, INFINITY), -INFINITY);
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
