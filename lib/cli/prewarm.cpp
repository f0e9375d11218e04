#include "lib/cli/prewarm.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "kiln/cache.h"
#include "lib/base/fail.h"
#include "lib/cli/binaries.h"
#include "lib/cli/stopwatch.h"

namespace kiln::cli {
namespace {

/// One kernel, and what became of it.
struct Job {
  Shape shape;
  DType dtype;
  KernelOptions options;
  std::vector<BinaryInfo> binaries{};
  std::optional<Error> failure{};
};

Record shape_record(const Shape& shape, DType dtype) {
  const auto text = [](auto enumerator) { return std::string(name(enumerator)); };
  return {{"topology", text(shape.topology)},
          {"q_heads", shape.q_heads},
          {"kv_heads", shape.kv_heads},
          {"head_dim", shape.head_dim},
          {"v_head_dim", shape.v_head_dim},
          {"page_size", shape.page_size},
          {"dtype", text(dtype)},
          {"kv_dtype", text(shape.kv_dtype.value_or(dtype))},
          {"mask", text(shape.mask)},
          {"softcap", shape.softcap},
          {"alibi", shape.alibi},
          {"sinks", shape.sinks},
          {"rope", text(shape.rope)}};
}

/// Each target once. Throws for one that does not exist.
std::vector<Job> jobs_for(const PrewarmFlags& flags) {
  std::vector<Job> jobs;
  for (const std::string& given :
       flags.targets.empty() ? std::vector{std::string()} : flags.targets) {
    KernelOptions options = flags.kernel;
    options.target = default_runtime().target({.target = given})->info().name;
    const auto same = [&](const Job& job) { return job.options.target == options.target; };
    if (std::ranges::none_of(jobs, same)) jobs.push_back({flags.shape(), flags.dtype, options});
  }
  return jobs;
}

void perform(Job& job) {
  const std::string what = describe(job.shape, job.dtype) + " for " + job.options.target;
  try {
    job.binaries = default_runtime().prewarm(job.shape, job.dtype, job.options);
    note("ready: " + what);
  } catch (const Error& error) {
    job.failure = error;
    note(fmt::format("failed: {}: {}", what, error.what()));
  }
}

void perform_all(std::vector<Job>& jobs, std::size_t at_once) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::future<void>> workers(std::min(at_once, jobs.size()));
  for (auto& worker : workers) {
    worker = std::async([&] {
      for (std::size_t i = next++; i < jobs.size(); i = next++) perform(jobs[i]);
    });
  }
  for (auto& worker : workers) worker.get();
}

}  // namespace

Report prewarm(const PrewarmFlags& flags) {
  std::vector<Job> jobs = jobs_for(flags);
  if (flags.dry_run) return {Table{shape_record(flags.shape(), flags.dtype)}};

  // To the library a cache that it cannot write is only a warning. Here it defeats the purpose.
  Cache(default_runtime().options().cache_dir).check_writable();
  const Stopwatch watch;
  perform_all(jobs,
              flags.jobs != 0 ? flags.jobs : std::max(1U, std::thread::hardware_concurrency()));

  BinaryTally tally;
  std::vector<ErrorCode> failures;
  for (const Job& job : jobs) {
    tally.add(job.options.target, job.binaries);
    if (job.failure) failures.push_back(job.failure->code());
  }
  Record record = tally.fields();
  append(record,
         {{"failed", std::ssize(failures)}, seconds_field("wall_seconds", watch.seconds())});
  if (failures.empty()) return {record};
  return {record,
          Error(failures[0], fmt::format("{} of {} kernels failed", failures.size(), jobs.size()))};
}

}  // namespace kiln::cli
