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
  if (given.reserved != 0) reject("options.reserved is {}; it must be 0", given.reserved);
  RuntimeOptions options{
      .cache_dir = to_text(given.cache_dir),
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
      .record = to_text(given.record),
      .read_environment = to_switch("read_environment", given.read_environment).value_or(true),
      .remote_ca = to_text(given.remote_ca)};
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

/// Every `kiln_runtime` is one of these, which keeps what C needs to read its options back.
class RuntimeHandle : public kiln_runtime {
 public:
  RuntimeHandle(kiln_runtime handle, const kiln_runtime_options& given)
      : kiln_runtime(std::move(handle)), log_(given.log), log_user_(given.log_user) {
    for (const auto& file : runtime.options().bundles) bundles_.push_back(file.c_str());
  }

  kiln_runtime_options options() const {
    const auto text = [](const auto& value) { return value.empty() ? nullptr : value.c_str(); };
    const auto count = [](std::int64_t value) { return value == 0 ? -1 : value; };
    const auto on = [](bool value) { return value ? KILN_ON : KILN_OFF; };
    const RuntimeOptions& applied = runtime.options();
    return {.struct_size = 0,
            .cache_dir = text(applied.cache_dir),
            .cache_size = count(*applied.cache_size),
            .bundles = bundles_.data(),
            .bundle_count = bundles_.size(),
            .remote = text(applied.remote),
            .remote_secret = text(applied.remote_secret),
            .remote_timeout_ms = applied.remote_timeout->count(),
            .nvrtc = text(applied.nvrtc),
            .hiprtc = text(applied.hiprtc),
            .clang = text(applied.clang),
            .corex = text(applied.corex),
            .worker = text(applied.worker),
            .cpu_isa = text(applied.cpu_isa),
            .record = text(applied.record),
            .cache_shared = on(*applied.cache_shared),
            .check = on(*applied.check),
            .no_compile = on(*applied.no_compile),
            .memo_capacity = std::int32_t(count(std::int64_t(applied.memo_capacity))),
            .compile_timeout_ms = applied.compile_timeout.count(),
            .log = log_,
            .log_user = log_user_,
            .remote_ca = text(applied.remote_ca),
            .read_environment = on(applied.read_environment),
            .reserved = 0};
  }

 private:
  decltype(kiln_runtime_options::log) log_;
  void* log_user_;
  std::vector<const char*> bundles_;
};

}  // namespace
}  // namespace kiln::c

using namespace kiln::c;

// It views a string literal.
const char* kiln_version() { return kiln::version().data(); }

kiln_status kiln_runtime_create(const kiln_runtime_options* options, kiln_runtime** runtime) {
  return guard([&] {
    kiln_runtime*& handle = result("runtime", runtime);
    const auto given = options != nullptr ? read_sized("options", options) : kiln_runtime_options{};
    auto owned = std::make_unique<kiln::Runtime>(to_runtime_options(given));
    handle = new RuntimeHandle({*owned, std::move(owned)}, given);
  });
}

kiln_status kiln_default_runtime(kiln_runtime** runtime) {
  return guard([&] {
    kiln_runtime*& handle = result("runtime", runtime);
    static auto* const shared = new RuntimeHandle({kiln::default_runtime(), nullptr}, {});
    handle = shared;
  });
}

void kiln_runtime_destroy(kiln_runtime* runtime) {
  if (runtime != nullptr && runtime->owned) delete static_cast<RuntimeHandle*>(runtime);
}

kiln_status kiln_runtime_get_options(const kiln_runtime* runtime, kiln_runtime_options* options) {
  return guard([&] {
    const auto& handle = static_cast<const RuntimeHandle&>(deref("runtime", runtime));
    write_sized("options", options, handle.options());
  });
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
