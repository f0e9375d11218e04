#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/options.h"
#include "kiln/target.h"

namespace kiln {

/// What the cache knows of one binary, or of one tuning record.
struct CacheEntry {
  std::string key{};         ///< 32 hex digits, over `kernel_key` and `toolchain`.
  std::string kernel_key{};  ///< Over the source, its headers, the options and the target.
  std::string toolchain{};
  std::string target{};
  std::string kernel{};
  std::string shape{};           ///< The first that needed it; others may share it.
  std::int64_t size = 0;         ///< Of the binary.
  std::int64_t stored_size = 0;  ///< Of the binary, compressed.
  Resources resources{};
  double compile_seconds = 0;
  std::int64_t created = 0;  ///< Unix seconds.
  std::int64_t last_used = 0;
  std::int64_t hits = 0;
  std::string device{};       ///< Of a record: the model that was measured.
  std::int64_t revision = 0;  ///< Of a record: the higher replaces the lower.

  bool is_record() const { return revision != 0; }
};

struct CacheContent {
  std::string source;
  std::string binary;  ///< Of a record: its text.
};

/// Counts are since the cache was created, and outlast the entries that they were for.
struct CacheStats {
  std::int64_t entries = 0;
  std::int64_t size = 0;       ///< Of all binaries.
  std::int64_t file_size = 0;  ///< With the write-ahead log.
  std::int64_t hits = 0;       ///< In any tier.
  double compile_seconds = 0;
  double saved_seconds = 0;  ///< What the hits would have taken to compile.
  std::int64_t bundle_hits = 0;
  std::int64_t remote_hits = 0;
  std::int64_t misses = 0;
  std::int64_t evictions = 0;
};

/// Chooses the entries that meet every field that is set.
struct CacheFilter {
  std::vector<std::string> keys{};                          ///< Whole keys: any of these.
  std::vector<std::string> targets{};                       ///< Any of these.
  std::string kernel{};                                     ///< A part of it, in any case.
  std::string shape{};                                      ///< Likewise.
  std::string toolchain{};                                  ///< Likewise.
  std::optional<std::int64_t> used_since{}, used_before{};  ///< Unix seconds.

  bool operator==(const CacheFilter&) const = default;
};

struct CacheOrder {
  /// `added` is the order in which entries came to this cache.
  enum class By : std::uint8_t { added, created, used, hits, size, time, key, target, kernel };

  By by = By::added;
  bool reverse = false;  ///< The greatest first.
  std::optional<std::int64_t> limit{};
};

struct CacheVerdict {
  bool sound = true;  ///< The file's own structure. If it is not, no entry is checked.
  std::int64_t checked = 0;
  std::vector<std::string> damaged{};  ///< Keys.
};

struct CacheTransfer {
  std::int64_t copied = 0;
  std::int64_t present = 0;   ///< Were there already.
  std::int64_t rejected = 0;  ///< Failed their checksum or HMAC, and were left out.
  std::int64_t evicted = 0;   ///< To make room.
};

/// Inspects, maintains and ships a cache directory, which need not exist. Safe beside other threads
/// and processes, and no call holds more than a few entries in memory. Throws `ErrorCode::cache` if
/// the database or the remote tier cannot be used.
class KILN_API Cache {
 public:
  static constexpr int format_version = 2;

  /// What is not given comes from the environment, as for a `Runtime`.
  explicit Cache(RuntimeOptions options);
  explicit Cache(std::filesystem::path directory);
  /// A view of a bundle. Calls that would change it throw.
  static Cache of_bundle(std::filesystem::path file);

  /// Walks a snapshot, so `visit` may take its time, and use the cache.
  void list(const std::function<void(const CacheEntry&)>& visit, const CacheFilter& filter = {},
            const CacheOrder& order = {}) const;
  /// Throws `invalid_argument` unless exactly one key starts with `prefix`.
  CacheEntry find(std::string_view prefix) const;
  /// Throws if the content fails its checksum.
  CacheContent read(const CacheEntry& entry) const;
  CacheStats stats() const;
  /// As in `stats`, but the database is not read.
  std::int64_t file_size() const;
  /// Reads everything, and changes nothing.
  CacheVerdict verify() const;

  /// Creates the cache if need be. Throws, with the reason, if entries could not be added to it.
  void check_writable() const;
  // These give the disk space back. They remove in batches, between which others can write.
  /// Removes what `verify` finds, and returns that.
  CacheVerdict repair() const;
  /// Returns how many went. The empty filter chooses all.
  std::int64_t remove(const CacheFilter& filter) const;
  /// Evicts until the file has at most `bytes`, by default the cap. Returns how many went.
  std::int64_t prune(std::optional<std::int64_t> bytes = {}) const;

  /// `file` appears, or is replaced, only once it is whole. It throws sooner than replace what is
  /// no bundle, or a bundle by an empty one.
  CacheTransfer export_bundle(const std::filesystem::path& file,
                              const CacheFilter& filter = {}) const;
  /// All or nothing. Throws `invalid_argument` if any of the bundle is damaged.
  CacheTransfer import_bundle(const std::filesystem::path& file) const;

  /// Throws, with the reason, unless the remote tier answers. Returns its URL, less the password.
  std::string check_remote() const;
  // Each copies what the other side lacks. After a failure, what was copied stays.
  CacheTransfer push(const CacheFilter& filter = {}) const;
  CacheTransfer pull(const CacheFilter& filter = {}) const;

 private:
  class Access;

  RuntimeOptions options_;
  std::optional<std::filesystem::path> bundle_;
};

/// For a program that is about to die of a signal. Undoes this process's unfinished changes to
/// every cache and bundle, and removes its lock files. Any thread that then uses a cache, or forks,
/// waits for ever. Call it once, from an ordinary thread and never from a signal's handler.
KILN_API void abandon_caches();

}  // namespace kiln
