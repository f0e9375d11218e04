#include "base/background.h"

#include <omp.h>
#include <unistd.h>

#include <thread>

#include "base/fail.h"

namespace kiln {

std::size_t usable_cpus() { return omp_get_num_procs(); }

Background::~Background() {
  std::unique_lock lock(mutex_);
  forget_parent();
  idle_.wait(lock, [&] { return threads_ == 0; });
}

void Background::run(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  forget_parent();
  try {
    if (threads_ < most_threads_) {
      std::thread(&Background::drain, this).detach();
      ++threads_;
    }
  } catch (const std::system_error& error) {
    if (threads_ == 0) fail(ErrorCode::unavailable, "cannot start a thread: {}", error.what());
  }
  tasks_.push_back(std::move(task));
}

void Background::drain() {
  std::unique_lock lock(mutex_);
  while (!tasks_.empty()) {
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    std::exchange(task, nullptr)();  // What it holds is destroyed outside the lock too.
    lock.lock();
  }
  --threads_;
  idle_.notify_all();
}

void Background::forget_parent() {
  if (process_ != getpid()) threads_ = 0;
  process_ = getpid();
}

}  // namespace kiln
