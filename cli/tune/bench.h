#pragma once

#include <map>
#include <random>

#include "cli/cost.h"
#include "cli/tune/search.h"
#include "reference/attention.h"
#include "reference/trial.h"

namespace kiln::cli {

/// Compiles candidates side by side, checks them against float64, and times them on the device.
/// Inputs and the reference's answers are made once, and serve every candidate.
class DeviceBench final : public Bench {
 public:
  /// Throws if the default does not compile, or is wrong. `sizes` is not empty, and `values` are
  /// for the variant.
  DeviceBench(Runtime& runtime, const Space& space, std::span<const Sizes> sizes,
              std::vector<reference::GivenValue> values);

  std::vector<std::string> admit(std::span<const std::string> kernels) override;
  /// A time is the geometric mean over the sizes, so that each has the same weight.
  std::vector<std::vector<double>> race(std::span<const std::string> kernels, int rounds) override;

 private:
  struct Case {
    reference::Call call;
    reference::Answers answers;
    int copies;                              ///< 0 if it is only checked.
    std::vector<reference::Trial> trials{};  ///< Launches go round them.
    std::size_t turn = 0;
  };

  void add_case(std::vector<reference::Lengths> sequences, Window window, int copies);
  /// A fault spoils every later launch, which would make the other candidates look broken.
  void require_working_device(const std::string& suspect) const;
  /// Why it may not race; if nothing, it is ready to.
  std::string examine(const std::string& name, const Kernel& kernel);
  static double seconds_per_launch(Case& timed, const Kernel& kernel, int launches);

  Runtime& runtime_;
  Space space_;
  std::vector<reference::GivenValue> values_;
  std::shared_ptr<const reference::VariantMeaning> meaning_;
  std::vector<Case> cases_;
  std::map<std::string, Kernel> admitted_;
  int usual_spill_ = 0;
  std::mt19937 random_;
};

}  // namespace kiln::cli
