#include "cli/tune.h"

#include <fmt/ranges.h>

#include "base/shape_fields.h"
#include "cli/commands.h"
#include "cli/prewarm.h"
#include "cli/progress.h"
#include "cli/tune/bench.h"
#include "cli/tune/sizes.h"
#include "cli/tune/workshop.h"
#include "kiln/cache.h"

namespace kiln::cli {
namespace {

/// One shape on one target, with the kernels that any request for it forces.
struct Subject {
  KernelRequest request;
  std::vector<std::string> prefill{}, decode{};
};

/// A file may hold several variants, and each takes the values that it has names for.
std::vector<reference::GivenValue> values_for(const Shape& shape, const TuneFlags& flags) {
  std::vector<reference::GivenValue> values = flags.values;
  std::erase_if(values, [&](const reference::GivenValue& value) {
    return std::ranges::count(shape.variant.source().parameters, value.name,
                              &VariantParameter::name) == 0;
  });
  return values;
}

std::vector<Subject> subjects_of(const TuneFlags& flags) {
  const PrewarmPlan plan = read_plan(flags.files, flags.choices);
  std::vector<Subject> subjects;
  for (const KernelRequest& kernel : plan.kernels) {
    // What is fastest for listed keys depends on their lists.
    if (!has_shape(kernel) || kernel.write_cache || kernel.shape.sparse != Sparse::none) continue;
    const KernelRequest plain{kernel.shape, kernel.dtype, kernel.target};
    auto subject = std::ranges::find(subjects, plain, &Subject::request);
    if (subject == subjects.end()) subject = subjects.insert(subject, {plain});
    if (!kernel.prefill.empty()) subject->prefill.push_back(kernel.prefill);
    if (kernel.decode == no_decode) reject("the decode kernel '{}' has nothing to tune", no_decode);
    if (!kernel.decode.empty()) subject->decode.push_back(kernel.decode);
  }
  if (subjects.empty()) reject("there is no shape to tune; those of listed keys are not tuned");
  for (const reference::GivenValue& value : flags.values) {
    const auto takes = [&](const Subject& subject) {
      return !values_for(subject.request.shape, {.values = {value}}).empty();
    };
    if (std::ranges::none_of(subjects, takes)) {
      reject("--value gives '{}', which is no parameter of a variant here", value.name);
    }
  }
  return subjects;
}

std::string sizes_text(std::span<const Sizes> all) {
  std::vector<std::string> parts;
  for (const Sizes& sizes : all) {
    parts.push_back(fmt::format("{}x{}x{}", sizes.batch, sizes.lengths.q, sizes.lengths.kv));
  }
  return fmt::to_string(fmt::join(parts, " "));
}

Value text_or_none(const std::string& text) { return text.empty() ? Value() : Value(text); }

Field speedup_field(const Candidate& candidate) {
  if (!candidate.speedup) return {"speedup", {}};
  return {"speedup", *candidate.speedup, fmt::format("{:.3f}", *candidate.speedup)};
}

class Tuner {
 public:
  explicit Tuner(const TuneFlags& flags) : flags_(flags) {
    if (flags.dry_run) return;
    const RuntimeOptions& options = default_runtime().options();
    if (options.no_compile == true) reject("tuning compiles kernels; unset KILN_NO_COMPILE");
    Cache(options).check_writable();
    if (!flags.reset) workshop_.emplace(options);
  }

  /// Stores what it finds at once, so a run that is cut short keeps the shapes that it finished.
  void tune(const Subject& subject) {
    const auto& [given, dtype, target_name, prefill, decode, merge, write_cache, quantize] =
        subject.request;
    const Shape shape = normalize(given, dtype);
    const std::shared_ptr<Target> target = default_runtime().target({.target = target_name});
    const KernelOptions place{.target = target->info().name};
    const std::string device = flags_.dry_run ? "" : context_of(*target)->model();
    Tuning tuning;
    if (workshop_) tuning = default_runtime().tuning(shape, dtype, place).value_or(Tuning{});

    Table results;
    for (const bool decodes : {false, true}) {
      if (decodes && !shape_has_decode(shape)) break;
      const Space space{shape, dtype, target->info(), decodes};
      const std::vector<Sizes> sizes = sizes_to_time(space, flags_);
      if (sizes.empty() && !flags_.reset) continue;
      Search search(space, decodes ? subject.decode : subject.prefill);
      if (workshop_ && search.candidates().size() > 1) {
        DeviceBench bench(workshop_->runtime(), space, sizes, values_for(shape, flags_));
        search.run(bench);
      }
      (decodes ? tuning.decode : tuning.prefill) =
          search.keeps_default() ? "" : search.winner().kernel;
      results.push_back(sum_up(space, device, sizes, search));
    }
    if (!flags_.dry_run) default_runtime().set_tuning(shape, dtype, tuning, place);
    results_.insert(results_.end(), results.begin(), results.end());
  }

  Record fields() const { return {{"candidates", candidates_}, {"results", results_}}; }

 private:
  Record sum_up(const Space& space, const std::string& device, std::span<const Sizes> sizes,
                const Search& search) {
    const Record label{{"shape", describe(space.shape, space.dtype)}, {"phase", space.phase()}};
    if (!flags_.reset) {
      for (const Candidate& candidate : search.candidates()) {
        append(candidates_.emplace_back(label), {{"kernel", candidate.kernel},
                                                 speedup_field(candidate),
                                                 {"dropped", text_or_none(candidate.dropped)}});
      }
    }
    Record result = label;
    append(result, {{"target", space.target.name},
                    {"device", text_or_none(device)},
                    {"sizes", text_or_none(flags_.reset ? "" : sizes_text(sizes))},
                    {"kernel", search.winner().kernel},
                    {"default", search.keeps_default()},
                    speedup_field(search.winner())});
    return result;
  }

  const TuneFlags& flags_;
  std::optional<Workshop> workshop_;  ///< Unless nothing is to be timed.
  Table candidates_, results_;
};

}  // namespace

Report tune(const TuneFlags& flags) {
  const Stopwatch watch;
  const std::vector<Subject> subjects = subjects_of(flags);
  Tuner tuner(flags);
  Progress progress;
  Table failures;
  std::optional<ErrorCode> first_failure;
  for (std::size_t done = 0; done < subjects.size(); ++done) {
    const std::string label = describe(subjects[done].request);
    progress.advance(done, subjects.size(), "shapes");
    if (!flags.dry_run) progress.say("tuning " + label);
    try {
      tuner.tune(subjects[done]);
    } catch (const Error& error) {
      if (subjects.size() == 1) throw;
      if (!first_failure) first_failure = error.code();
      failures.push_back({{"shape", label}, {"error", std::string(error.what())}});
    }
  }
  Record record = tuner.fields();
  append(record, {{"failures", failures}, seconds_field("wall_seconds", watch.seconds())});
  if (!first_failure) return {record};
  return {record, Error(*first_failure,
                        fmt::format("{} of {} shapes failed", failures.size(), subjects.size()))};
}

}  // namespace kiln::cli
