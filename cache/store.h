#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cache/entry.h"
#include "cache/sqlite.h"

namespace kiln::cache {

enum class Tier : std::uint8_t { bundle, local, remote };

struct Hit {
  CacheEntry entry;
  Tier tier;
};

/// A model of device, on which a tuning record was measured.
struct DeviceModel {
  std::string target, device;

  auto operator<=>(const DeviceModel&) const = default;
};

using EntryVisitor = std::function<void(const CacheEntry&)>;

/// The entries in an open database, be it the cache's or a bundle. Failures throw
/// `ErrorCode::cache`.
class Store {
 public:
  explicit Store(Database& database) : database_(database) {}

  std::optional<Packed> read(std::string_view key);
  /// One kernel as built by each toolchain, newest first; or by `toolchain` alone, if that is
  /// given.
  std::vector<Packed> with_kernel_key(std::string_view kernel_key, std::string_view toolchain);
  std::vector<CacheEntry> with_key_prefix(std::string_view prefix, int limit);
  /// A few hundred at most of those likely to resemble `wanted`, with their recipes but no content.
  std::vector<Packed> neighbours(const CacheEntry& wanted);
  /// Of all records. The number of binaries does not slow it.
  std::set<DeviceModel> models();
  void list(const CacheFilter& filter, const CacheOrder& order, const EntryVisitor& visit);
  /// Copies what `list` would visit, without content, to a store that no other process knows.
  void snapshot(const CacheFilter& filter, const CacheOrder& order, Database& to);
  /// Whether the filter would choose an entry that is elsewhere, and was last used when created.
  bool chooses(const CacheFilter& filter, const CacheEntry& entry);
  /// All but `file_size`.
  CacheStats stats();
  CacheVerdict verify();

  // Changes go between these two. Closing the database first undoes them.
  void begin();
  /// Also gives the space of what was removed back to the disk.
  void commit();

  /// Replaces any entry of the same key.
  void put(const Packed& packed);
  /// Puts it if it supersedes what is here, and otherwise marks that as used and returns false.
  bool merge(const Packed& packed);
  std::int64_t remove(const CacheFilter& filter, std::int64_t most = INT64_MAX);
  /// Removes the least recently used binaries, and then the oldest records, until the file would
  /// have at most `bytes`. Returns how many went.
  std::int64_t evict(std::int64_t bytes, std::int64_t most = INT64_MAX);

  // Statistics. Each is a transaction of its own, which waits little for a writer or for the disk.
  void count_hits(std::span<const Hit> hits);
  void count_miss();

  std::optional<std::string> toolchain(std::string_view fingerprint);
  void put_toolchain(std::string_view fingerprint, std::string_view version);

 private:
  void begin_briefly();
  void touch(std::string_view key, int hits);
  void add_to_total(std::string_view name, double amount);

  Database& database_;
};

}  // namespace kiln::cache
