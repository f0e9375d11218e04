// The public face of the cache, which `kiln cache` drives.
#include "kiln/cache.h"

#include "base/fail.h"
#include "base/fork.h"
#include "base/path.h"
#include "base/text.h"
#include "cache/bundle.h"
#include "cache/lock.h"
#include "cache/sync.h"
#include "lib/runtime/options.h"

namespace kiln {

using cache::Store;

/// The directory or the bundle that a `Cache` stands for.
class Cache::Access {
 public:
  using Intent = cache::Local::Intent;

  explicit Access(const Cache& cache)
      : cache_(cache), local_(cache.options_, [this](const std::string& text) {
          cache_.options_.log(LogLevel::warning, text);
        }) {}

  std::filesystem::path place() const { return cache_.bundle_.value_or(cache_.options_.cache_dir); }
  std::filesystem::path file() const { return cache_.bundle_.value_or(local_.file()); }

  /// Calls `visit` unless there is no cache yet.
  void read(const cache::StoreVisitor& visit) const try {
    if (cache_.bundle_) return cache::visit_bundle(*cache_.bundle_, visit);
    local_.visit(Intent::as_found, visit);
  } catch (const cache::CorruptCache& error) {
    throw cache::CorruptCache(
        fmt::format("{}; `kiln cache verify --repair` starts a new one", error.what()));
  }

  cache::Origin origin() const { return std::bind_front(&Access::read, this); }

  const cache::Local& local() const {
    if (cache_.bundle_) reject("{} is a bundle, which never changes", place().string());
    return local_;
  }

 private:
  const Cache& cache_;
  cache::Local local_;
};

Cache::Cache(RuntimeOptions options) : options_(with_environment(std::move(options))) {}

Cache::Cache(std::filesystem::path directory)
    : Cache(RuntimeOptions{.cache_dir = std::move(directory)}) {}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is public.
Cache Cache::of_bundle(std::filesystem::path file) {
  Cache view{RuntimeOptions{}};
  view.bundle_ = expanded(file);
  return view;
}

void Cache::list(const std::function<void(const CacheEntry&)>& visit, const CacheFilter& filter,
                 const CacheOrder& order) const {
  cache::list_snapshot(Access(*this).origin(), filter, order, visit);
}

CacheEntry Cache::find(std::string_view prefix) const {
  const std::string lower = lowered(prefix);
  if (lower.empty() || lower.find_first_not_of("0123456789abcdef") != std::string::npos) {
    reject("'{}' is not a key: a key is hex digits, as `kiln cache list` shows them", prefix);
  }
  const Access access(*this);
  std::vector<CacheEntry> found;
  access.read([&](Store& store) { found = store.with_key_prefix(lower, 2); });
  if (found.empty()) reject("no key in {} starts with {}", access.place().string(), prefix);
  if (found.size() > 1) {
    reject("{} is ambiguous: it starts {} and {}; give more digits", prefix, found[0].key,
           found[1].key);
  }
  return found[0];
}

CacheContent Cache::read(const CacheEntry& entry) const {
  std::optional<CacheContent> content;
  Access(*this).read([&](Store& store) {
    if (const auto packed = store.read(entry.key)) content = cache::unpack(*packed);
  });
  if (!content) {
    fail(ErrorCode::cache, "entry {} is damaged or gone; it will be compiled when next needed",
         entry.key);
  }
  return *content;
}

CacheStats Cache::stats() const {
  CacheStats stats;
  Access(*this).read([&](Store& store) { stats = store.stats(); });
  stats.file_size = file_size();
  return stats;
}

std::int64_t Cache::file_size() const { return cache::size_on_disk(Access(*this).file()); }

CacheVerdict Cache::verify() const try {
  CacheVerdict verdict;
  Access(*this).read([&](Store& store) { verdict = store.verify(); });
  return verdict;
} catch (const cache::CorruptCache&) {
  return {.sound = false};
}

void Cache::check_writable() const {
  // The transaction is undone as the database closes.
  Access(*this).local().visit(Access::Intent::write, &Store::begin);
}

CacheVerdict Cache::repair() const {
  const Access access(*this);
  CacheVerdict verdict = verify();
  if (!verdict.sound) access.local().discard_if_corrupt();
  // This fails if the database could not be removed.
  access.local().shrink([&](Store& store, std::int64_t /*most*/) {
    for (const std::string& key : verdict.damaged) store.remove({.keys = {key}});
    return 0;
  });
  return verdict;
}

std::int64_t Cache::remove(const CacheFilter& filter) const {
  return Access(*this).local().shrink(
      [&](Store& store, std::int64_t most) { return store.remove(filter, most); });
}

std::int64_t Cache::prune(std::optional<std::int64_t> bytes) const {
  // As a cap, 0 means no limit, so it must not be taken to mean that everything goes.
  if (bytes && *bytes < 1) {
    reject("cannot prune to {} bytes; to empty the cache, remove all of its entries", *bytes);
  }
  const Access access(*this);
  return access.local().shrink([&](Store& store, std::int64_t most) {
    cache::Lock::sweep(options_.cache_dir);
    return store.evict(bytes.value_or(access.local().cap()), most);
  });
}

CacheTransfer Cache::export_bundle(const std::filesystem::path& file,
                                   const CacheFilter& filter) const {
  const Access access(*this);
  const std::filesystem::path path = expanded(file);
  std::error_code ignored;
  const auto status = std::filesystem::status(path, ignored);
  if (!path.has_filename() || (exists(status) && !is_regular_file(status))) {
    reject("'{}' is not a file; give the bundle's own name", path.string());
  }
  if (equivalent(path, access.file(), ignored)) {
    reject("{} is what is being exported; give the bundle another name", path.string());
  }
  std::optional<CacheTransfer> result;
  access.read([&](Store& store) { result = cache::write_bundle(&store, filter, path); });
  if (result) return *result;
  const auto no_fork = delay_forks();
  return cache::write_bundle(nullptr, filter, path);
}

CacheTransfer Cache::import_bundle(const std::filesystem::path& file) const {
  return cache::import_bundle(expanded(file), Access(*this).local());
}

std::string Cache::check_remote() const {
  cache::Remote remote = cache::Remote::patient(options_);
  remote.ping();
  return remote.name();
}

CacheTransfer Cache::push(const CacheFilter& filter) const {
  const Access access(*this);
  cache::Remote remote = cache::Remote::patient(options_);
  return cache::push(access.origin(), filter, remote);
}

CacheTransfer Cache::pull(const CacheFilter& filter) const {
  const Access access(*this);
  cache::Remote remote = cache::Remote::patient(options_);
  return cache::pull(remote, filter, access.local());
}

void abandon_caches() {
  // Every database is open under `delay_forks`, and what fails there is undone as it unwinds.
  cache::Database::interrupt_all();
  close_fork_gate();
  cache::Lock::abandon_all();
}

}  // namespace kiln
