// kiln check: every kernel that a target can choose, against the float64 reference.
#include <sys/utsname.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <future>
#include <thread>

#include "base/fail.h"
#include "cli/progress.h"
#include "cli/run_flags.h"
#include "kiln/dispatch.h"
#include "reference/sweep.h"
#include "reference/trial.h"

namespace kiln::cli {
namespace {

using reference::Workload;

constexpr std::int64_t checked_rows = 400;
constexpr std::chrono::seconds longest_case(120);

struct CheckCase {
  Workload workload;
  KernelOptions kernel;
};

/// Each kernel that can serve the shape is in one of these, beside one of the other phase.
std::vector<KernelOptions> able_kernels(const Workload& w, const TargetInfo& target) {
  const Dispatch usual = explain_dispatch(w.shape, w.dtype, target);
  const auto able = [&](std::string_view phase) {
    std::vector<std::string> names;
    const auto try_forcing = [&](const auto& kernel) {
      if (kernel.phase != phase) return;
      try {
        explain_dispatch(w.shape, w.dtype, target, phase == "prefill" ? kernel.kernel : "",
                         phase == "decode" ? kernel.kernel : "");
        names.push_back(kernel.kernel);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it cannot.
      }
    };
    std::ranges::for_each(usual.chosen, try_forcing);
    std::ranges::for_each(usual.rejected, try_forcing);
    return names.empty() ? std::vector<std::string>(1) : names;
  };
  const std::vector<std::string> prefill = able("prefill"), decode = able("decode");
  std::vector<KernelOptions> all;
  for (std::size_t i = 0; i < std::max(prefill.size(), decode.size()); ++i) {
    all.push_back({.target = target.name,
                   .prefill = prefill[std::min(i, prefill.size() - 1)],
                   .decode = decode[std::min(i, decode.size() - 1)]});
  }
  return all;
}

std::vector<CheckCase> cases_of(const CheckFlags& flags, const TargetInfo& target) {
  const int usual = reference::sweep_period * (target.device_kind == DeviceKind::cpu ? 1 : 5);
  std::vector<Workload> workloads;
  for (int i = 0; i < flags.shapes.value_or(usual); ++i) {
    std::ranges::move(reference::draw_workloads(flags.seed + i, 400),
                      std::back_inserter(workloads));
  }
  for (int i = 0;
       i < flags.shapes.value_or(usual) * reference::model_period / reference::sweep_period; ++i) {
    std::ranges::move(reference::draw_model_workloads(flags.seed + i, 400),
                      std::back_inserter(workloads));
  }
  // No chip's limit on y is lower, and one that has none must pass these all the same.
  const std::int64_t limit = GridLimits::cuda().blocks[1];
  for (const Topology topology : {Topology::dense, Topology::varlen, Topology::paged}) {
    for (const std::int64_t count : {limit, limit + 1, 2 * limit + 1}) {
      workloads.push_back(reference::many_sequences(topology, count));
      workloads.push_back(reference::many_tokens(topology, count));
    }
    workloads.push_back(reference::many_heads(topology, limit + 1, 1));
  }
  std::vector<CheckCase> cases;
  for (const Workload& workload : workloads) {
    for (const KernelOptions& kernel : able_kernels(workload, target)) {
      cases.push_back({workload, kernel});
    }
  }
  return cases;
}

/// A kernel on the CPU, or a driver, can take the process down. Its case is then the whole report.
class LastWords {
 public:
  explicit LastWords(const std::string& line) : text_("\nkiln: error: crashed in: " + line + "\n") {
    current = text_.c_str();
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) std::signal(fault, say);
  }
  ~LastWords() { current = "kiln: error: crashed\n"; }
  LastWords(const LastWords&) = delete;
  LastWords& operator=(const LastWords&) = delete;

 private:
  static void say(int /*signal*/) {
    const char* text = current;
    [[maybe_unused]] const auto written = write(STDERR_FILENO, text, std::strlen(text));
    _exit(1);
  }

  static inline std::atomic<const char*> current;
  std::string text_;
};

struct Verdict {
  std::string fault{};
  bool fatal = false;  ///< Every later case would fail too.
};

Verdict judge(const Workload& workload, const Kernel& kernel) try {
  reference::Call call = make_call(workload);
  const reference::Trial trial(kernel, call);
  const reference::Errors errors = trial.check(std::move(call), checked_rows);
  return {errors.acceptable() ? "" : "the result is wrong: " + errors.text()};
} catch (const Error& error) {
  try {
    kernel.context()->synchronize(nullptr);
    return {error.what()};
  } catch (const Error&) {
    return {error.what(), true};
  }
}

/// On a thread that can be left behind, since a launch that hangs cannot be called off.
Verdict judge_in_time(const Workload& workload, std::future<Kernel>& compiling) try {
  std::packaged_task<Verdict()> task(std::bind_front(judge, workload, compiling.get()));
  std::future<Verdict> verdict = task.get_future();
  std::thread thread(std::move(task));
  if (verdict.wait_for(longest_case) == std::future_status::timeout) {
    thread.detach();
    return {fmt::format("it did not end in {} s", longest_case.count()), true};
  }
  thread.join();
  return verdict.get();
} catch (const Error& error) {
  if (error.code() == ErrorCode::not_cached) throw;
  return {error.what()};
}

Record describe_machine(Target& target) {
  const std::shared_ptr<Context> context = context_of(target);
  const std::string driver = Runtime::driver(target);
  utsname system{};
  uname(&system);
  return {{"version", std::string(version())},
          {"system", fmt::format("{} {} {}", system.sysname, system.release, system.machine)},
          {"target", target.info().name},
          {"device", fmt::format("{} ({})", to_string(context->device()), context->model())},
          {"driver", driver.empty() ? Value() : Value(driver)},
          {"compiler", target.compiler().version()}};
}

}  // namespace

Report check(const CheckFlags& flags) {
  const Stopwatch watch;
  const std::shared_ptr<Target> target = default_runtime().target(flags.kernel);
  Record record = describe_machine(*target);
  const std::vector<CheckCase> cases = cases_of(flags, target->info());

  // Compiles run ahead of the launches, by enough to keep every CPU busy.
  const std::size_t ahead = std::size_t{16} * std::max(std::thread::hardware_concurrency(), 1U);
  std::vector<std::future<Kernel>> kernels;
  Progress progress;
  Table failures;
  std::int64_t done = 0;
  for (const auto& [workload, kernel] : cases) {
    while (kernels.size() < std::min(done + ahead, cases.size())) {
      const CheckCase& next = cases[kernels.size()];
      kernels.push_back(get_kernel_async(next.workload.shape, next.workload.dtype, next.kernel));
    }
    progress.advance(done, cases.size(), "cases");
    if (!progress.has_bar() && done % 50 == 0) progress.say("checking");
    const std::string line = run_line(workload, kernel, checked_rows);
    const LastWords last_words(line);
    const auto [fault, fatal] = judge_in_time(workload, kernels[done++]);
    if (!fault.empty()) failures.push_back({{"command", line}, {"error", fault}});
    if (fatal) break;
  }

  const std::int64_t failed = std::ssize(failures);
  append(record, {{"passed", done - failed},
                  {"failed", failed},
                  {"not_run", std::ssize(cases) - done},
                  seconds_field("wall_seconds", watch.seconds()),
                  {.name = "failures", .value = failures, .stacked = true}});
  if (failed == 0) return {record};
  return {record,
          Error(ErrorCode::driver,
                fmt::format("{} of {} cases failed; please report the above", failed, done))};
}

}  // namespace kiln::cli
