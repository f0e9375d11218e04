// Ctrl-C, SIGTERM and SIGHUP end the program at once, and leave no file that it had not finished.
#pragma once

#include <mutex>

namespace kiln::cli {

/// Make one, before any thread starts. While it lives, `TMPDIR` is a new folder, so that what the
/// program and its compilers leave there can be removed.
class Interrupts {
 public:
  Interrupts();
  ~Interrupts();
  Interrupts(const Interrupts&) = delete;
  Interrupts& operator=(const Interrupts&) = delete;

  /// A signal waits while the result lives. If one has come, this never returns.
  [[nodiscard]] static std::unique_lock<std::mutex> delay();
};

}  // namespace kiln::cli
