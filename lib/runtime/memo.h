#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <future>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

#include "base/fork.h"

namespace kiln {

/// A bounded map that makes each value once, however many threads ask. The lock is never held while
/// a value is made or destroyed, so a hit does not wait for a compile or an unload.
template <class Key, class Value, class Hash>
class Memo {
 public:
  explicit Memo(std::size_t capacity) : capacity_(capacity) {}

  /// If `make` throws, nothing is kept, and a thread that was waiting tries for itself.
  template <class Make>
  Value get(const Key& key, Make make) {
    std::unique_lock lock(mutex_);
    for (auto found = slots_.find(key); found != slots_.end(); found = slots_.find(key)) {
      if (found->second.value) return hit(found->second);
      if (found->second.maker != getpid()) break;  // That thread did not survive a fork.
      const std::shared_future<void> settled = found->second.settled;
      lock.unlock();
      settled.wait();
      lock.lock();
    }
    std::promise<void> promise;
    slots_[key] = {.maker = getpid(), .settled = promise.get_future()};
    lock.unlock();
    try {
      Value value = make();
      settle(key, value);
      promise.set_value();
      return value;
    } catch (...) {
      settle(key, std::nullopt);
      promise.set_value();
      throw;
    }
  }

  /// Never waits for a value that is being made.
  std::optional<Value> find(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto found = slots_.find(key);
    if (found == slots_.end() || !found->second.value) return std::nullopt;
    return hit(found->second);
  }

  std::uint64_t hits() const {
    const std::lock_guard lock(mutex_);
    return hits_;
  }

 private:
  struct Slot {
    std::optional<Value> value{};  ///< Empty while a thread makes it.
    std::uint64_t used = UINT64_MAX;
    pid_t maker = 0;
    /// Not a condition variable, which in a forked child would wait for its parent's waiters.
    std::shared_future<void> settled{};
  };

  const Value& hit(Slot& slot) {
    slot.used = ++clock_;
    ++hits_;
    return *slot.value;
  }

  void settle(const Key& key, std::optional<Value> value) {
    typename decltype(slots_)::node_type evicted;
    const std::lock_guard lock(mutex_);
    if (!value) {
      slots_.erase(key);
      return;
    }
    slots_[key] = {std::move(value), ++clock_};
    if (++made_ <= capacity_) return;
    evicted = slots_.extract(
        std::ranges::min_element(slots_, {}, [](const auto& slot) { return slot.second.used; }));
    --made_;
  }

  std::size_t capacity_, made_ = 0;
  mutable std::mutex mutex_;
  ForkGuard fork_guard_{mutex_};
  std::unordered_map<Key, Slot, Hash> slots_;
  std::uint64_t clock_ = 0, hits_ = 0;
};

}  // namespace kiln
