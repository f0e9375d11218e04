#pragma once

#include <fmt/format.h>

#include "tests/host/support.h"

namespace kiln::test {

/// Empty files, named as in a wheel of this release. Returns the library's.
inline fs::path write_nvrtc(const fs::path& directory, int major, int minor) {
  fs::path library = directory / fmt::format("libnvrtc.so.{}", major);
  write_file(library, "");
  write_file(directory / fmt::format("libnvrtc-builtins.so.{}.{}", major, minor), "");
  return library;
}

}  // namespace kiln::test
