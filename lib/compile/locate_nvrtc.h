// Chooses among the installed NVRTCs, by their files' names: to ask each would take a process.
#pragma once

#include <optional>

#include "lib/compile/locate.h"

namespace kiln {

struct CudaRelease {
  int major = 0, minor = 0;

  auto operator<=>(const CudaRelease&) const = default;
};

/// The releases that compile for an architecture.
struct NvrtcRange {
  CudaRelease first{12, 0};  ///< No earlier one has C++20.
  int last_major = 99;
  /// If false, these only may know it, and the newest is the best hope.
  bool certain = true;
};

struct NvrtcNeeds {
  std::string target;
  NvrtcRange range{};
  std::optional<CudaRelease> driver{};  ///< That must load the code.
};

/// The first that meets the needs. The other arguments are as in locate.h.
Located locate_nvrtc(const std::filesystem::path& chosen, const NvrtcNeeds& needs,
                     const std::string& system_root = {});

/// What keeps a driver from loading the code of an NVRTC, as the end of a sentence; else nothing.
std::string driver_misfit(int nvrtc_major, std::optional<CudaRelease> driver);

}  // namespace kiln
