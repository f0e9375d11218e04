#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <memory>

#include "base/fork.h"
#include "cache/local.h"
#include "cache/lock.h"
#include "cache/recipe.h"
#include "cache/redis/remote.h"

namespace kiln::cache {

/// A binary that is looked for.
struct Wanted {
  CacheEntry entry;  ///< Its keys and labels.
  Recipe recipe{};
  bool any_toolchain = false;  ///< Nothing can be compiled here, so another version's will do.

  /// Empty for any.
  std::string_view toolchain() const {
    return any_toolchain ? std::string_view() : entry.toolchain;
  }
};

/// What a tuning record is found by, and what `kiln cache list` shows of it.
struct RecordName {
  std::string key;  ///< A digest of all that the record depends on.
  std::string target{}, shape{}, device{};
};

/// Bundles, then the cache directory, then the remote server, as one cache. Safe to use from many
/// threads. Trouble is a miss and never a failure: each tier warns once, and then logs as `info`.
class Tiers {
 public:
  enum class Reach : std::uint8_t { this_machine, everywhere };

  /// Takes an entry and its binary, for the `index`th that is wanted. Throws `ErrorCode::driver` to
  /// ask for another.
  using Load = std::function<void(std::size_t index, const CacheEntry&, std::string binary)>;

  /// `options` must outlive this. Touches neither the disk nor the network.
  explicit Tiers(const RuntimeOptions& options);
  /// Gives what is on its way to the server a few seconds to get there.
  ~Tiers();

  /// Offers entries until `load` has taken one for each. To open a database costs more than to read
  /// it, so they are sought together. What is taken from the server is kept in the directory.
  void find(std::span<const Wanted> wanted, Reach reach, const Load& load);
  /// Whether the bundles and the directory have an entry for each, sound or not.
  bool holds(std::span<const Wanted> wanted) const;
  /// Waits for whoever else on this machine is fetching or compiling it. May be null.
  std::unique_ptr<Lock> claim(const Wanted& wanted);
  /// Counts the miss. Logs why it was one, and returns that.
  std::string missed(const Wanted& wanted);
  /// Stores it in the directory, and sends it to the server without waiting.
  void put(const CacheEntry& entry, const CacheContent& content, const Recipe& recipe);
  /// Waits until all that was put has reached the server, and tries once more what failed to.
  /// Throws `ErrorCode::cache` if any of it is still not there.
  void flush();

  /// The newest within reach. A tier that lacks it, or cannot be asked, is passed over in silence.
  std::optional<std::string> find_record(std::string_view key, Reach reach = Reach::everywhere);
  void put_record(const RecordName& name, std::string_view text);
  /// Those for which a bundle or the directory has any record.
  std::set<DeviceModel> models() const;

  /// A compiler's version, by its fingerprint.
  std::optional<std::string> toolchain(std::string_view fingerprint);
  void put_toolchain(std::string_view fingerprint, std::string_view version);

  std::uint64_t hits(Tier tier) const { return hits_[std::size_t(tier)]; }

 private:
  /// One place that entries come from.
  struct Shelf {
    Tier tier;
    std::string name;
    std::atomic<bool> warned = false;
  };

  /// The keys of what was put, and is not known to be on the server.
  class Unsent {
   public:
    void add(const std::string& key) {
      const std::lock_guard lock(mutex_);
      keys_.insert(key);
    }
    void remove(const std::vector<std::string>& keys) {
      const std::lock_guard lock(mutex_);
      for (const std::string& key : keys) keys_.erase(key);
    }
    std::vector<std::string> all() {
      const std::lock_guard lock(mutex_);
      return {keys_.begin(), keys_.end()};
    }

   private:
    std::mutex mutex_;
    ForkGuard fork_guard_{mutex_};
    std::set<std::string> keys_;
  };

  /// A list for each that is wanted. They are unchecked, if they are from this machine.
  std::vector<std::vector<Packed>> candidates(Shelf& shelf, std::span<const Wanted> wanted);
  std::vector<Packed> ask_server(Shelf& shelf, const Wanted& wanted);
  /// Nothing, and a warning, unless it is sound and of this kernel.
  std::optional<CacheContent> checked(Shelf& shelf, const Packed& packed,
                                      std::string_view kernel_key);
  bool take(Shelf& shelf, const Packed& packed, const Wanted& wanted,
            const std::function<void(std::string binary)>& load);
  void count(std::span<const Hit> hits);
  std::optional<Packed> newest_record(std::string_view key, Reach reach);
  void keep(const Packed& packed);
  void send(const Packed& packed);
  void read(const Shelf& shelf, const StoreVisitor& visit) const;
  /// Passes over in silence one that cannot be read.
  void read_this_machine(const std::function<void(const Shelf&, Store&)>& visit) const;

  /// False, and a warning, if `action` meets cache trouble.
  bool attempt(Shelf& shelf, const std::function<void()>& action);
  void warn(Shelf& shelf, const std::string& text) const;

  const RuntimeOptions& options_;
  Local local_;
  /// Apart, so that a server that refuses writes, such as a replica, is still read.
  std::optional<Remote> reader_, writer_;
  std::string url_fault_;  ///< Why there are neither, though a server was named.
  Unsent unsent_;
  std::deque<Shelf> shelves_;  ///< In the order of the search.
  Shelf* directory_ = nullptr;
  std::array<std::atomic<std::uint64_t>, 3> hits_{};
};

}  // namespace kiln::cache
