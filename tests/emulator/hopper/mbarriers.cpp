#include "tests/emulator/hopper/mbarriers.h"

namespace kiln::emulator {
namespace {

/// A barrier's word holds this plus its index, so one that was overwritten is known.
constexpr std::uint64_t mbarrier_mark = 0x6d62'6172'0000'0000;
/// Of arrivals, and of bytes either way.
constexpr int mbarrier_limit = (1 << 20) - 1;

}  // namespace

/// Only the current phase and the one before can be told apart.
bool Mbarriers::Barrier::has_ended(unsigned parity) {
  const bool ended = phase % 2 != parity;
  seen |= ended;
  return ended;
}

void Mbarriers::init(void* word, int arrivals) {
  const unsigned offset = shared_.address(word) - SharedMemory::base;
  if (offset % 8 != 0) block_.fault("the mbarrier at byte {} is not aligned to 8 bytes", offset);
  if (arrivals < 1 || arrivals > mbarrier_limit) {
    block_.fault("an mbarrier cannot expect {} arrivals", arrivals);
  }
  *static_cast<std::uint64_t*>(word) = mbarrier_mark + barriers_.size();
  barriers_.push_back({offset, arrivals, arrivals});
}

Mbarriers::Barrier& Mbarriers::find(const void* word) {
  const unsigned offset = shared_.address(word) - SharedMemory::base;
  const std::uint64_t index = *static_cast<const std::uint64_t*>(word) - mbarrier_mark;
  if (index >= barriers_.size() || barriers_[index].offset != offset) {
    block_.fault("the mbarrier at byte {} is not initialised, or was overwritten", offset);
  }
  return barriers_[index];
}

void Mbarriers::arrive(void* word, unsigned expected_bytes) {
  update(find(word), 1, expected_bytes);
}

void Mbarriers::complete_bytes(void* word, unsigned bytes) {
  update(find(word), 0, -std::int64_t{bytes});
}

void Mbarriers::update(Barrier& barrier, int arrivals, std::int64_t bytes) {
  const auto refuse = [&](const char* what) {
    block_.fault("the mbarrier at byte {} {}", barrier.offset, what);
  };
  if (arrivals > barrier.pending) refuse("gets more arrivals than it expects");
  if (arrivals != 0 && !barrier.seen) refuse("gets an arrival before a wait saw its last phase");
  if (std::abs(barrier.bytes + bytes) > mbarrier_limit) refuse("counts 2^20 bytes or more");
  barrier.pending -= arrivals;
  barrier.bytes += int(bytes);
  if (barrier.pending != 0 || barrier.bytes != 0) return;
  barrier.pending = barrier.expected;
  ++barrier.phase;
  barrier.seen = false;
  block_.wake(barrier.waiting);
}

void Mbarriers::wait(void* word, unsigned parity, const char* caller) {
  Barrier& barrier = find(word);
  if (parity > 1) block_.fault("{} is not a parity", parity);
  polls_[block_.thread()] = 0;
  while (!barrier.has_ended(parity)) {
    block_.wait(barrier.waiting, [&] {
      return fmt::format(
          "phase {} of the mbarrier at byte {}, in {}(); it lacks {} of {} arrivals and {} bytes",
          barrier.phase, barrier.offset, caller, barrier.pending, barrier.expected, barrier.bytes);
    });
  }
}

/// A test or two hasten nothing. A loop of them lets the rest go on, and in the end is a wait.
bool Mbarriers::test(void* word, unsigned parity, const char* caller) {
  Barrier& barrier = find(word);
  int& polls = polls_[block_.thread()];
  if (barrier.has_ended(parity) || ++polls > 4096) {
    wait(word, parity, caller);
    return true;
  }
  if (polls > 4) {
    land(barrier);
    block_.wait(polling_, [] { return "its turn to poll"; });
  }
  return false;
}

void Mbarriers::defer(void* word, std::function<void()> land) {
  find(word).in_flight.push_back(std::move(land));
}

/// No more than ends the phase.
void Mbarriers::land(Barrier& barrier) {
  for (const unsigned phase = barrier.phase; barrier.phase == phase && !barrier.in_flight.empty();
       barrier.in_flight.pop_front()) {
    barrier.in_flight.front()();
  }
}

bool Mbarriers::land_awaited() {
  for (Barrier& barrier : barriers_) {
    if (barrier.waiting.empty() || barrier.in_flight.empty()) continue;
    land(barrier);
    return true;
  }
  return false;
}

bool Mbarriers::resume_polling() {
  const bool any = !polling_.empty();
  block_.wake(polling_);
  return any;
}

void Mbarriers::require_landed() const {
  for (const Barrier& barrier : barriers_) {
    if (barrier.in_flight.empty()) continue;
    block_.fault("the block ends with a copy in flight to the mbarrier at byte {}", barrier.offset);
  }
}

}  // namespace kiln::emulator
