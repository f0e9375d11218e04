#include "lib/runtime/options.h"

#include <algorithm>
#include <cstdio>

#include "base/environment.h"
#include "base/fail.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "lib/compile/locate.h"

namespace kiln {
namespace {

std::string setting(const RuntimeOptions& options, const char* variable) {
  return options.read_environment ? environment(variable) : "";
}

bool says_no(std::string_view text) {
  const std::string word = lowered(trimmed(text));
  return word.empty() || word == "0" || word == "false" || word == "off" || word == "no";
}

/// A word that is neither yes nor no is not guessed at: one switch lets other users' code run.
bool parse_switch(std::string_view variable, std::string_view text) {
  const std::string word = lowered(trimmed(text));
  if (word == "1" || word == "true" || word == "on" || word == "yes") return true;
  if (!says_no(word)) reject("{} is '{}'; give 1 or 0", variable, text);
  return false;
}

std::filesystem::path default_cache_dir() {
  // The XDG specification says to ignore a relative path.
  const std::filesystem::path xdg = environment("XDG_CACHE_HOME"), home = environment("HOME");
  if (xdg.is_absolute() || (xdg.native().starts_with("~/") && !home.empty())) return xdg / "kiln";
  return home.empty() ? home : home / ".cache" / "kiln";
}

/// The program may change directory later.
void anchor(std::filesystem::path& path) {
  std::error_code ignored;
  if (!path.empty()) path = std::filesystem::absolute(expanded(path), ignored);
}

template <class T>
void fill_parsed(RuntimeOptions& options, std::optional<T> RuntimeOptions::* field,
                 const char* variable, T (*parse)(std::string_view, std::string_view),
                 T usual = {}) {
  if (options.*field) return;
  const std::string text = setting(options, variable);
  options.*field = text.empty() ? usual : parse(variable, text);
}

void fill_tiers(RuntimeOptions& options) {
  fill_parsed(options, &RuntimeOptions::cache_size, "KILN_CACHE_SIZE", parse_size,
              RuntimeOptions::default_cache_size);
  if (const auto cap = *options.cache_size; cap != 0 && cap < RuntimeOptions::min_cache_size) {
    reject(
        "cache_size (KILN_CACHE_SIZE) is {} bytes, which holds no kernel; give at least {}, a size "
        "with its unit such as 4G, or 0 for no limit",
        cap, RuntimeOptions::min_cache_size);
  }
  fill_parsed(options, &RuntimeOptions::cache_shared, "KILN_CACHE_SHARED", parse_switch);
  if (options.bundles.empty()) {
    const std::string list = setting(options, "KILN_BUNDLES");
    for (const std::string_view file : split(list, ':')) options.bundles.emplace_back(file);
  }
  std::ranges::for_each(options.bundles, anchor);
  fill_parsed(options, &RuntimeOptions::remote_timeout, "KILN_REMOTE_TIMEOUT", parse_duration,
              std::chrono::milliseconds(500));
  if (const auto wait = *options.remote_timeout; wait.count() < 1 || wait > std::chrono::hours(1)) {
    reject("remote_timeout (KILN_REMOTE_TIMEOUT) is {} ms; it must be from 1 ms to an hour",
           wait.count());
  }
}

}  // namespace

RuntimeOptions with_environment(RuntimeOptions options) {
  const auto fill = [&](auto& field, const char* variable) {
    if (field.empty()) field = setting(options, variable);
  };
  fill(options.cache_dir, "KILN_CACHE_DIR");
  fill(options.remote, "KILN_REMOTE");
  fill(options.remote_secret, "KILN_REMOTE_SECRET");
  fill(options.remote_ca, "KILN_REMOTE_CA");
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
                     &options.clang, &options.worker, &options.record, &options.remote_ca}) {
    anchor(*path);
  }
  fill_tiers(options);

  fill_parsed(options, &RuntimeOptions::check, "KILN_CHECK", parse_switch);
  fill_parsed(options, &RuntimeOptions::no_compile, "KILN_NO_COMPILE", parse_switch);
  if (!options.log) {
    const bool verbose = !says_no(setting(options, "KILN_LOG"));
    options.log = [verbose](LogLevel level, std::string_view text) {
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
