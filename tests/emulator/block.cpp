#include "tests/emulator/block.h"

#include <gtest/gtest.h>

#include <bit>

namespace kiln::emulator {
namespace {

/// Lends a fiber a stack that outlives it.
struct BorrowedStack {
  static constexpr std::size_t bytes = 128 << 10;
  char* memory;

  boost::context::stack_context allocate() const {
    boost::context::stack_context stack;
    stack.size = bytes;
    stack.sp = memory + bytes;
    return stack;
  }
  void deallocate(boost::context::stack_context& /*stack*/) const {}
};

/// Unlike `resume`, which leaves by a jump, this returns from every call that it makes. So the
/// processor goes on predicting returns.
void hand_over(boost::context::fiber& from, boost::context::fiber& to) {
  std::move(to).resume_with([&from](boost::context::fiber&& suspended) {
    from.swap(suspended);
    return boost::context::fiber();
  });
}

}  // namespace

struct Block::Thread {
  Thread() : fiber() {}
  /// Frees the stack and no more: to destroy the fiber would unwind it, which kernels cannot be.
  ~Thread() {}  // NOLINT(modernize-use-equals-default)

  union {
    Fiber fiber;
  };
  std::unique_ptr<char[]> stack = std::make_unique_for_overwrite<char[]>(BorrowedStack::bytes);
  const Description* waits_for = nullptr;  ///< Null if it waits for its warp.
  bool ended = false;
};

Block::Block() = default;
Block::~Block() = default;

void Block::start(const KernelAttributes& kernel, bool backwards, void (*body)(void*),
                  void* closure) {
  kernel_ = kernel;
  backwards_ = backwards;
  body_ = body;
  closure_ = closure;
  if (std::exchange(stopped_, false)) threads_.clear();
  while (std::ssize(threads_) < threads()) add_thread();
  for (int i = 0; i < threads(); ++i) threads_[i]->ended = false;
  for (std::vector<Offer>& offers : offers_) offers.resize(threads());
  warps_.assign(warps(), {all_lanes(), 0, 0});
  ended_ = 0;
}

void Block::add_thread() {
  Thread& thread = *threads_.emplace_back(std::make_unique<Thread>());
  const auto serve = [this, &thread](Fiber&& /*none*/) -> Fiber {
    for (;;) {
      body_(closure_);
      thread.ended = true;
      ++ended_;
      leave();
    }
  };
  thread.fiber = Fiber(std::allocator_arg, BorrowedStack{thread.stack.get()}, serve);
}

bool Block::run_a_warp() {
  for (int rank = 0; rank < warps(); ++rank) {
    warp_ = warp_in_order(rank);
    if (warps_[warp_].ready == 0) continue;
    index_ = warp_ * lanes() + std::countr_zero(warps_[warp_].ready);
    in_fiber_ = true;
    hand_over(scheduler_, threads_[index_]->fiber);
    in_fiber_ = false;
    if (stopped_) throw Stopped{};
    return true;
  }
  return false;
}

/// Hands over to the warp's first lane that can go on. If none can, the warp's turn ends.
void Block::leave() {
  Warp& warp = warps_[warp_];
  const int own = index_;
  warp.ready &= ~(std::uint64_t{1} << lane());
  if (warp.converged == lanes()) warp = {all_lanes(), 0, warp.exchanges + 1};
  if (warp.ready == 0) return hand_over(threads_[own]->fiber, scheduler_);
  index_ = warp_ * lanes() + std::countr_zero(warp.ready);
  if (index_ != own) hand_over(threads_[own]->fiber, threads_[index_]->fiber);
}

/// Two sets of offers take turns, so one barrier does for both the write and the reads.
const Offer* Block::exchange(Offer mine) {
  Warp& warp = warps_[warp_];
  Offer* offers = offers_[warp.exchanges % 2].data() + warp_ * lanes();
  offers[lane()] = mine;
  ++warp.converged;
  leave();
  return offers;
}

void Block::suspend(WaitQueue& queue, const Description& describe) {
  Thread& own = *threads_[index_];
  queue.push_back(index_);
  own.waits_for = &describe;
  leave();
  own.waits_for = nullptr;
}

void Block::wake(WaitQueue& queue) {
  const int lane_bits = std::countr_zero(unsigned(lanes())), last_lane = lanes() - 1;
  for (const int i : queue) warps_[i >> lane_bits].ready |= std::uint64_t{1} << (i & last_lane);
  queue.clear();
}

void Block::yield() { hand_over(threads_[index_]->fiber, scheduler_); }

void Block::require_ended() {
  if (ended_ == threads()) return;
  const auto state = [&](int i) -> std::string {
    const Thread& thread = *threads_[i];
    if (thread.ended) return "ended";
    return "waiting for " + (thread.waits_for ? (*thread.waits_for)() : "the rest of the warp");
  };
  std::string states;
  for (int first = 0, last = 0; first < threads(); first = ++last) {
    while (last + 1 < threads() && state(last + 1) == state(first)) ++last;
    states += first == last ? fmt::format("\n  thread {}: ", first)
                            : fmt::format("\n  threads {}-{}: ", first, last);
    states += state(first);
  }
  fault("deadlock{}", states);
}

void Block::report(const std::string& message) const {
  ADD_FAILURE() << (in_fiber_ ? fmt::format("thread {}: ", index_) : "") << message;
}

void Block::stop() {
  stopped_ = true;
  if (in_fiber_) yield();  // For good.
  throw Stopped{};
}

}  // namespace kiln::emulator
