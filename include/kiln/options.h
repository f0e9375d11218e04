// What a Runtime is given, and what it reports.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

enum class LogLevel : std::uint8_t { warning, info };

/// A field that is left empty takes the environment variable named beside it. A path may begin
/// with `~`.
struct RuntimeOptions {
  static constexpr std::int64_t default_cache_size = 4'000'000'000;
  static constexpr std::int64_t min_cache_size = 60'000;  ///< Less could hold no kernel.

  /// KILN_CACHE_DIR; else `$XDG_CACHE_HOME/kiln`, else `~/.cache/kiln`.
  std::filesystem::path cache_dir{};
  /// KILN_CACHE_SIZE: the bytes past which the least recently used entries go; else 4 GB. 0 is no
  /// limit, and any other is at least `min_cache_size`.
  std::optional<std::int64_t> cache_size{};
  /// KILN_CACHE_SHARED: use the directory even if other users can write to it, and so run their
  /// code.
  std::optional<bool> cache_shared{};
  /// KILN_BUNDLES, with `:` between them: exported files, which are searched first and never
  /// written.
  std::vector<std::filesystem::path> bundles{};
  /// KILN_REMOTE: `redis://[[user:]password@]host[:port][/database]`, or `rediss://` for TLS. It is
  /// searched last.
  std::string remote{};
  /// KILN_REMOTE_SECRET: signs what is sent there. What it has not signed is never taken.
  std::string remote_secret{};
  /// KILN_REMOTE_TIMEOUT: how long that server may be silent; else 500 ms.
  std::optional<std::chrono::milliseconds> remote_timeout{};
  /// KILN_NVRTC, KILN_HIPRTC, KILN_CLANG: the compilers' libraries. When set, nothing else is
  /// searched.
  std::filesystem::path nvrtc{};
  std::filesystem::path hiprtc{};
  std::filesystem::path clang{};
  /// KILN_COREX: the prefix of Iluvatar's compiler and driver; else `/usr/local/corex`.
  std::filesystem::path corex{};
  /// KILN_WORKER: the `kiln-compile` program; else it is found relative to the library.
  std::filesystem::path worker{};
  /// KILN_CPU_ISA: "avx512bf16", "avx512", "avx2" or "generic"; else the host's best.
  std::string cpu_isa{};
  /// KILN_CHECK: each launch reads lengths and tables back, and names the first bad one. It
  /// then waits for the device. Launches that a graph captures are not checked.
  std::optional<bool> check{};
  /// KILN_NO_COMPILE: a miss is a `not_cached` error, which gives the command that would fill it.
  std::optional<bool> no_compile{};
  /// KILN_RECORD: a file to which each shape that is asked for is added, for `kiln prewarm`.
  std::filesystem::path record{};
  /// Gets every note, from any thread. If empty, warnings go to standard error, and with KILN_LOG
  /// so does the rest.
  std::function<void(LogLevel, std::string_view)> log{};

  std::size_t memo_capacity = 256;  ///< Kernels kept loaded; the least recently used goes first.
  /// How long a compile may take, and how long to wait for another process's.
  std::chrono::milliseconds compile_timeout = std::chrono::seconds(120);
  /// If false, no KILN_ variable is read: an empty `remote`, say, then means none.
  bool read_environment = true;
  /// KILN_REMOTE_CA: a PEM file of the authorities that may vouch for a `rediss://` server; else
  /// the system's.
  std::filesystem::path remote_ca{};
};

struct Stats {
  std::uint64_t compiles = 0;     ///< Binaries.
  std::uint64_t disk_hits = 0;    ///< Binaries from the cache directory.
  std::uint64_t memory_hits = 0;  ///< Calls that found their kernel loaded.
  double compile_seconds = 0;
  std::uint64_t bundle_hits = 0;  ///< Binaries.
  std::uint64_t remote_hits = 0;  ///< Binaries.
};

}  // namespace kiln
