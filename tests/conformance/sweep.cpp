// The seeded cases of `kiln check`, on every back end. KILN_SWEEP_CASES sets how many.
#include "reference/sweep.h"

#include "base/environment.h"
#include "reference/operations.h"
#include "tests/conformance/suite.h"

namespace kiln::test {
namespace {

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
    const int first = shares && !amd ? turn % 2 * 18 : 0;
    for (int seed = first; seed < (shares ? first + 18 : count); ++seed) {
      if (!amd || (seed + seed / 3) % 3 == turn % 3) all.emplace_back(seed, backend);
    }
    if (shares) ++turn;
  }
  return all;
}

class Sweep : public testing::TestWithParam<std::tuple<int, Backend>> {
 protected:
  static void check(const Backend& backend, const std::vector<Workload>& workloads, int rows) {
    if (skips(backend, workloads[0])) return;
    for (int round = 0; const Workload& workload : workloads) {
      EXPECT_TRUE(matches_reference(run(backend, make_call(workload)), rows)) << "round " << round;
      ++round;
    }
  }
};

TEST_P(Sweep, MatchesTheReference) {
  auto [seed, backend] = GetParam();
  backend.decodes_dense = !backend.slow || seed % 2 == 0;
  check(backend, reference::draw_workloads(seed, backend.slow ? 50 : 400), 1500);
}

/// Likewise. The emulated back ends take every fourth kind, but for the main one and Hopper.
std::vector<std::tuple<int, Backend>> model_cases() {
  const std::string given = environment("KILN_MODEL_CASES");
  std::vector<std::tuple<int, Backend>> all;
  for (int turn = 0; const Backend& backend : backends()) {
    const bool shares =
        given.empty() && backend.name.starts_with("emulator") && backend.name != "emulator32_tile";
    for (int seed = 0; seed < (given.empty() ? reference::model_period : std::stoi(given));
         ++seed) {
      if (!shares || seed % 4 == turn % 4) all.emplace_back(seed, backend);
    }
    if (shares) ++turn;
  }
  return all;
}

class ModelSweep : public Sweep {};

TEST_P(ModelSweep, MatchesTheReference) {
  auto [seed, backend] = GetParam();
  backend.decodes_dense = true;
  check(backend, reference::draw_model_workloads(seed, backend.slow ? 50 : 400), 300);
}

TEST_P(Conformance, QuantizeAndMergeMatchTheReference) {
  for (const reference::OperationCase& fault : reference::operation_cases()) {
    EXPECT_EQ(fault({.target = GetParam().options.target}), "");
  }
}

std::string case_name(const testing::TestParamInfo<std::tuple<int, Backend>>& test) {
  return std::get<1>(test.param).name + "_" + std::to_string(std::get<0>(test.param));
}

INSTANTIATE_TEST_SUITE_P(, Sweep, testing::ValuesIn(cases()), case_name);
INSTANTIATE_TEST_SUITE_P(, ModelSweep, testing::ValuesIn(model_cases()), case_name);

}  // namespace
}  // namespace kiln::test
