#include "cli/prewarm.h"
#include "base/shape_fields.h"

#include <set>

#include "base/fail.h"
#include "cli/binaries.h"
#include "cli/progress.h"
#include "kiln/runtime.h"

namespace kiln::cli {
namespace {

Record shape_record(const Shape& shape, DType dtype) {
  KernelRequest request{shape, dtype};
  request.shape.kv_dtype = shape.kv_dtype.value_or(dtype);
  Record record;
  const auto add = [&]<class T>(ShapeField field, const T& value) {
    if constexpr (std::is_same_v<T, Variant>) {
      record.push_back(value ? Field{field.name, value.json(), value.id().substr(0, 8)}
                             : Field{field.name, {}});
    } else {
      record.push_back({field.name, spelled(value)});
    }
  };
  for_each_typed_field(add, request);
  return record;
}

/// Each shape once, for however many targets. One that Kiln has no kernel for fails by itself.
Report list_shapes(const std::vector<KernelRequest>& kernels) {
  Table table;
  std::optional<Error> failure;
  std::set<std::string> seen;
  for (const KernelRequest& kernel : kernels) {
    const std::string line = describe(KernelRequest{.shape = kernel.shape,
                                                    .dtype = kernel.dtype,
                                                    .merge = kernel.merge,
                                                    .write_cache = kernel.write_cache,
                                                    .quantize = kernel.quantize});
    if (!seen.insert(line).second) continue;
    if (!has_shape(kernel)) {
      note(fmt::format("the {} kernel for {} is needed, and has no shape",
                       kernel.merge ? "merge" : "quantize", name(kernel.dtype)));
      continue;
    }
    if (kernel.write_cache) {
      note(fmt::format("{} is needed too", line));
      continue;
    }
    try {
      table.push_back(shape_record(normalize(kernel.shape, kernel.dtype), kernel.dtype));
    } catch (const Error& error) {
      note(fmt::format("failed: {}: {}", line, error.what()));
      if (!failure) failure = error;
    }
  }
  return {table, failure};
}

PrewarmReport compile_all(const std::vector<KernelRequest>& kernels, int jobs) {
  Progress progress;
  const auto show = [&](const PrewarmProgress& now) {
    progress.advance(now.done, now.total, "binaries");
    for (const auto& [kernel, error] : now.settled) {
      progress.say(error ? fmt::format("failed: {}: {}", describe(kernel), error->what())
                         : fmt::format("ready: {}", describe(kernel)));
    }
  };
  return default_runtime().prewarm(kernels, {jobs, show});
}

Report sum_up(const PrewarmReport& report, double seconds) {
  BinaryTally tally;
  for (const auto& [target, info] : report.binaries) tally.add(target, {info});
  Table failures;
  for (const auto& [kernel, error] : report.failures) {
    const std::string message = error->what();
    failures.push_back({{"kernel", describe(kernel)},
                        {"code", std::string(name(error->code()))},
                        {"error", message, message.substr(0, message.find('\n'))}});
  }
  Record record = tally.fields();
  append(record, {{"failed", std::ssize(failures)},
                  {"failures", failures},
                  seconds_field("wall_seconds", seconds)});
  if (failures.empty()) return {record};
  return {record,
          Error(report.failures[0].error->code(), fmt::format("{} kernel{} failed", failures.size(),
                                                              failures.size() == 1 ? "" : "s"))};
}

}  // namespace

PrewarmPlan read_plan(const std::vector<std::string>& files, const ShapeChoices& choices) {
  for (const std::string& target : choices.target) {
    default_runtime().target({.target = target});  // Throws for one that does not exist.
  }
  PrewarmPlan plan = plan_prewarm({files.begin(), files.end()}, choices);
  for (const std::string& text : plan.notes) note(text);
  for (const std::string& text : plan.warnings) note("warning: " + text);
  return plan;
}

Report prewarm(const PrewarmFlags& flags) {
  const PrewarmPlan plan = read_plan(flags.files, flags.choices);
  // A bad shape of flags alone is bad usage. One in a file fails by itself.
  for (const KernelRequest& kernel : plan.kernels) {
    if (flags.files.empty() && has_shape(kernel)) normalize(kernel.shape, kernel.dtype);
  }
  if (flags.dry_run) return list_shapes(plan.kernels);

  const Stopwatch watch;
  const PrewarmReport report = compile_all(plan.kernels, flags.jobs);
  return sum_up(report, watch.seconds());
}

}  // namespace kiln::cli
