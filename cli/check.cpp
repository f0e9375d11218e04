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
#include "reference/operations.h"
#include "reference/sweep.h"
#include "reference/trial.h"

namespace kiln::cli {
namespace {

using reference::Workload;

constexpr std::int64_t checked_rows = 400;
constexpr std::chrono::seconds longest_case(120);

/// Launches, and says what is wrong. Empty if nothing is.
using FindFault = std::function<std::string()>;

struct CheckCase {
  std::string line;  ///< A command that runs it.
  /// Starts whatever can compile in the background.
  std::function<FindFault()> prepare;
};

FindFault prepare_attention(const Workload& workload, const KernelOptions& options) {
  return [workload, kernel = get_kernel_async(workload.shape, workload.dtype, options).share()] {
    reference::Call call = make_call(workload);
    const reference::Trial trial(kernel.get(), call);
    const reference::Errors errors = trial.check(std::move(call), checked_rows);
    return errors.acceptable() ? "" : "the result is wrong: " + errors.text();
  };
}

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
      cases.push_back({run_line(workload, kernel, checked_rows),
                       std::bind_front(prepare_attention, workload, kernel)});
    }
  }
  for (const reference::OperationCase& operation : reference::operation_cases()) {
    const KernelOptions options{.target = target.name};
    cases.push_back({"kiln check --shapes 0 --target " + target.name,
                     [=] { return std::bind_front(operation, options); }});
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

/// On a thread that can be left behind, since a launch that hangs cannot be called off.
Verdict judge(FindFault find, Context& context) try {
  std::packaged_task<std::string()> task(std::move(find));
  std::future<std::string> fault = task.get_future();
  std::thread thread(std::move(task));
  if (fault.wait_for(longest_case) == std::future_status::timeout) {
    thread.detach();
    return {fmt::format("it did not end in {} s", longest_case.count()), true};
  }
  thread.join();
  return {fault.get()};
} catch (const Error& error) {
  if (error.code() == ErrorCode::not_cached) throw;
  try {
    context.synchronize(nullptr);
    return {error.what()};
  } catch (const Error&) {
    return {error.what(), true};
  }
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
  std::vector<FindFault> prepared;
  Progress progress;
  Table failures;
  std::int64_t done = 0;
  for (const CheckCase& each : cases) {
    while (prepared.size() < std::min(done + ahead, cases.size())) {
      prepared.push_back(cases[prepared.size()].prepare());
    }
    progress.advance(done, cases.size(), "cases");
    if (!progress.has_bar() && done % 50 == 0) progress.say("checking");
    const LastWords last_words(each.line);
    const auto [fault, fatal] = judge(std::move(prepared[done++]), *context_of(*target));
    if (!fault.empty()) failures.push_back({{"command", each.line}, {"error", fault}});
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
