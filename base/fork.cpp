#include "base/fork.h"

#include <pthread.h>

#include <vector>

namespace kiln {
namespace {

struct ForkGate {
  std::mutex queue;  ///< Stops newcomers, who could otherwise keep a fork waiting for ever.
  std::shared_mutex inside;
};

/// What a fork waits for. Never destroyed, since a thread may fork while the process exits.
struct ForkLocks {
  void lock() {
    gate->queue.lock();
    gate->inside.lock();
    roster.lock();
    for (std::mutex* mutex : guarded) mutex->lock();
  }

  void unlock_in_parent() {
    unlock_guarded();
    gate->inside.unlock();
    gate->queue.unlock();
  }

  void unlock_in_child() {
    unlock_guarded();
    gate = new ForkGate;  // Its thread has another id, so it could not unlock a shared mutex.
  }

  void unlock_guarded() {
    for (std::mutex* mutex : guarded) mutex->unlock();
    roster.unlock();
  }

  ForkGate first_gate;
  ForkGate* gate = &first_gate;
  std::mutex roster;  ///< Over `guarded`.
  std::vector<std::mutex*> guarded;
};

ForkLocks& fork_locks() {
  static ForkLocks* locks = nullptr;
  static std::once_flag installed;
  std::call_once(installed, [] {
    locks = new ForkLocks;
    pthread_atfork([] { locks->lock(); }, [] { locks->unlock_in_parent(); },
                   [] { locks->unlock_in_child(); });
  });
  return *locks;
}

}  // namespace

std::shared_lock<std::shared_mutex> delay_forks() {
  ForkGate& gate = *fork_locks().gate;
  const std::lock_guard turn(gate.queue);
  return std::shared_lock(gate.inside);
}

void close_fork_gate() {
  ForkGate& gate = *fork_locks().gate;
  gate.queue.lock();
  gate.inside.lock();
}

ForkGuard::ForkGuard(std::mutex& mutex) : mutex_(mutex) {
  const std::lock_guard lock(fork_locks().roster);
  fork_locks().guarded.push_back(&mutex_);
}

ForkGuard::~ForkGuard() {
  const std::lock_guard lock(fork_locks().roster);
  std::erase(fork_locks().guarded, &mutex_);
}

}  // namespace kiln
