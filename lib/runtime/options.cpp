#include "lib/runtime/options.h"

#include <algorithm>
#include <cstdio>

#include "lib/base/environment.h"
#include "lib/base/fail.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/compile/locate.h"

namespace kiln {
namespace {

bool is_on(const char* variable) {
  const std::string value = lowered(environment(variable));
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

/// The program may change directory later.
void anchor(std::filesystem::path& path) {
  std::error_code ignored;
  if (!path.empty()) path = std::filesystem::absolute(path, ignored);
}

template <class T>
void fill_parsed(std::optional<T>& field, const char* variable,
                 T (*parse)(std::string_view, std::string_view), const char* usual) {
  if (field) return;
  const std::string text = environment(variable);
  field = parse(variable, text.empty() ? usual : text);
}

void fill_tiers(RuntimeOptions& options) {
  fill_parsed(options.cache_size, "KILN_CACHE_SIZE", parse_size, "4G");
  if (*options.cache_size < 0) {
    reject("cache_size is {}; give a number of bytes, or 0 for no limit", *options.cache_size);
  }
  if (!options.cache_shared) options.cache_shared = is_on("KILN_CACHE_SHARED");
  if (options.bundles.empty()) {
    const std::string list = environment("KILN_BUNDLES");
    for (const std::string_view file : split(list, ':')) options.bundles.emplace_back(file);
  }
  std::ranges::for_each(options.bundles, anchor);
  fill_parsed(options.remote_timeout, "KILN_REMOTE_TIMEOUT", parse_duration, "500ms");
  if (const auto wait = *options.remote_timeout; wait.count() < 1 || wait > std::chrono::hours(1)) {
    reject("remote_timeout (KILN_REMOTE_TIMEOUT) is {} ms; it must be from 1 ms to an hour",
           wait.count());
  }
}

}  // namespace

RuntimeOptions with_environment(RuntimeOptions options) {
  const auto fill = [](auto& field, const char* variable) {
    if (field.empty()) field = environment(variable);
  };
  fill(options.cache_dir, "KILN_CACHE_DIR");
  fill(options.remote, "KILN_REMOTE");
  fill(options.remote_secret, "KILN_REMOTE_SECRET");
  fill(options.nvrtc, "KILN_NVRTC");
  fill(options.hiprtc, "KILN_HIPRTC");
  fill(options.corex, "KILN_COREX");
  fill(options.clang, "KILN_CLANG");
  fill(options.worker, "KILN_WORKER");
  fill(options.record, "KILN_RECORD");
  fill(options.cpu_isa, "KILN_CPU_ISA");
  if (options.cache_dir.empty()) options.cache_dir = default_cache_dir();
  if (options.worker.empty()) options.worker = default_worker();
  for (auto* path : {&options.cache_dir, &options.nvrtc, &options.hiprtc, &options.corex,
                     &options.clang, &options.worker, &options.record}) {
    anchor(*path);
  }
  fill_tiers(options);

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
