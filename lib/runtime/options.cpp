#include "lib/runtime/options.h"

#include <cstdio>

#include "lib/base/environment.h"
#include "lib/base/fail.h"
#include "lib/compile/locate.h"

namespace kiln {
namespace {

bool is_on(const char* variable) {
  const std::string value = environment(variable);
  return !(value.empty() || value == "0" || value == "false" || value == "off" || value == "no");
}

std::filesystem::path default_cache_dir() {
  // The XDG specification says to ignore a relative path.
  if (const std::filesystem::path xdg = environment("XDG_CACHE_HOME"); xdg.is_absolute()) {
    return xdg / "kiln";
  }
  const std::filesystem::path home = environment("HOME");
  return home.empty() ? home : home / ".cache" / "kiln";
}

}  // namespace

RuntimeOptions with_environment(RuntimeOptions options) {
  const auto fill = [](auto& field, const char* variable) {
    if (field.empty()) field = environment(variable);
  };
  fill(options.cache_dir, "KILN_CACHE_DIR");
  fill(options.nvrtc, "KILN_NVRTC");
  fill(options.hiprtc, "KILN_HIPRTC");
  fill(options.corex, "KILN_COREX");
  fill(options.clang, "KILN_CLANG");
  fill(options.worker, "KILN_WORKER");
  fill(options.record, "KILN_RECORD");
  fill(options.cpu_isa, "KILN_CPU_ISA");
  if (options.cache_dir.empty()) options.cache_dir = default_cache_dir();
  if (options.worker.empty()) options.worker = default_worker();
  // The program may change directory later.
  for (auto* path : {&options.cache_dir, &options.nvrtc, &options.hiprtc, &options.corex,
                     &options.clang, &options.worker, &options.record}) {
    std::error_code ignored;
    if (!path->empty()) *path = std::filesystem::absolute(*path, ignored);
  }

  if (!options.check) options.check = is_on("KILN_CHECK");
  if (!options.no_compile) options.no_compile = is_on("KILN_NO_COMPILE");
  if (!options.log) {
    options.log = [verbose = is_on("KILN_LOG")](LogLevel level, std::string_view text) {
      const bool warning = level == LogLevel::warning;
      if (!warning && !verbose) return;
      std::fputs(fmt::format("kiln: {}{}\n", warning ? "warning: " : "", text).c_str(), stderr);
    };
  }
  if (options.compile_timeout.count() <= 0) {
    reject("compile_timeout is {} ms; it must be above 0", options.compile_timeout.count());
  }
  return options;
}

}  // namespace kiln
