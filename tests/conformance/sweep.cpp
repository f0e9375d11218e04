// Seeded combinations of every option. KILN_SWEEP_CASES sets how many.
#include <random>

#include "lib/base/environment.h"
#include "tests/conformance/variants.h"

namespace kiln::test {
namespace {

class Dice {
 public:
  explicit Dice(int seed) : random_(seed) {}

  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + std::int64_t(random_() % std::uint64_t(high - low + 1));
  }
  bool one_in(int n) { return between(1, n) == 1; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

 private:
  std::mt19937_64 random_;
};

/// Topology and types go round with the seed, so that any 18 in a row cover all their pairs.
Workload draw_shape(int seed, Dice& dice) {
  using enum DType;
  constexpr auto types = std::to_array<std::pair<DType, DType>>(
      {{bf16, bf16}, {fp8, fp8}, {fp16, fp8}, {fp32, fp32}, {fp16, fp16}, {bf16, fp8}});
  Workload w;
  Shape& s = w.shape;
  s.topology = topologies[seed % 3];
  std::tie(w.dtype, s.kv_dtype) = types[seed / 3 % types.size()];
  s.kv_heads = dice.between(1, 3);
  s.q_heads = s.kv_heads * dice.pick({1, 2, 3, 5});
  s.head_dim = dice.pick({16, 32, 40, 50, 64, 64, 96, 128, 128, 160, 192, 256, 256, 320});
  s.v_head_dim = dice.one_in(5) ? dice.pick({24, 64, 128, 208}) : s.head_dim;
  if (s.topology == Topology::paged) s.page_size = dice.pick({1, 5, 8, 16, 16, 24, 64, 256});
  s.mask = dice.pick({Mask::full, Mask::causal, Mask::window});
  s.softcap = dice.one_in(3);
  s.alibi = dice.one_in(3);
  s.sinks = dice.one_in(3);
  s.rope = dice.pick({Rope::none, Rope::none, Rope::neox, Rope::interleaved});
  return w;
}

Call draw_call(Workload w, Dice& dice, std::int64_t most_queries, bool varied) {
  using reference::Layout;
  w.append = dice.one_in(2);
  w.sequences.resize(dice.between(1, 4));
  for (Lengths& lengths : w.sequences) {
    lengths.q = dice.one_in(2) ? dice.between(1, most_queries) : dice.pick({0, 1, 1, 3, 16, 17});
    lengths.kv = dice.between(w.append ? lengths.q : 0, 2 * most_queries + 100);
    if (w.shape.topology == Topology::dense) lengths = w.sequences.front();
  }
  w.window = {dice.pick({-1, 0, 5, 63, 130}), dice.pick({-1, 0, 0, 7, 70})};
  w.softcap = dice.pick({2.0F, 30.0F});
  w.rope_dim = dice.pick<std::int64_t>({0, 0, 6, 16});
  w.rope_in_fp32 = dice.one_in(2);
  w.scale_tensors = dice.one_in(2);
  w.layout = dice.pick({Layout::contiguous, Layout::heads_first, Layout::sliced});
  w.index_dtype = dice.pick({DType::int32, DType::int64});
  w.seed = dice.between(0, INT32_MAX);

  const auto band = [](auto at, auto random) { return Bounds{at - random % 200, at + random % 9}; };
  Call call = varied ? with_everything(w, dice.one_in(2), band) : make_call(w);
  Arguments& a = call.arguments;
  a.num_splits = dice.pick({0, 0, 1, 3, 8});
  a.batch_invariant = dice.one_in(4);
  if (dice.one_in(4)) a.lse = {};
  if (w.dtype == DType::fp8 && dice.one_in(2)) a.out.dtype = DType::fp16;
  return call;
}

/// Emulated back ends share the seeds, unless a count is given. Each takes a run of 18, but AMD's
/// three take one run between them, so that each meets every pair of types.
std::vector<std::tuple<int, Backend>> cases() {
  const std::string given = environment("KILN_SWEEP_CASES");
  const int count = given.empty() ? 36 : std::stoi(given);
  std::vector<std::tuple<int, Backend>> all;
  int turn = 0;
  for (const Backend& backend : backends()) {
    const bool shares = given.empty() && backend.name.starts_with("emulator");
    const bool amd = shares && backend.name.starts_with("emulator_");
    const int first = shares && !amd ? turn / 2 % 2 * 18 : 0;
    for (int seed = first; seed < (shares ? first + 18 : count); ++seed) {
      if (!amd || (seed + seed / 3) % 3 == turn % 3) all.emplace_back(seed, backend);
    }
    if (shares) ++turn;
  }
  return all;
}

class Sweep : public testing::TestWithParam<std::tuple<int, Backend>> {};

TEST_P(Sweep, MatchesTheReference) {
  auto [seed, backend] = GetParam();
  backend.decodes_dense = !backend.slow || seed % 2 == 0;
  Dice dice(seed);
  const Workload workload = draw_shape(seed, dice);
  for (int round = 0; round < 4; ++round) {
    const Call call = draw_call(workload, dice, backend.slow ? 50 : 400, seed % 5 == 4);
    EXPECT_TRUE(matches_reference(run(backend, call), 1500)) << "round " << round;
  }
}

INSTANTIATE_TEST_SUITE_P(, Sweep, testing::ValuesIn(cases()), [](const auto& test) {
  return std::get<1>(test.param).name + "_" + std::to_string(std::get<0>(test.param));
});

}  // namespace
}  // namespace kiln::test
