#include "lib/runtime/prewarm.h"

#include <algorithm>
#include <condition_variable>
#include <future>
#include <map>
#include <set>

#include "base/background.h"
#include "base/fail.h"
#include "base/shape_fields.h"
#include "lib/specialize/specialize.h"

namespace kiln::warm {
namespace {

/// One binary.
struct Task {
  std::shared_ptr<Target> target;
  KernelSpec spec;
  std::vector<std::size_t> users{};         ///< The kernels that need it.
  std::shared_future<BinaryInfo> result{};  ///< Keeps its exception until the threads are gone.
  std::optional<BinaryInfo> info{};
};

/// The tasks that have finished, on their way to the calling thread.
class Mailbox {
 public:
  void post(Task& task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(&task);
    posted_.notify_one();
  }

  /// Waits for at least one.
  std::vector<Task*> take() {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [&] { return !tasks_.empty(); });
    return std::exchange(tasks_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable posted_;
  std::vector<Task*> tasks_;
};

class Schedule {
 public:
  explicit Schedule(const Steps& steps) : steps_(steps) {}

  void add(const KernelRequest& request) {
    Pending kernel{{request}};
    Parts parts;
    try {
      parts = steps_.select(kernel.outcome.kernel);
    } catch (const Error& error) {
      kernel.outcome.error = error;
    }
    if (!kernels_seen_.insert(request_flags(kernel.outcome.kernel)).second) return;
    for (KernelSpec& spec : parts.specs) {
      const TargetInfo& target = parts.target->info();
      const auto [known, fresh] =
          task_by_key_.emplace(kernel_key(specialize(spec, target), target, {}), tasks_.size());
      if (fresh) tasks_.push_back({parts.target, std::move(spec)});
      tasks_[known->second].users.push_back(kernels_.size());
    }
    kernel.binaries_left = parts.specs.size();
    if (kernel.binaries_left == 0) progress_.settled.push_back(kernel.outcome);
    kernels_.push_back(std::move(kernel));
  }

  void run(std::size_t jobs, const std::function<void(const PrewarmProgress&)>& observe) {
    progress_.total = tasks_.size();
    const auto announce = [&] {
      if (observe) observe(progress_);
      progress_.settled.clear();
    };
    announce();

    Mailbox finished;
    std::atomic<bool> wanted = true;
    Background threads(jobs);
    try {
      for (Task* task : slowest_first()) start(*task, threads, finished, wanted);
      while (progress_.done < progress_.total) {
        for (Task* task : finished.take()) settle(*task);
        announce();
      }
    } catch (...) {
      wanted = false;
      throw;
    }
  }

  PrewarmReport finish() {
    PrewarmReport report;
    for (const Task& task : tasks_) {
      if (!task.info) continue;
      attempt(task, [&] { steps_.require_stored(task.target, task.spec); });
      ++(task.info->compiled ? report.compiled : report.cached);
      report.binaries.push_back({task.target->info().name, *task.info});
    }
    for (const Pending& kernel : kernels_) {
      if (kernel.outcome.error) report.failures.push_back(kernel.outcome);
    }
    return report;
  }

 private:
  struct Pending {
    KernelOutcome outcome;
    std::size_t binaries_left = 0;
  };

  /// So that the last to start are short. Larger tiles unroll into more code.
  std::vector<Task*> slowest_first() {
    std::vector<Task*> order;
    order.reserve(tasks_.size());
    for (Task& task : tasks_) order.push_back(&task);
    std::ranges::sort(order, {}, [](Task* task) {
      return std::tuple(task->spec.rows == 0, -task->spec.shared_bytes, task);
    });
    return order;
  }

  void start(Task& task, Background& threads, Mailbox& finished, const std::atomic<bool>& wanted) {
    const auto fetch = std::make_shared<std::packaged_task<BinaryInfo()>>([this, &task] {
      return steps_.fetch(kernels_[task.users[0]].outcome.kernel, task.target, task.spec);
    });
    task.result = fetch->get_future();
    threads.run([&task, &finished, &wanted, fetch] {
      if (wanted) (*fetch)();
      finished.post(task);
    });
  }

  /// A failure is that of each kernel that needs the binary.
  void attempt(const Task& task, const std::function<void()>& step) try {
    step();
  } catch (const Error& error) {
    for (const std::size_t user : task.users) {
      if (auto& first = kernels_[user].outcome.error; !first) first = error;
    }
  }

  void settle(Task& task) {
    attempt(task, [&] { task.info = task.result.get(); });
    ++progress_.done;
    for (const std::size_t user : task.users) {
      auto& [outcome, binaries_left] = kernels_[user];
      if (--binaries_left == 0) progress_.settled.push_back(outcome);
    }
  }

  const Steps& steps_;
  std::vector<Pending> kernels_;
  std::vector<Task> tasks_;
  std::set<std::string> kernels_seen_;
  std::map<std::string, std::size_t> task_by_key_;
  PrewarmProgress progress_;
};

}  // namespace

PrewarmReport prewarm_all(const std::vector<KernelRequest>& kernels, const PrewarmOptions& options,
                          const Steps& steps) {
  if (options.jobs < 0) reject("jobs is {}; it must be 0 or more", options.jobs);
  Schedule schedule(steps);
  for (const KernelRequest& kernel : kernels) schedule.add(kernel);
  schedule.run(options.jobs != 0 ? options.jobs : usable_cpus(), options.progress);
  return schedule.finish();
}

}  // namespace kiln::warm
