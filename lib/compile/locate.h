// Finds the worker, and the libraries of compilers and drivers, without loading any.
#pragma once

#include <filesystem>
#include <string>

#include "kiln/error.h"

namespace kiln {

struct Located {
  std::filesystem::path library;  ///< Empty if there is none.
  std::string why_not;            ///< Then: what was looked for and, for a compiler, the mend.

  /// Throws `unavailable` if there is none.
  std::filesystem::path require() const {
    if (library.empty()) throw Error(ErrorCode::unavailable, why_not);
    return library;
  }
};

/// The library that the user has named in `variable`, if it is there.
Located use_chosen(const std::filesystem::path& chosen, std::string_view variable);

// If `chosen` is not empty, nothing else is searched. `system_root` stands in for "/".
Located locate_hiprtc(const std::filesystem::path& chosen, const std::string& system_root = {});
Located locate_clang(const std::filesystem::path& chosen);

/// The one that the program has loaded, if any, since its streams and memory mean nothing to
/// another.
Located locate_hip_runtime(const std::string& system_root = {});

// Iluvatar's libraries have NVIDIA's names, so they are sought under `prefix` alone, or if that is
// empty under the usual one.
Located locate_corex_compiler(const std::filesystem::path& prefix);
Located locate_corex_driver(const std::filesystem::path& prefix);
/// Whether a library that has one of NVIDIA's names is Iluvatar's.
bool is_corex(const std::filesystem::path& library);

/// Relative to the library, so that an installation can move.
std::filesystem::path default_worker();

}  // namespace kiln
