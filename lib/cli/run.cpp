// kiln run: fetch a kernel, launch it on random inputs, check the result, time it.
#include <algorithm>
#include <cmath>

#include "kiln/dispatch.h"
#include "lib/base/fail.h"
#include "lib/cli/binaries.h"
#include "lib/cli/commands.h"
#include "lib/cli/cost.h"
#include "lib/cli/stopwatch.h"
#include "lib/reference/attention.h"
#include "lib/reference/trial.h"

namespace kiln::cli {
namespace {

Window visible_keys(const RunFlags& flags) {
  if (flags.given.mask == Mask::window) {
    const Window usual = reference::Workload{}.window;
    return {flags.window_left.value_or(usual.left), flags.window_right.value_or(usual.right)};
  }
  if (flags.window_left || flags.window_right) {
    reject("--window-left and --window-right need --mask window");
  }
  return {.left = -1, .right = flags.given.mask == Mask::causal ? 0 : -1};
}

Sizes sizes_of(const RunFlags& flags) {
  const reference::Lengths lengths{flags.q_len.value_or(flags.seq), flags.seq};
  const Topology topology = flags.given.topology;
  if (flags.append && topology != Topology::paged) reject("--append needs --topology paged");
  if (flags.num_splits != 0 && !has_decode(topology)) {
    reject("--num-splits needs --topology dense or paged");
  }
  if (flags.append && lengths.q > lengths.kv) {
    reject("--q-len is {}, but --append puts a key for each query among the {} of --seq", lengths.q,
           lengths.kv);
  }
  return {flags.batch, lengths, visible_keys(flags), flags.num_splits};
}

reference::Call make_call(const RunFlags& flags, const Sizes& sizes) {
  reference::Call call = reference::make_call({.shape = flags.shape(),
                                               .dtype = flags.dtype,
                                               .sequences = std::vector(sizes.batch, sizes.lengths),
                                               .append = flags.append,
                                               .window = sizes.visible,
                                               .seed = flags.seed});
  call.arguments.num_splits = flags.num_splits;
  return call;
}

/// As many as the reference gets through in about a second.
std::int64_t rows_to_check(const Shape& shape, const Sizes& sizes, const Cost& cost) {
  constexpr double reference_flops = 3e8, least = 4, most = 1e5;
  const double rows = double(sizes.batch) * double(sizes.lengths.q) * double(shape.q_heads);
  const double affordable = rows * reference_flops / std::max(cost.flops, 1.0);
  return std::int64_t(std::min(rows, std::clamp(affordable, least, most)));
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

Error wrong_result(const reference::Errors& errors) {
  return {ErrorCode::driver,
          fmt::format("the result is wrong: its error is {:.3g}, that of the LSE {:.3g}, and that "
                      "of the worst row {:.3g} ({})",
                      errors.total, errors.lse, errors.worst_row, errors.worst)};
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
  const Sizes sizes = sizes_of(flags);
  const auto context = context_of(*default_runtime().target(flags.kernel));
  const Cost cost = affordable_cost(shape, flags.dtype, sizes, context->device().kind);

  const Stopwatch fetching;
  const Kernel kernel = get_kernel(shape, flags.dtype, flags.kernel);
  const double fetch_seconds = fetching.seconds();
  BinaryTally tally;
  tally.add(kernel.target().name, kernel.binaries());

  reference::Call call = make_call(flags, sizes);
  const reference::Trial trial(kernel, call);
  trial.launch();
  trial.download(call);
  const std::int64_t rows = rows_to_check(shape, sizes, cost);
  const reference::Errors errors = reference::compare(call, rows);
  const bool correct = errors.within(flags.dtype);

  Record record{{"shape", describe(shape, flags.dtype)},
                {"batch", sizes.batch},
                {"q_len", sizes.lengths.q},
                {"kv_len", sizes.lengths.kv},
                {"target", kernel.target().name},
                {"device", fmt::format("{} ({})", to_string(context->device()), context->model())}};
  append(record, tally.fields());
  append(record, {seconds_field("get_kernel_seconds", fetch_seconds),
                  {"rows_checked", rows},
                  {"error", errors.total},
                  {"tolerance", reference::tolerance(flags.dtype)},
                  {"correct", correct}});
  if (!correct) return {record, wrong_result(errors)};
  append(record, speed_fields(seconds_per_launch(trial, *context), cost));
  return {record};
}

}  // namespace kiln::cli
