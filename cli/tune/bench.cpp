#include "cli/tune/bench.h"

#include <cmath>
#include <numeric>

#include "base/fail.h"
#include "cli/stopwatch.h"
#include "cli/tune/sizes.h"
#include "reference/meaning.h"

namespace kiln::cli {
namespace {

int spill_bytes(const Kernel& kernel) {
  int bytes = 0;
  for (const BinaryInfo& binary : kernel.binaries()) bytes += binary.resources.spill_bytes;
  return bytes;
}

/// As many as the reference gets through in a fraction of a second.
std::int64_t rows_to_answer(const Shape& shape, std::int64_t keys) {
  constexpr std::int64_t products = 32 << 20;
  return std::clamp<std::int64_t>(products / keys / (shape.head_dim + shape.v_head_dim), 16, 512);
}

/// The compiler's first error, if the message holds its log.
std::string_view gist(std::string_view message) {
  if (const auto at = message.find("error: "); at != message.npos) message.remove_prefix(at);
  return message.substr(0, message.find('\n'));
}

}  // namespace

DeviceBench::DeviceBench(Runtime& runtime, const Space& space, std::span<const Sizes> sizes,
                         std::vector<reference::GivenValue> values)
    : runtime_(runtime),
      space_(space),
      values_(std::move(values)),
      meaning_(reference::meaning_of(space.shape.variant)) {
  std::vector<Cost> costs;
  for (const Sizes& size : sizes) {
    costs.push_back(
        affordable_cost(space.shape, space.dtype, {&size, 1}, space.target.device_kind));
  }
  const std::string name = space.full_name();
  auto compiling = runtime.get_kernel_async(space.shape, space.dtype, space.forcing(name));
  add_case(awkward_lengths(space), reference::Workload{}.window, 0);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    add_case(std::vector(sizes[i].batch, sizes[i].lengths), sizes[i].visible,
             copies_to_time(space, costs[i]));
  }
  const Kernel usual = compiling.get();
  for (Case& each : cases_) {
    for (int i = 0; i < std::max(each.copies, 1); ++i) each.trials.emplace_back(usual, each.call);
  }
  usual_spill_ = spill_bytes(usual);
  if (const std::string fault = examine(name, usual); !fault.empty()) {
    fail(ErrorCode::driver, "the default {} kernel, {}, {}", space.phase(), name, fault);
  }
}

void DeviceBench::add_case(std::vector<reference::Lengths> sequences, Window window, int copies) {
  const std::int64_t rows = rows_to_answer(space_.shape, sequences[0].kv);
  reference::Call call = reference::make_call({.shape = space_.shape,
                                               .dtype = space_.dtype,
                                               .sequences = std::move(sequences),
                                               .window = window,
                                               .values = values_,
                                               .meaning = meaning_});
  reference::Answers answers(call, rows);
  cases_.push_back({std::move(call), std::move(answers), copies});
}

std::vector<std::string> DeviceBench::admit(std::span<const std::string> kernels) {
  std::vector<std::future<Kernel>> compiling;
  for (const std::string& name : kernels) {
    compiling.push_back(
        runtime_.get_kernel_async(space_.shape, space_.dtype, space_.forcing(name)));
  }
  std::vector<std::string> faults(kernels.size());
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    try {
      faults[i] = examine(kernels[i], compiling[i].get());
    } catch (const Error& error) {
      const bool ran = error.code() == ErrorCode::driver;
      faults[i] = fmt::format("does not {}: {}", ran ? "run" : "compile", gist(error.what()));
      if (ran) require_working_device(kernels[i]);
    }
  }
  return faults;
}

void DeviceBench::require_working_device(const std::string& suspect) const try {
  runtime_.target({.target = space_.target.name})->context(std::nullopt)->synchronize(nullptr);
} catch (const Error& error) {
  fail(error.code(), "the device failed under {}, so no tuning is changed: {}", suspect,
       error.what());
}

std::string DeviceBench::examine(const std::string& name, const Kernel& kernel) {
  if (const int more = spill_bytes(kernel) - usual_spill_; more > 0) {
    return fmt::format("spills {} bytes more than the default", more);
  }
  for (Case& each : cases_) {
    for (reference::Trial& trial : each.trials) trial.make_room_for(kernel);
    each.trials[0].run_afresh(kernel, each.call);
    if (const reference::Errors errors = each.answers.judge(each.call); !errors.acceptable()) {
      return fmt::format("is wrong: its error is {:.3g}, and that of the LSE {:.3g}", errors.total,
                         errors.lse);
    }
  }
  admitted_.emplace(name, kernel);
  return {};
}

double DeviceBench::seconds_per_launch(Case& timed, const Kernel& kernel, int launches) {
  const Stopwatch watch;
  for (int i = 0; i < launches; ++i) {
    kernel.launch(timed.trials[timed.turn++ % timed.trials.size()].arguments());
  }
  kernel.context()->synchronize(nullptr);
  return watch.seconds() / launches;
}

std::vector<std::vector<double>> DeviceBench::race(std::span<const std::string> kernels,
                                                   int rounds) {
  // Long beside the wait at its end, and short beside the drift of a clock that heat throttles.
  constexpr double turn_seconds = 0.003, warm_up_seconds = 0.03;
  const std::span<Case> timed = std::span(cases_).subspan(1);
  std::vector times(kernels.size(), std::vector(rounds, 1.0));
  std::vector<std::size_t> order(kernels.size());
  std::iota(order.begin(), order.end(), 0);

  for (Case& each : timed) {
    int launches = 1;
    for (const Stopwatch watch; watch.seconds() < warm_up_seconds;) {
      const double seconds = seconds_per_launch(each, admitted_.at(kernels[0]), launches);
      launches = int(std::ceil(turn_seconds / seconds));
    }
    for (int round = 0; round < rounds; ++round) {
      // No kernel always runs first, or always after the same one.
      std::ranges::shuffle(order, random_);
      for (const std::size_t i : order) {
        const double seconds = seconds_per_launch(each, admitted_.at(kernels[i]), launches);
        times[i][round] *= std::pow(seconds, 1.0 / double(timed.size()));
      }
    }
  }
  return times;
}

}  // namespace kiln::cli
