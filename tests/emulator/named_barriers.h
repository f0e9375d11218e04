// `bar.sync` and `bar.arrive`. The barrier of the whole block is number 0.
#pragma once

#include "tests/emulator/block.h"

namespace kiln::emulator {

class NamedBarriers {
 public:
  explicit NamedBarriers(Block& block) : block_(block) {}

  void sync(int id, int threads) {
    Barrier& barrier = find(id, threads);
    if (count(barrier)) return block_.yield();
    block_.wait(barrier.waiting, [&] {
      return fmt::format("barrier {}, which {} of {} threads have reached", id, barrier.arrived,
                         threads);
    });
  }

  void arrive(int id, int threads) { count(find(id, threads)); }

 private:
  struct Barrier {
    int expected = 0, arrived = 0;
    std::uint32_t warps = 0;  ///< A bit for each that has arrived.
    WaitQueue waiting;
  };

  Barrier& find(int id, int threads) {
    if (id < 0 || id >= std::ssize(barriers_)) block_.fault("there is no barrier {}", id);
    if (threads <= 0 || (threads & (block_.lanes() - 1)) != 0) {
      block_.fault("barrier {} is for {} threads, which are not whole warps", id, threads);
    }
    Barrier& barrier = barriers_[id];
    if (barrier.arrived != 0 && barrier.expected != threads) {
      block_.fault("barrier {} is in use for {} threads, not {}", id, barrier.expected, threads);
    }
    barrier.expected = threads;
    if (block_.lane() == 0) {
      const std::uint32_t own = 1U << block_.warp();
      if ((barrier.warps & own) != 0) block_.fault("its warp arrives twice at barrier {}", id);
      barrier.warps |= own;
    }
    return barrier;
  }

  /// Whether this thread is the last.
  bool count(Barrier& barrier) {
    if (++barrier.arrived < barrier.expected) return false;
    barrier.arrived = 0;
    barrier.warps = 0;
    block_.wake(barrier.waiting);
    return true;
  }

  Block& block_;
  std::array<Barrier, 16> barriers_;
};

}  // namespace kiln::emulator
