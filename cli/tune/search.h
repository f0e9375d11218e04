// The search: one knob at a time from the default, and again from the best, a few times at most.
#pragma once

#include <functional>
#include <optional>

#include "cli/tune/space.h"

namespace kiln::cli {

/// Where candidates are tried. It starts with the default admitted.
class Bench {
 public:
  virtual ~Bench() = default;

  /// For each kernel, why it may not race: nothing, if it may.
  virtual std::vector<std::string> admit(std::span<const std::string> kernels) = 0;
  /// Each kernel's time in each round. The kernels of one round ran under the same conditions.
  virtual std::vector<std::vector<double>> race(std::span<const std::string> kernels,
                                                int rounds) = 0;
};

/// How much faster one kernel was than another, round by round.
struct Gain {
  Gain(std::vector<double> other, std::span<const double> own) {
    std::ranges::transform(other, own, other.begin(), std::divides());
    std::ranges::sort(other);
    median = other[other.size() / 2];
    lower_quartile = other[other.size() / 4];
  }

  /// Under 1%, a gain would not last from one card or day to the next.
  bool beats_noise() const { return lower_quartile > 1.01; }

  double median, lower_quartile;
};

struct Candidate {
  std::string kernel;
  std::optional<double> speedup{};  ///< Over the default, in the last race that it ran.
  std::string dropped{};            ///< Why it ran in none.
};

class Search {
 public:
  static constexpr int most_steps = 3, step_rounds = 7, final_rounds = 15;

  /// `also` are tried in the first step, beside the default's neighbours.
  Search(const Space& space, std::span<const std::string> also)
      : space_(space), candidates_{{space.full_name()}} {
    for (const std::string& kernel : also) add(space.full_name(kernel));
    add_neighbours();
  }

  void run(Bench& bench) {
    candidates_[0].speedup = 1;
    for (int step = 1; take_step(bench) && step < most_steps; ++step) add_neighbours();
    // The best of many is partly the luckiest, so it must win again on fresh times.
    if (best_ != 0) best_ = race(bench, {0, best_}, 0, final_rounds);
  }

  /// The default is the first. Before `run`, those of the first step.
  const std::vector<Candidate>& candidates() const { return candidates_; }
  const Candidate& winner() const { return candidates_[best_]; }
  bool keeps_default() const { return best_ == 0; }

 private:
  using Runners = std::vector<std::size_t>;

  void add(const std::string& kernel) {
    if (std::ranges::count(candidates_, kernel, &Candidate::kernel) == 0) {
      candidates_.push_back({kernel});
    }
  }

  void add_neighbours() {
    for (const std::string& kernel : space_.neighbours(winner().kernel)) add(kernel);
  }

  std::vector<std::string> names(const Runners& field) const {
    std::vector<std::string> kernels;
    for (const std::size_t i : field) kernels.push_back(candidates_[i].kernel);
    return kernels;
  }

  /// Tries the new candidates. Returns whether one of them is now the best.
  bool take_step(Bench& bench) {
    Runners fresh, field{0};
    for (; tried_ < candidates_.size(); ++tried_) fresh.push_back(tried_);
    if (best_ != 0) field.push_back(best_);
    const std::size_t holder = field.size() - 1;
    const std::vector<std::string> faults = bench.admit(names(fresh));
    for (std::size_t i = 0; i < fresh.size(); ++i) {
      candidates_[fresh[i]].dropped = faults[i];
      if (faults[i].empty()) field.push_back(fresh[i]);
    }
    if (field.size() == holder + 1) return false;
    best_ = race(bench, field, holder, step_rounds);
    return best_ != field[holder];
  }

  /// `field` starts with the default. Returns the fastest that beats `field[holder]`, or else that.
  std::size_t race(Bench& bench, const Runners& field, std::size_t holder, int rounds) {
    const auto times = bench.race(names(field), rounds);
    std::size_t leader = holder;
    double lead = 1;
    for (std::size_t i = 1; i < field.size(); ++i) {
      candidates_[field[i]].speedup = Gain(times[0], times[i]).median;
      const Gain gain(times[holder], times[i]);
      if (!gain.beats_noise() || gain.median <= lead) continue;
      leader = i;
      lead = gain.median;
    }
    return field[leader];
  }

  Space space_;
  std::vector<Candidate> candidates_;
  std::size_t tried_ = 1, best_ = 0;
};

}  // namespace kiln::cli
