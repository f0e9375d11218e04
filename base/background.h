#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

#include "base/fork.h"

namespace kiln {

/// Those that this process may run on.
std::size_t usable_cpus();

/// Runs tasks in order, on threads that exist only while there is work. An idle one therefore
/// survives a fork, and costs a program nothing.
class Background {
 public:
  explicit Background(std::size_t most_threads) : most_threads_(most_threads) {}
  /// Waits for every task.
  ~Background();

  /// `task` must not throw. Throws `unavailable` if there is no thread, and none can start.
  void run(std::function<void()> task);

 private:
  void drain();
  /// A forked child has none of its parent's threads.
  void forget_parent();

  const std::size_t most_threads_;
  std::mutex mutex_;
  ForkGuard fork_guard_{mutex_};
  std::condition_variable idle_;
  std::deque<std::function<void()>> tasks_;
  std::size_t threads_ = 0;
  pid_t process_ = 0;
};

}  // namespace kiln
