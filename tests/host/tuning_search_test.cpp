// The search of `kiln tune`, on times that are made up.
#include "cli/tune/search.h"
#include "tests/host/support.h"

namespace kiln::test {
namespace {

class Searching : public testing::Test, public cli::Bench {
 protected:
  Words admit(std::span<const std::string> kernels) override {
    Words faults;
    for (const std::string& kernel : kernels) faults.emplace_back(kernel == wrong ? "wrong" : "");
    return faults;
  }

  std::vector<std::vector<double>> race(std::span<const std::string> kernels, int rounds) override {
    std::vector<std::vector<double>> times(kernels.size());
    for (int round = 0; round < rounds; ++round, ++clock) {
      for (std::size_t i = 0; i < kernels.size(); ++i) {
        times[i].push_back(time(kernels[i]) * (1 + clock));  // The device slows as it runs.
      }
    }
    return times;
  }

  cli::Candidate winner(const Words& also = {}) {
    cli::Search search({dense, DType::fp16, cpu, false}, also);
    search.run(*this);
    return search.winner();
  }

  const TargetInfo cpu{.name = "cpu", .shared_memory = 16 << 20};
  const std::string usual = "cpu:rows=256:keys=96", far = "cpu:rows=512:keys=48";
  std::function<double(const std::string&)> time = [](const std::string& kernel) {
    return (mentions(kernel, {"rows=512"}) ? 0.8 : 1) * (mentions(kernel, {"keys=48"}) ? 0.5 : 1);
  };
  std::string wrong;
  int clock = 0;
};

TEST_F(Searching, GoesOnFromTheBest) {
  const cli::Candidate best = winner();
  EXPECT_EQ(best.kernel, far);
  EXPECT_DOUBLE_EQ(best.speedup.value_or(0), 2.5);
}

TEST_F(Searching, NeverChoosesOneThatWasDropped) {
  wrong = far;
  EXPECT_EQ(winner().kernel, "cpu:rows=256:keys=48");
}

TEST_F(Searching, TriesWhatItIsGivenToo) {
  time = [&](const std::string& kernel) { return kernel == far ? 0.5 : 1; };
  EXPECT_EQ(winner().kernel, usual);
  EXPECT_EQ(winner({"cpu:keys=48:rows=512"}).kernel, far);
}

TEST_F(Searching, KeepsTheDefaultAgainstATinyANoisyOrALuckyGain) {
  time = [&](const std::string& kernel) { return kernel == usual ? 1 : 0.995; };
  EXPECT_EQ(winner().kernel, usual);
  time = [&](const std::string& kernel) {
    return kernel == usual ? 1 : clock % 3 == 0 ? 1.1 : 0.9;
  };
  EXPECT_EQ(winner().kernel, usual);
  clock = 0;
  time = [&](const std::string& kernel) {
    return kernel != usual && clock < cli::Search::step_rounds ? 0.5 : 1;
  };
  EXPECT_EQ(winner().kernel, usual);
}

}  // namespace
}  // namespace kiln::test
