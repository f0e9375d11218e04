#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "cache/store.h"
#include "kiln/options.h"

namespace kiln::cache {

using StoreVisitor = std::function<void(Store&)>;

/// The writable database in the cache directory. No connection stays open between visits, so a
/// fork, or a file that is replaced, finds none. Failures throw `ErrorCode::cache`, and name the
/// directory.
class Local {
 public:
  enum class Intent : std::uint8_t {
    as_found,  ///< Leaves a missing or corrupt database as it is.
    use,       ///< Removes a corrupt one.
    write,     ///< Also creates one.
    shrink,    ///< As `use`. If the disk has no room for a journal, goes without.
  };

  /// `options` must outlive this. `warn` hears when a corrupt database is removed.
  Local(const RuntimeOptions& options, std::function<void(const std::string&)> warn)
      : options_(options), file_(options.cache_dir / "cache.db"), warn_(std::move(warn)) {}

  /// False, with no call, if there is no database. `visit` is called again if its database proves
  /// corrupt and is replaced. It runs under `delay_forks`.
  bool visit(Intent intent, const StoreVisitor& visit) const;

  /// Commits what `put` adds to a database that is created if need be, and evicts down to the cap.
  /// Returns how many entries went.
  std::int64_t add(const StoreVisitor& put) const;
  /// Throws if it would not fit by itself, and so would evict every other entry for nothing.
  void require_room(const Packed& packed) const;
  /// Commits what `remove` does, until it removes fewer than `most`. Other writers get their turns
  /// in between. Returns how many entries went.
  std::int64_t shrink(const std::function<std::int64_t(Store&, std::int64_t most)>& remove) const;

  /// Removes the database if a full check finds it corrupt.
  void discard_if_corrupt() const;

  const std::filesystem::path& file() const { return file_; }
  /// The bytes to evict down to.
  std::int64_t cap() const { return *options_.cache_size != 0 ? *options_.cache_size : INT64_MAX; }

 private:
  enum class Journal : std::uint8_t { usual, none };

  bool visit_once(Intent intent, Journal journal, const StoreVisitor& visit) const;
  std::optional<Database> open(Intent intent, Journal journal) const;
  /// Its format, which is at most this release's.
  std::int64_t prepare(Database& database, Journal journal) const;
  /// Throws if the file is another program's.
  void require_own(Database& database) const;
  void choose_journal(Database& database) const;
  void initialise(Database& database) const;

  const RuntimeOptions& options_;
  std::filesystem::path file_;
  /// An empty file that says whose the database is, should that be damaged past recognition.
  std::filesystem::path tag_ = options_.cache_dir / "kiln.tag";
  std::function<void(const std::string&)> warn_;
  /// A lock kept the last visit from even opening it, so the next waits little.
  mutable std::atomic<bool> stuck_ = false;
};

/// Of a database and its write-ahead log. 0 if there is none.
std::int64_t size_on_disk(const std::filesystem::path& file);

/// What `Local` throws for a corrupt database that it leaves as it is.
class CorruptCache : public Error {
 public:
  explicit CorruptCache(const std::string& message) : Error(ErrorCode::cache, message) {}
};

}  // namespace kiln::cache
