// The interface that NVRTC defined, and that hiprtc and Iluvatar's compiler follow.
#pragma once

#include "base/shared_library.h"
#include "kiln/target.h"

namespace kiln::worker {

/// Programs are never destroyed, since the worker exits after one request.
class Rtc {
 public:
  using Program = void*;

  /// `prefix` starts the name of each of the library's functions.
  Rtc(const std::string& path, std::string prefix);

  /// As the library reports them.
  int major() const { return major_; }
  int minor() const { return minor_; }

  Program create(const Source& source) const;
  /// Throws `ErrorCode::compile`, with the log.
  Program compile(const Source& source, const std::vector<std::string>& options) const;

  /// What the function `Get<product>` gives.
  std::string fetch(Program program, const std::string& product) const;
  bool offers(const std::string& product) const;
  std::string log(Program program) const;

  /// The function of this name, after the prefix.
  template <class Function>
  Function* find(const std::string& name) const {
    return library_.find<Function>((prefix_ + name).c_str());
  }

 private:
  using Texts = const char* const*;

  void check(int status, const Source& source, Program program) const;

  SharedLibrary library_;
  std::string prefix_;
  int major_ = 0, minor_ = 0;
};

}  // namespace kiln::worker
