#include "cache/redis/outbox.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>

namespace kiln::cache::outbox {
namespace {

constexpr std::size_t most_waiting = 1024;
constexpr std::chrono::seconds grace(5);

struct Task {
  const void* owner;
  std::function<void()> run;
};

struct Queue {
  std::mutex mutex;
  std::condition_variable progress;
  std::deque<Task> waiting;
  const void* running = nullptr;  ///< The owner of the task in hand.
  bool has_thread = false;
};

/// Never destroyed, since its thread may outlast the statics. A child leaves its parent's as it was
/// at the fork, mutex and all.
Queue* current = nullptr;

void settle_at_exit() {
  // By now the program's own log may be gone.
  if (const std::size_t dropped = settle(nullptr); dropped != 0) {
    std::fprintf(stderr,
                 "kiln: warning: %zu entries were not sent in time; `kiln cache push` sends them\n",
                 dropped);
  }
}

Queue& queue() {
  static std::once_flag made;
  std::call_once(made, [] {
    current = new Queue;
    pthread_atfork(nullptr, nullptr, [] { current = new Queue; });
    std::atexit(settle_at_exit);
  });
  return *current;
}

void work(Queue& tasks) {
  std::unique_lock lock(tasks.mutex);
  while (!tasks.waiting.empty()) {
    const Task task = std::move(tasks.waiting.front());
    tasks.waiting.pop_front();
    tasks.running = task.owner;
    lock.unlock();
    task.run();
    lock.lock();
    tasks.running = nullptr;
    tasks.progress.notify_all();
  }
  tasks.has_thread = false;
}

}  // namespace

bool post(const void* owner, std::function<void()> task) try {
  Queue& tasks = queue();
  const std::lock_guard lock(tasks.mutex);
  if (tasks.waiting.size() >= most_waiting) return false;
  if (!tasks.has_thread) std::thread(work, std::ref(tasks)).detach();
  tasks.has_thread = true;
  tasks.waiting.push_back({owner, std::move(task)});
  return true;
} catch (const std::system_error&) {
  return false;
}

void flush(const void* owner) {
  Queue& tasks = queue();
  std::unique_lock lock(tasks.mutex);
  tasks.progress.wait(lock, [&] {
    return tasks.running != owner && std::ranges::count(tasks.waiting, owner, &Task::owner) == 0;
  });
}

std::size_t settle(const void* owner) {
  Queue& tasks = queue();
  // No owner stands for all of them.
  const auto owns = [&](const void* whose) { return whose && (!owner || whose == owner); };
  const auto is_owned = [&](const Task& task) { return owns(task.owner); };
  std::unique_lock lock(tasks.mutex);
  tasks.progress.wait_for(lock, grace,
                          [&] { return std::ranges::none_of(tasks.waiting, is_owned); });
  const std::size_t dropped = std::erase_if(tasks.waiting, is_owned);
  tasks.progress.wait(lock, [&] { return !owns(tasks.running); });
  return dropped;
}

}  // namespace kiln::cache::outbox
