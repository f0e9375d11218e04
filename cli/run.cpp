// kiln run: fetch a kernel, launch it on random inputs, check the result, time it.
#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "cli/binaries.h"
#include "cli/run_flags.h"
#include "cli/stopwatch.h"
#include "reference/attention.h"
#include "reference/trial.h"

namespace kiln::cli {
namespace {

/// As many as the reference gets through in about a second.
std::int64_t rows_to_check(const RunFlags& flags, std::span<const Sizes> sizes, const Cost& cost) {
  constexpr double reference_flops = 3e8, least = 4, most = 1e5;
  double rows = 0;
  for (const Sizes& each : sizes) rows += double(each.batch) * double(each.lengths.q);
  rows *= double(flags.given.q_heads);
  const double affordable = rows * reference_flops / std::max(cost.flops, 1.0);
  return std::int64_t(
      std::min(rows, flags.rows ? double(*flags.rows) : std::clamp(affordable, least, most)));
}

void note_random_scalars(const reference::Workload& workload, const reference::Call& call) {
  for (const auto& [called, value] : call.arguments.variant) {
    if (std::ranges::count(workload.values, called, &reference::GivenValue::name) != 0) continue;
    std::visit(
        [&, &called = called]<class T>(const T& drawn) {
          if constexpr (!std::is_same_v<T, Tensor>) {
            note(fmt::format("{0} is {1:.10g}, at random; --value {0}=N sets it", called,
                             double(drawn)));
          }
        },
        value);
  }
}

/// The median of a few rounds. A round is many launches, so that the wait at its end is negligible.
double seconds_per_launch(const reference::Trial& trial, Context& context) {
  constexpr std::size_t most_rounds = 5;
  constexpr double round_seconds = 0.02, most_seconds = 1;
  const auto round = [&](int launches) {
    const Stopwatch watch;
    for (int i = 0; i < launches; ++i) trial.launch();
    context.synchronize(nullptr);
    return watch.seconds() / launches;
  };
  const Stopwatch total;
  std::vector<double> rounds{round(1)};
  while (rounds.size() < most_rounds && total.seconds() < most_seconds) {
    rounds.push_back(round(int(std::ceil(round_seconds / rounds.back()))));
  }
  std::ranges::sort(rounds);
  return rounds[(rounds.size() - 1) / 2];
}

Record speed_fields(double seconds, const Cost& cost) {
  const double flops = cost.flops / seconds, bytes = cost.kv_bytes / seconds;
  return {seconds_field("launch_seconds", seconds),
          {"compute_rate", flops, with_unit(flops, "FLOP/s")},
          {"kv_read_rate", bytes, with_unit(bytes, "B/s")}};
}

}  // namespace

std::shared_ptr<Context> context_of(Target& target) {
  try {
    return target.context(std::nullopt);
  } catch (const Error& error) {
    fail(error.code(), "cannot run on {}: {}. `kiln prewarm` compiles without a device",
         target.info().name, error.what());
  }
}

Report run(const RunFlags& flags) {
  const Shape shape = flags.shape();
  const std::vector<Sizes> sizes = sizes_of(flags);
  const auto context = context_of(*default_runtime().target(flags.kernel));
  const Cost cost =
      affordable_cost(shape, flags.dtype, sizes, context->device().kind, flags.padding);

  const Stopwatch fetching;
  const Kernel kernel = get_kernel(shape, flags.dtype, flags.kernel);
  const double fetch_seconds = fetching.seconds();
  BinaryTally tally;
  tally.add(kernel.target().name, kernel.binaries());

  const reference::Workload workload = workload_of(flags);
  reference::Call call = make_call(workload);
  note_random_scalars(workload, call);
  const reference::Trial trial(kernel, call);
  const std::int64_t rows = rows_to_check(flags, sizes, cost);
  const reference::Errors errors = trial.check(std::move(call), rows);
  const bool correct = errors.acceptable();

  Record record{{"shape", describe(shape, flags.dtype)},
                {"batch", std::ssize(workload.sequences)},
                {"q_len", std::ranges::max(workload.sequences, {}, &reference::Lengths::q).q},
                {"kv_len", std::ranges::max(workload.sequences, {}, &reference::Lengths::kv).kv},
                {"target", kernel.target().name},
                {"device", fmt::format("{} ({})", to_string(context->device()), context->model())}};
  append(record, tally.fields());
  append(record, {seconds_field("get_kernel_seconds", fetch_seconds),
                  {"rows_checked", rows},
                  {"error", errors.total},
                  {"tolerance", errors.bound},
                  {"correct", correct}});
  if (!correct) return {record, Error(ErrorCode::driver, "the result is wrong: " + errors.text())};
  append(record, speed_fields(seconds_per_launch(trial, *context), cost));
  return {record};
}

}  // namespace kiln::cli
