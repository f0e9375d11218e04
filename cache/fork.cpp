#include "cache/fork.h"

#include <pthread.h>

#include <mutex>

namespace kiln::cache {
namespace {

struct ForkGate {
  std::mutex queue;  ///< Stops newcomers, who could otherwise keep a fork waiting for ever.
  std::shared_mutex inside;
};

ForkGate* fork_gate = nullptr;

void install_fork_gate() {
  static ForkGate first;
  fork_gate = &first;
  pthread_atfork(
      [] {
        fork_gate->queue.lock();
        fork_gate->inside.lock();
      },
      [] {
        fork_gate->inside.unlock();
        fork_gate->queue.unlock();
      },
      // The child's thread has another id, so it could not unlock.
      [] { fork_gate = new ForkGate; });
}

}  // namespace

std::shared_lock<std::shared_mutex> delay_forks() {
  static std::once_flag installed;
  std::call_once(installed, install_fork_gate);
  const std::lock_guard turn(fork_gate->queue);
  return std::shared_lock(fork_gate->inside);
}

}  // namespace kiln::cache
