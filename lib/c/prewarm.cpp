#include "lib/c/handles.h"
#include "lib/c/request.h"
#include "lib/c/sized.h"
#include "lib/c/values.h"

namespace kiln::c {
namespace {

// C has one choice for each field, where C++ has a list.
template <class T>
void choose(std::vector<T>& list, const T& value) {
  if (value != T{}) list.push_back(value);
}

PrewarmPlan to_plan(const Runtime& runtime, const kiln_prewarm_options& options) {
  const auto files = to_paths("files", options.files, options.file_count);
  if (files.empty() && options.shape == nullptr) reject("options has neither files nor a shape");
  const kiln_shape shape = options.shape ? read_sized("shape", options.shape) : kiln_shape{};
  // The plan would fill what a lone shape lacks, with values that `kiln_get_kernel` does not.
  if (files.empty()) normalize(to_shape(shape), require_dtype(shape.dtype));

  ShapeChoices choices = to_choices(shape);
  const KernelOptions kernel = to_kernel_options("kernel_options", options.kernel_options);
  choose(choices.target, kernel.device ? runtime.target(kernel)->info().name : kernel.target);
  choose(choices.prefill, kernel.prefill);
  choose(choices.decode, kernel.decode);
  choose(choices.tp, options.tp);
  choices.merge = to_flag("merge", options.merge);
  choices.write_cache = to_flag("write_cache", options.write_cache);
  choices.engine = to_text(options.engine);
  choices.kv_format = to_text(options.kv_format);
  choices.quantize = to_flag("quantize", options.quantize);
  return plan_prewarm(files, choices);
}

PrewarmOptions to_prewarm_options(const kiln_prewarm_options& options) {
  const auto progress = [&options](const PrewarmProgress& now) {
    if (options.progress && options.progress(options.progress_user, now.done, now.total) != 0) {
      throw Cancelled(
          fmt::format("progress cancelled the prewarm at {} of {} binaries", now.done, now.total));
    }
  };
  return {.jobs = options.jobs, .progress = progress};
}

/// Throws the first, and logs the rest.
void report_failures(const Runtime& runtime, std::span<const KernelOutcome> failures) {
  if (failures.empty()) return;
  const auto text = [](const KernelOutcome& failure) {
    return fmt::format("{}: {}", describe(failure.kernel), failure.error->what());
  };
  for (const KernelOutcome& failure : failures.subspan(1)) {
    runtime.options().log(LogLevel::warning, text(failure));
  }
  throw Error(failures[0].error->code(), text(failures[0]));
}

}  // namespace
}  // namespace kiln::c

using namespace kiln::c;

kiln_status kiln_prewarm(kiln_runtime* runtime, const kiln_prewarm_options* options,
                         kiln_prewarm_report* report) {
  return guard([&] {
    if (report != nullptr) write_sized("report", report, {});
    kiln::Runtime& into = deref("runtime", runtime).runtime;
    const kiln_prewarm_options given = read_sized("options", options);

    const kiln::PrewarmPlan plan = to_plan(into, given);
    const auto& log = into.options().log;
    for (const std::string& note : plan.notes) log(kiln::LogLevel::info, note);
    for (const std::string& warning : plan.warnings) log(kiln::LogLevel::warning, warning);

    const kiln::PrewarmReport done = into.prewarm(plan.kernels, to_prewarm_options(given));
    if (report != nullptr) {
      write_sized("report", report,
                  {.struct_size = 0,
                   .kernels = plan.kernels.size(),
                   .failed = done.failures.size(),
                   .compiled = done.compiled,
                   .cached = done.cached});
    }
    report_failures(into, done.failures);
  });
}
