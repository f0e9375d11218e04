#pragma once

#include <chrono>
#include <thread>

namespace kiln {

/// Asks `done` every few milliseconds. False if patience, which may be `max()`, runs out first.
template <class Done>
bool poll_until(Done done, std::chrono::milliseconds patience) {
  using namespace std::chrono;
  const auto start = steady_clock::now();
  while (!done()) {
    if (duration_cast<milliseconds>(steady_clock::now() - start) >= patience) return false;
    std::this_thread::sleep_for(2ms);
  }
  return true;
}

}  // namespace kiln
