#include "lib/compile/locate_nvrtc.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "lib/compile/search.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

// A toolkit's lib64 is a link to this, which an installation of only some packages may lack. Beside
// it may lie libraries for cross-compiling, which would not load.
#if defined(__aarch64__)
constexpr const char* native_libraries = "/usr/local/cuda*/targets/{sbsa,aarch64}-linux/lib";
#else
constexpr const char* native_libraries = "/usr/local/cuda*/targets/x86_64-linux/lib";
#endif

Toolkit cuda_toolkit() {
  return {
      {"CUDA_HOME", "CUDA_PATH"},
      "/lib64",
      {"/nvidia/cu[0-9]*/lib", "/nvidia/cuda_nvrtc/lib"},
      {"/usr/local/cuda/lib64", "/usr/local/cuda-*/lib64", native_libraries, "/opt/cuda/lib64"}};
}

/// What the files' names do not tell is taken to fit, and left for the worker to check.
struct InstalledNvrtc {
  explicit InstalledNvrtc(const fs::path& found) : library(found) {
    std::error_code ignored;
    file = fs::canonical(found, ignored);
    std::string name = file.filename();
    major = number_after(name, "libnvrtc.so.");
    const std::string dotted = fmt::format(".so.{}.", major);
    // A wheel's library has only the major in its name, but the builtins beside it have both.
    if (name.find(dotted) == std::string::npos) {
      name =
          newest_match(literal(file.parent_path().string()) + "/libnvrtc-builtins" + dotted + "*")
              .filename();
    }
    if (!name.empty()) minor = number_after(name, dotted);
  }

  CudaRelease release() const { return {major, minor.value_or(99)}; }

  /// A sentence, or nothing if it fits.
  std::string misfit(const NvrtcNeeds& needs) const {
    if (major == 0) return {};
    const bool knows = release() >= needs.range.first && major <= needs.range.last_major;
    const std::string why =
        knows ? driver_misfit(major, needs.driver) : "cannot compile for " + needs.target;
    if (why.empty()) return {};
    return fmt::format("NVRTC {}{} ({}) {}", major, minor ? fmt::format(".{}", *minor) : "",
                       library.string(), why);
  }

  fs::path library, file;
  int major = 0;
  std::optional<int> minor;
};

std::string how_to_install(const NvrtcNeeds& needs) {
  const auto [major, minor] = needs.range.first;
  const int driver_major = needs.driver ? needs.driver->major : 99;
  if (driver_major < major) {
    return fmt::format("Update the driver to one for CUDA {}.{} or later", major, minor);
  }
  std::string package = "nvidia-cuda-nvrtc", versions = fmt::format(">={}.{}", major, minor);
  const int last_major = std::min(needs.range.last_major, driver_major);
  if (last_major == 12) package += "-cu12";
  if (last_major != 99) versions += fmt::format(",<{}", last_major + 1);
  return fmt::format(
      "Install one with `pip install '{0}{1}'`, `conda install -c conda-forge 'cuda-nvrtc{1}'` or "
      "such a CUDA toolkit, or set KILN_NVRTC to its library",
      package, versions);
}

Located use_chosen_nvrtc(const fs::path& chosen, const NvrtcNeeds& needs) {
  Located found = use_chosen(chosen, "KILN_NVRTC");
  const std::string why = found.library.empty() ? "" : InstalledNvrtc(chosen).misfit(needs);
  if (why.empty()) return found;
  return {{},
          fmt::format("{}, and while KILN_NVRTC names it no other is sought. {}", why,
                      how_to_install(needs))};
}

}  // namespace

std::string driver_misfit(int nvrtc_major, std::optional<CudaRelease> driver) {
  // A driver loads the machine code of each minor release of its own CUDA, and of earlier ones.
  if (!driver || nvrtc_major <= driver->major) return {};
  return fmt::format("needs a driver for CUDA {}, and this machine's is for CUDA {}.{}",
                     nvrtc_major, driver->major, driver->minor);
}

Located locate_nvrtc(const fs::path& chosen, const NvrtcNeeds& needs,
                     const std::string& system_root) {
  if (!chosen.empty()) return use_chosen_nvrtc(chosen, needs);
  const std::vector<std::string> directories = directories_of(cuda_toolkit(), system_root);
  std::set<fs::path> seen;
  std::vector<std::string> misfits;
  std::optional<InstalledNvrtc> newest;
  for (const std::string& directory : directories) {
    for (const fs::path& library : matches(directory + "/libnvrtc.so.1[2-9]")) {
      const InstalledNvrtc nvrtc(library);
      if (is_corex(library) || !seen.insert(nvrtc.file).second) continue;
      if (std::string why = nvrtc.misfit(needs); !why.empty()) {
        misfits.push_back(std::move(why));
      } else if (needs.range.certain) {
        return {library, {}};
      } else if (!newest || nvrtc.release() > newest->release()) {
        newest = nvrtc;
      }
    }
  }
  if (newest) return {newest->library, {}};
  const std::string fault = misfits.empty()
                                ? fmt::format("NVRTC (libnvrtc.so.12 or later) is not in {}",
                                              fmt::join(directories, ", "))
                                : fmt::to_string(fmt::join(misfits, ". "));
  return {{}, fmt::format("{}. {}", fault, how_to_install(needs))};
}

}  // namespace kiln
