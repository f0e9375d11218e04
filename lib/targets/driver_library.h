// What the GPU drivers have in common: C functions that return 0, or the number of an error.
#pragma once

#include <map>
#include <mutex>
#include <string>

#include "base/shared_library.h"

namespace kiln {

/// A context, module, function or stream of a driver's.
using DriverHandle = void*;

/// A subclass declares a `Call` for each function that it needs, and so fails to construct if the
/// library lacks one.
class DriverLibrary {
 public:
  template <class... Args>
  class Call {
   public:
    Call(const DriverLibrary* driver, const char* symbol)
        : driver_(driver),
          symbol_(symbol),
          function_(driver->library_.find<int(Args...)>(symbol)) {}

    /// Throws `ErrorCode::driver`.
    void operator()(Args... args) const {
      if (const int status = function_(args...); status != 0) {
        fail(ErrorCode::driver, "{}: {}", symbol_, driver_->describe(status));
      }
    }
    int status(Args... args) const { return function_(args...); }

   private:
    const DriverLibrary* driver_;
    const char* symbol_;
    int (*function_)(Args...);
  };

  explicit DriverLibrary(const std::string& path)
      : library_(path, ErrorCode::unavailable, RTLD_NODELETE) {}
  virtual ~DriverLibrary() = default;

 protected:
  const SharedLibrary& library() const { return library_; }

 private:
  virtual std::string describe(int status) const = 0;

  SharedLibrary library_;
};

/// The process's one `Driver` for a library. It is never destroyed, since kernels may be launched
/// from other objects' destructors.
template <class Driver, class... Args>
Driver& open_driver(const std::string& path, Args... args) {
  static std::mutex mutex;
  static auto* const opened = new std::map<std::string, Driver>;
  const std::lock_guard lock(mutex);
  return opened->try_emplace(path, path, args...).first->second;
}

template <class Driver>
bool is_capturing(const Driver& driver, DriverHandle stream) {
  int status = 0;
  driver.capture_status(stream, &status);
  return status != 0;
}

/// Lets this thread load and allocate without breaking a graph capture that is under way.
class BesideCapture {
 public:
  template <class Driver>
  explicit BesideCapture(const Driver& driver) : exchange_(driver.exchange_capture_mode) {
    exchange_.status(&mode_);
  }
  ~BesideCapture() { exchange_.status(&mode_); }
  BesideCapture(const BesideCapture&) = delete;
  BesideCapture& operator=(const BesideCapture&) = delete;

 private:
  static constexpr int relaxed = 2;

  const DriverLibrary::Call<int*>& exchange_;
  int mode_ = relaxed;
};

}  // namespace kiln
