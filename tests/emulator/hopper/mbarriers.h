// mbarriers, and the copies that complete on them. Those land only once a thread waits for their
// barrier and no warp can go on.
#pragma once

#include <deque>

#include "tests/emulator/hopper/shared_memory.h"

namespace kiln::emulator {

class Mbarriers {
 public:
  Mbarriers(Block& block, const SharedMemory& shared)
      : block_(block), shared_(shared), polls_(block.threads()) {}

  void init(void* word, int arrivals);
  void arrive(void* word, unsigned expected_bytes);
  void complete_bytes(void* word, unsigned bytes);
  void wait(void* word, unsigned parity, const char* caller);
  bool test(void* word, unsigned parity, const char* caller);

  /// `land` must call `arrive` or `complete_bytes`.
  void defer(void* word, std::function<void()> land);

  // For when no warp can go on. Each says whether it did anything.
  bool land_awaited();
  bool resume_polling();

  void require_landed() const;

 private:
  struct Barrier {
    unsigned offset;
    int expected, pending, bytes = 0;
    unsigned phase = 0;
    bool seen = true;  ///< Whether a wait has seen the last phase end.
    WaitQueue waiting{};
    std::deque<std::function<void()>> in_flight{};

    bool has_ended(unsigned parity);
  };

  Barrier& find(const void* word);
  void update(Barrier& barrier, int arrivals, std::int64_t bytes);
  static void land(Barrier& barrier);

  Block& block_;
  const SharedMemory& shared_;
  std::deque<Barrier> barriers_;
  std::vector<int> polls_;  ///< How many tests in a row each thread has failed.
  WaitQueue polling_;
};

}  // namespace kiln::emulator
