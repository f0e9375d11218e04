#include "lib/compile/locate.h"

#include <fmt/ranges.h>

#include "base/shared_library.h"
#include "lib/compile/protocol.h"
#include "lib/compile/search.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

Toolkit rocm_toolkit() {
  return {{"ROCM_PATH", "HIP_PATH"},
          "/lib",
          {"/_rocm_sdk_core/lib", "/torch/lib"},
          {"/opt/rocm/lib", "/opt/rocm/core-*/lib", "/opt/rocm-*/lib"}};
}

Located locate_in_rocm(const std::string& library, const std::string& system_root) {
  const std::vector<std::string> directories = directories_of(rocm_toolkit(), system_root);
  for (const std::string& directory : directories) {
    // PyTorch's copies have no version in their names.
    const char* version = directory.ends_with("/torch/lib") ? "" : ".{[6-9],[1-9][0-9]}";
    const fs::path found = newest_match(fmt::format("{}/{}{}", directory, library, version));
    if (!found.empty()) return {found, {}};
  }
  return {{}, fmt::format("{}.6 or later is not in {}", library, fmt::join(directories, ", "))};
}

Located locate_in_corex(const fs::path& prefix, const std::string& library) {
  const std::string root = prefix.empty() ? "/usr/local/corex" : prefix;
  for (const char* directory : {"lib64", "lib"}) {
    const fs::path found =
        newest_match(fmt::format("{}/{}/{}*", literal(root), directory, library));
    if (!found.empty()) return {found, {}};
  }
  return {{}, fmt::format("{0} is not in {1}/lib64 or {1}/lib", library, root)};
}

Located locate_own_clang(const fs::path& chosen) {
  if (!chosen.empty()) {
    return {{}, "this Kiln has its own Clang linked in, and can use no other; unset KILN_CLANG"};
  }
  const fs::path module = default_worker().replace_filename(worker::clang_module);
  std::error_code ignored;
  if (fs::is_regular_file(module, ignored)) return {module, {}};
  return {{}, fmt::format("{} is missing. Install Kiln whole", module.string())};
}

}  // namespace

Located use_chosen(const fs::path& chosen, std::string_view variable) {
  std::error_code ignored;
  if (fs::is_regular_file(chosen, ignored)) return {chosen, {}};
  return {{},
          fmt::format("{} is {}, which is not a file; name the library itself, or unset it",
                      variable, chosen.string())};
}

Located locate_hiprtc(const fs::path& chosen, const std::string& system_root) {
  if (!chosen.empty()) return use_chosen(chosen, "KILN_HIPRTC");
  Located found = locate_in_rocm("libhiprtc.so", system_root);
  if (found.library.empty()) {
    found.why_not +=
        ". Install it with `conda install -c conda-forge hip-runtime-amd rocm-comgr "
        "rocm-device-libs` or ROCm, or set KILN_HIPRTC to the library";
  }
  return found;
}

Located locate_hip_runtime(const std::string& system_root) {
  const std::string library = "libamdhip64.so";
  if (fs::path loaded = already_loaded(library); !loaded.empty()) return {loaded, {}};
  return locate_in_rocm(library, system_root);
}

Located locate_corex_compiler(const fs::path& prefix) {
  Located found = locate_in_corex(prefix, "libnvrtc.so");
  if (found.library.empty()) {
    found.why_not += ". Install Iluvatar's CoreX SDK, or set KILN_COREX to its prefix";
  }
  return found;
}

Located locate_corex_driver(const fs::path& prefix) {
  return locate_in_corex(prefix, "libcuda.so");
}

bool is_corex(const fs::path& library) {
  std::error_code ignored;
  const fs::path directory = fs::canonical(library, ignored).parent_path();
  // The second is the part of its driver that speaks to the kernel, whatever the prefix is called.
  return directory.parent_path().filename().string().starts_with("corex") ||
         fs::exists(directory / "libixthunk.so", ignored);
}

Located locate_clang(const fs::path& chosen) {
  const fs::path built_with = KILN_CLANG_LIBRARY;
  if (built_with.empty()) {
    return {
        {},
        "this Kiln was built without Clang, which compiles for the CPU. Install version 19 or "
        "later (`apt install libclang-19-dev libclang-cpp19-dev llvm-19-dev liblld-19-dev`), and "
        "build again"};
  }
  if (built_with == worker::clang_module) return locate_own_clang(chosen);
  if (!chosen.empty()) return use_chosen(chosen, "KILN_CLANG");
  const std::string file = built_with.filename();
  const std::vector<std::string> places{literal(built_with.string()),
                                        literal((library_directory() / file).string()),
                                        "/usr/lib/*-linux-gnu/" + file, "/usr/lib64/" + file};
  for (const std::string& place : places) {
    if (auto found = newest_match(place); !found.empty()) return {found, {}};
  }
  return {{},
          fmt::format("Clang's library is not at {}. Install it (`apt install libclang-cpp{}`), or "
                      "set KILN_CLANG to it",
                      fmt::join(places, ", "), KILN_CLANG_MAJOR)};
}

fs::path default_worker() {
  return (library_directory() / KILN_WORKER_FROM_LIBRARY).lexically_normal();
}

}  // namespace kiln
