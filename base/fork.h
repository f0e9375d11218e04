#pragma once

#include <mutex>
#include <shared_mutex>

namespace kiln {

/// A `fork` on another thread waits while the result lives. A child must not inherit a held mutex,
/// or an open database: SQLite would believe that it has its parent's file locks. Never take two on
/// one thread, and call none of the program's code meanwhile.
[[nodiscard]] std::shared_lock<std::shared_mutex> delay_forks();

/// Waits as a `fork` does. After that, `delay_forks` and `fork` never return.
void close_fork_gate();

/// While this lives, a `fork` waits for the mutex, and both sides find it free. For a busy mutex
/// whose holders wait for nothing: `delay_forks` would stall them behind a fork that is waiting.
class ForkGuard {
 public:
  explicit ForkGuard(std::mutex& mutex);
  ~ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;

 private:
  std::mutex& mutex_;
};

}  // namespace kiln
