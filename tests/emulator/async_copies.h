// `cp.async`. A copy lands only when it is waited for, and until then its destination holds NaN.
#pragma once

#include <cstring>

#include "tests/emulator/block.h"

namespace kiln::emulator {

class AsyncCopies {
 public:
  explicit AsyncCopies(Block& block) : block_(block) {}

  /// Of zeros, if `from` is null.
  void start(void* to, const void* from, int bytes) {
    std::memset(to, 0xff, bytes);
    own().copies.push_back({to, from, bytes});
  }

  void commit() { own().group_ends.push_back(started()); }

  void await(int pending) {
    const std::vector<int>& ends = own().group_ends;
    if (std::ssize(ends) > pending) land(block_.thread(), ends.rbegin()[pending]);
  }

  /// How many copies the running thread has started.
  int started() { return int(own().copies.size()); }

  /// Lands a thread's first `count` copies.
  void land(int thread, int count) {
    static constexpr std::array<char, 16> zeros{};
    for (Queue& queue = queues_[thread]; queue.landed < count; ++queue.landed) {
      const Copy& copy = queue.copies[queue.landed];
      std::memcpy(copy.to, copy.from != nullptr ? copy.from : zeros.data(), copy.bytes);
    }
  }

  /// Keeps the queues' memory, for the next block.
  void clear() {
    for (Queue& queue : queues_) {
      queue.copies.clear();
      queue.group_ends.clear();
      queue.landed = 0;
    }
  }

  void require_landed() const {
    for (const Queue& queue : queues_) {
      if (queue.landed == std::ssize(queue.copies)) continue;
      block_.fault("thread {} ends with copies in flight", &queue - queues_.data());
    }
  }

 private:
  struct Copy {
    void* to;
    const void* from;
    int bytes;
  };
  struct Queue {
    std::vector<Copy> copies;
    std::vector<int> group_ends;
    int landed = 0;
  };

  Queue& own() {
    if (std::ssize(queues_) < block_.threads()) queues_.resize(block_.threads());
    return queues_[block_.thread()];
  }

  Block& block_;
  std::vector<Queue> queues_;
};

}  // namespace kiln::emulator
