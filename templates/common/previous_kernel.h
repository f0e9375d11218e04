// A kernel whose `run` takes a fourth argument may start before the kernel in front of it ends, on
// a vendor that allows that.
#pragma once

namespace kiln::device {

/// That argument's default.
struct EndedKernel {
  static constexpr bool may_be_running = false;

  /// After this, a thread may rely on a schedule, and on a plan that its own launch has made.
  constexpr void catch_up() const {}
  /// Only after this may it rely on any other global memory, or write any.
  constexpr void await() const {}
};

}  // namespace kiln::device
