// Runs the threads of a block as fibers. The order is the one most likely to expose a missing
// barrier: a lane runs until it must wait, and so does a warp.
#pragma once

#include <fmt/format.h>

#include <array>
#include <boost/context/fiber.hpp>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tests/emulator/device/calls.h"

namespace kiln::emulator {

/// The threads that wait for one thing.
using WaitQueue = std::vector<int>;

/// Its fibers serve one block after another.
class Block {
 public:
  /// What `fault` throws, once it is back outside the fibers.
  struct Stopped {};

  Block();
  ~Block();

  void start(const KernelAttributes& kernel, bool backwards, void (*body)(void*), void* closure);
  /// Runs one warp until all its lanes wait. False if none can go on.
  bool run_a_warp();
  /// Faults unless every thread has ended, and says what each of the others waits for.
  void require_ended();

  int threads() const { return kernel_.threads; }
  int lanes() const { return kernel_.lanes; }
  int warps() const { return threads() / lanes(); }
  /// The warp whose turn is `rank`th, among those that can go on.
  int warp_in_order(int rank) const { return backwards_ ? warps() - 1 - rank : rank; }

  // Of the thread that is running.
  int thread() const { return index_; }
  int warp() const { return warp_; }
  int lane() const { return index_ & (lanes() - 1); }

  const Offer* exchange(Offer mine);
  void sync_warp() { exchange(0); }

  /// Returns after `wake(queue)`. In a deadlock, `describe()` ends the sentence "It waits for".
  template <class Describe>
  void wait(WaitQueue& queue, const Describe& describe) {
    suspend(queue, std::cref(describe));
  }
  void wake(WaitQueue& queue);
  /// Lets the warps and lanes that come before this one go first.
  void yield();

  /// Fails the test, and ends the block.
  template <class... Args>
  [[noreturn]] void fault(fmt::format_string<Args...> format, Args&&... args) {
    report(fmt::format(format, std::forward<Args>(args)...));
    stop();
  }

 private:
  using Fiber = boost::context::fiber;
  using Description = std::function<std::string()>;
  struct Thread;
  struct Warp {
    std::uint64_t ready;  ///< A bit for each lane that can go on.
    int converged, exchanges;
  };

  void add_thread();
  void suspend(WaitQueue& queue, const Description& describe);
  void leave();
  void report(const std::string& message) const;
  [[noreturn]] void stop();
  std::uint64_t all_lanes() const { return ~std::uint64_t{0} >> (64 - lanes()); }

  KernelAttributes kernel_{};
  bool backwards_ = false;
  void (*body_)(void*) = nullptr;
  void* closure_ = nullptr;

  std::vector<std::unique_ptr<Thread>> threads_;
  std::vector<Warp> warps_;
  std::array<std::vector<Offer>, 2> offers_;
  Fiber scheduler_;
  int index_ = 0, warp_ = 0, ended_ = 0;
  bool in_fiber_ = false, stopped_ = false;
};

}  // namespace kiln::emulator
