// A ring of buffers between the loading warps and the computing ones.
#pragma once

#include "common/math.h"
#include "kernels/hopper/ptx.h"

namespace kiln::device::hopper {

/// Lies in shared memory.
template <int Stages>
struct Pipeline {
  Barrier full[Stages], free[Stages];

  KILN_FN void init(int fillers, int readers) {
    for (int stage = 0; stage < Stages; ++stage) {
      full[stage].init(fillers);
      free[stage].init(readers);
    }
  }
};

/// One thread's place in a pipeline. A loader calls `await_free`, signals `full` and calls
/// `advance`; a reader calls `await_full`, then `release`.
template <int Stages>
class Cursor {
 public:
  KILN_FN explicit Cursor(Pipeline<Stages>& pipeline) : pipeline_(pipeline) {}

  KILN_FN u32 stage() const { return cyclic ? count_ % Stages : count_; }
  KILN_FN u32 count() const
    requires((Stages & (Stages - 1)) == 0)
  {
    return count_;
  }
  KILN_FN Barrier& full() const { return pipeline_.full[stage()]; }
  KILN_FN void advance() {
    ++count_;
    if (cyclic || count_ != Stages) return;
    count_ = 0;
    lap_ ^= 1;
  }

  /// A new barrier counts as having ended the phase before its first, so the first lap passes.
  KILN_FN void await_free() const { pipeline_.free[stage()].wait(parity() ^ 1); }
  KILN_FN void await_full() const { full().wait(parity()); }

  KILN_FN bool is_full() const { return full().test(parity()); }

  /// A warp counts as one reader.
  KILN_FN void release() {
    if (lane_index() == 0) pipeline_.free[stage()].arrive();
    advance();
  }
  /// Each thread counts, as where each has read bytes of its own.
  KILN_FN void release_by_thread() {
    pipeline_.free[stage()].arrive();
    advance();
  }

 private:
  /// One counter holds both the stage and the lap, if that takes no division.
  static constexpr bool cyclic = (Stages & (Stages - 1)) == 0;

  KILN_FN u32 parity() const { return cyclic ? count_ / Stages % 2 : lap_; }

  Pipeline<Stages>& pipeline_;
  u32 count_ = 0, lap_ = 0;
};

/// Ping-pong scheduling: makes the computing warpgroups start their products in rotation, so that
/// one's softmax runs while the tensor cores serve another. Uses the named barriers 1 to `Groups`.
template <int Groups>
class PingPong {
 public:
  KILN_FN explicit PingPong(int group) : group_(group) {
    if (group == Groups - 1) pass();
  }

  /// For a tile, in every warpgroup alike.
  KILN_FN void suspend(bool suspended) { suspended_ = suspended; }

  KILN_FN void take() const {
    if (!suspended_) named_sync(1 + group_, 2 * warpgroup);
  }
  KILN_FN void pass() const {
    if (!suspended_) named_arrive(group_ == Groups - 1 ? 1 : 2 + group_, 2 * warpgroup);
  }

 private:
  int group_;
  bool suspended_ = false;
};

}  // namespace kiln::device::hopper
