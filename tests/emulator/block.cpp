// Runs the threads of a block as fibers. The order is the one most likely to expose a missing
// barrier: a lane runs until it must wait, and so does a warp.
#include <gtest/gtest.h>

#include <boost/context/fiber.hpp>
#include <cstring>
#include <deque>
#include <vector>

#include "tests/emulator/device/calls.h"

namespace kiln::emulator {
namespace {

using Fiber = boost::context::fiber;

enum class State : std::uint8_t { at_warp_barrier, at_block_barrier, finished };

struct Copy {
  void* to;
  const void* from;
  int bytes, group;
};

struct Thread {
  Fiber fiber;
  int exchanges = 0, copy_groups = 0;
  std::deque<Copy> copies;
};

/// One for each thread of the host. Its fibers serve one block after another.
class Block {
 public:
  void run(int threads, int lanes, void (*body)(void*), void* closure) {
    while (std::ssize(threads_) < threads) add_thread();
    for (int i = 0; i < threads; ++i) threads_[i].exchanges = 0;
    for (std::vector<Offer>& offers : offers_) offers.resize(threads);
    lanes_ = lanes;
    body_ = body;
    closure_ = closure;
    for (State block = State::at_block_barrier; block != State::finished;) {
      block = run_warp(0);
      for (int first = lanes; first < threads; first += lanes) {
        if (run_warp(first) != block) diverged("some warps skip a block's barrier");
      }
    }
  }

  int index() const { return index_; }
  Thread& current() { return threads_[index_]; }

  /// Hands over to the next lane. The last one ends the warp's turn, unless the warp can go on.
  void wait(State state) {
    const int first = index_ & -lanes_;
    if (index_ == first) warp_state_ = state;
    if (state != warp_state_) diverged("some lanes skip a barrier or shuffle");
    Fiber& own = current().fiber;
    const bool last = ++index_ == first + lanes_;
    if (last) index_ = first;
    hand_over(own, last && state != State::at_warp_barrier ? scheduler_ : current().fiber);
  }

  /// Two sets of offers take turns, so one barrier does for both the write and the reads.
  const Offer* exchange(Offer mine) {
    Offer* offers = offers_[current().exchanges++ % 2].data();
    offers[index_] = mine;
    const Offer* warp = offers + (index_ & -lanes_);
    wait(State::at_warp_barrier);
    return warp;
  }

 private:
  /// Unlike `resume`, which leaves by a jump, this returns from every call that it makes. So the
  /// processor goes on predicting returns.
  static void hand_over(Fiber& from, Fiber& to) {
    std::move(to).resume_with([&from](Fiber&& suspended) {
      from.swap(suspended);
      return Fiber();
    });
  }

  void add_thread() {
    threads_.emplace_back().fiber = Fiber([this](Fiber&& /*none*/) -> Fiber {
      for (;;) {
        body_(closure_);
        EXPECT_TRUE(current().copies.empty()) << "a thread ends with copies in flight";
        wait(State::finished);
      }
    });
  }

  State run_warp(int first) {
    index_ = first;
    hand_over(scheduler_, current().fiber);
    return warp_state_;
  }

  /// A GPU could hang here, and the fibers cannot go on either.
  [[noreturn]] static void diverged(const char* how) {
    ADD_FAILURE() << how;
    std::abort();
  }

  std::vector<Thread> threads_;
  std::array<std::vector<Offer>, 2> offers_;
  Fiber scheduler_;
  State warp_state_ = State::finished;
  int lanes_ = 0, index_ = 0;
  void (*body_)(void*) = nullptr;
  void* closure_ = nullptr;
};

thread_local Block* running = nullptr;

}  // namespace

void run_block(int threads, int lanes, void* shared, int shared_bytes, void (*body)(void*),
               void* closure) {
  thread_local Block block;
  running = &block;
  std::memset(shared, 0xff, shared_bytes);
  block.run(threads, lanes, body, closure);
}

int thread_index() { return running->index(); }
void sync_block() { running->wait(State::at_block_barrier); }
const Offer* exchange(Offer mine) { return running->exchange(mine); }

void copy_async(void* to, const void* from, int bytes) {
  require_aligned(to, bytes);
  require_aligned(from, bytes);
  std::memset(to, 0xff, bytes);
  Thread& thread = running->current();
  thread.copies.push_back({to, from, bytes, thread.copy_groups});
}

void commit_copies() { ++running->current().copy_groups; }

void await_copies(int pending) {
  static constexpr std::array<char, 16> zeros{};
  Thread& thread = running->current();
  while (!thread.copies.empty() && thread.copies.front().group < thread.copy_groups - pending) {
    const Copy& copy = thread.copies.front();
    std::memcpy(copy.to, copy.from != nullptr ? copy.from : zeros.data(), copy.bytes);
    thread.copies.pop_front();
  }
}

void require_aligned(const void* address, int bytes) {
  if (reinterpret_cast<std::uintptr_t>(address) % bytes == 0) return;
  ADD_FAILURE() << address << " is not aligned to " << bytes << " bytes";
}

void require(bool holds, const char* message) {
  if (!holds) ADD_FAILURE() << message;
}

}  // namespace kiln::emulator
