#include "lib/c/handles.h"
#include "lib/c/sized.h"
#include "lib/c/values.h"

namespace kiln::c {
namespace {

/// For a count where C++'s 0 has a meaning, which C spells -1.
std::optional<std::int64_t> to_count(const char* field, std::int64_t value) {
  if (value < -1) reject("{} is {}; it must be -1 or more", field, value);
  if (value == 0) return std::nullopt;
  return value == -1 ? 0 : value;
}

RuntimeOptions to_runtime_options(const kiln_runtime_options& given) {
  RuntimeOptions options{.cache_dir = to_text(given.cache_dir),
                         .cache_size = to_count("cache_size", given.cache_size),
                         .cache_shared = to_switch("cache_shared", given.cache_shared),
                         .bundles = to_paths("bundles", given.bundles, given.bundle_count),
                         .remote = to_text(given.remote),
                         .remote_secret = to_text(given.remote_secret),
                         .nvrtc = to_text(given.nvrtc),
                         .hiprtc = to_text(given.hiprtc),
                         .clang = to_text(given.clang),
                         .corex = to_text(given.corex),
                         .worker = to_text(given.worker),
                         .cpu_isa = to_text(given.cpu_isa),
                         .check = to_switch("check", given.check),
                         .no_compile = to_switch("no_compile", given.no_compile),
                         .record = to_text(given.record)};
  using std::chrono::milliseconds;
  if (given.remote_timeout_ms != 0) options.remote_timeout = milliseconds(given.remote_timeout_ms);
  if (given.compile_timeout_ms != 0) {
    options.compile_timeout = milliseconds(given.compile_timeout_ms);
  }
  if (const auto capacity = to_count("memo_capacity", given.memo_capacity)) {
    options.memo_capacity = *capacity;
  }
  if (given.log != nullptr) {
    options.log = [log = given.log, user = given.log_user](LogLevel level, std::string_view text) {
      log(user, level == LogLevel::warning ? KILN_LOG_WARNING : KILN_LOG_INFO,
          std::string(text).c_str());
    };
  }
  return options;
}

}  // namespace
}  // namespace kiln::c

using namespace kiln::c;

// It views a string literal.
const char* kiln_version() { return kiln::version().data(); }

kiln_status kiln_runtime_create(const kiln_runtime_options* options, kiln_runtime** runtime) {
  return guard([&] {
    kiln_runtime*& handle = result("runtime", runtime);
    auto owned = std::make_unique<kiln::Runtime>(
        options != nullptr ? to_runtime_options(read_sized("options", options))
                           : kiln::RuntimeOptions{});
    handle = new kiln_runtime{*owned, std::move(owned)};
  });
}

kiln_status kiln_default_runtime(kiln_runtime** runtime) {
  return guard([&] {
    kiln_runtime*& handle = result("runtime", runtime);
    static auto* const shared = new kiln_runtime{kiln::default_runtime(), nullptr};
    handle = shared;
  });
}

void kiln_runtime_destroy(kiln_runtime* runtime) {
  if (runtime != nullptr && runtime->owned) delete runtime;
}

kiln_status kiln_runtime_stats(const kiln_runtime* runtime, kiln_stats* stats) {
  return guard([&] {
    const kiln::Stats now = deref("runtime", runtime).runtime.stats();
    write_sized("stats", stats,
                {.struct_size = 0,
                 .compiles = now.compiles,
                 .disk_hits = now.disk_hits,
                 .bundle_hits = now.bundle_hits,
                 .remote_hits = now.remote_hits,
                 .memory_hits = now.memory_hits,
                 .compile_seconds = now.compile_seconds});
  });
}
