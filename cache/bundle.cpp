#include "cache/bundle.h"

#include <fcntl.h>
#include <unistd.h>

#include <random>

#include "base/fail.h"
#include "base/file.h"
#include "base/fork.h"
#include "cache/schema.h"

namespace kiln::cache {
namespace {

namespace fs = std::filesystem;

Database open_bundle(const fs::path& file) {
  // To open a pipe would be to wait for a writer.
  if (std::error_code error; !fs::is_regular_file(file, error)) {
    fail(ErrorCode::cache, "{}", error ? error.message() : "it is not a file");
  }
  Database database(file, Database::Mode::immutable);
  if (database.number("PRAGMA application_id") != bundle_id) {
    fail(ErrorCode::cache, "it is not a bundle; `kiln cache export` makes them");
  }
  if (const std::int64_t format = format_of(database); format != Cache::format_version) {
    fail(ErrorCode::cache, "its format is version {}, and this Kiln reads version {}", format,
         Cache::format_version);
  }
  // A view in place of a table could compute anything, for any length of time.
  if (!has_schema(database, true)) fail(ErrorCode::cache, "its tables are damaged");
  // SQLite reads what is missing of a last page as zeros.
  std::error_code ignored;
  if (fs::file_size(file, ignored) % database.number("PRAGMA page_size") != 0) {
    fail(ErrorCode::cache, "it is cut short, or has something added");
  }
  return database;
}

/// A file that takes its name only when it is whole.
class Draft {
 public:
  explicit Draft(const fs::path& file)
      : name_(file),
        path_(fs::absolute(file).concat(fmt::format(".{:08x}.partial", std::random_device()()))),
        file_(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644)) {
    if (!file_) give_up(system_message());
  }
  ~Draft() { unlink(path_.c_str()); }

  const fs::path& path() const { return path_; }

  void publish() const {
    if (fsync(file_.descriptor()) != 0 || rename(path_.c_str(), name_.c_str()) != 0) {
      give_up(system_message());
    }
  }

  [[noreturn]] void give_up(std::string_view reason) const {
    fail(ErrorCode::unavailable, "cannot write '{}': {}", name_.string(), reason);
  }

 private:
  fs::path name_, path_;
  File file_;
};

/// A bundle may be replaced even if it is damaged, and so may an empty file, as `mktemp` makes.
void require_replaceable(const fs::path& file) try {
  std::error_code ignored;
  if (!fs::exists(file, ignored)) return;
  const std::string head = Database(file, Database::Mode::immutable).head();
  // /dev/stdout can be a link to an empty file.
  if (is_bundle(head) || (head.empty() && !fs::is_symlink(file, ignored))) return;
  reject("{} is not a bundle, and is left as it was; give the bundle another name", file.string());
} catch (const DatabaseError& error) {
  fail(ErrorCode::unavailable, "cannot tell whether {} is a bundle, so it is left as it was: {}",
       file.string(), error.what());
}

void require_whole(const fs::path& file) try {
  visit_bundle(file, [](Store& bundle) {
    const CacheVerdict verdict = bundle.verify();
    if (!verdict.sound) fail(ErrorCode::cache, "it is damaged");
    if (verdict.damaged.empty()) return;
    fail(ErrorCode::cache, "entry {} is damaged", verdict.damaged[0]);
  });
} catch (const Error& error) {
  reject("{}; nothing was imported", error.what());
}

}  // namespace

void visit_bundle(const fs::path& file, const StoreVisitor& visit) try {
  const auto no_fork = delay_forks();
  Database database = open_bundle(file);
  Store store(database);
  visit(store);
} catch (const Error& error) {
  if (error.code() != ErrorCode::cache) throw;
  fail(ErrorCode::cache, "cannot use the bundle {}: {}", file.string(), error.what());
}

CacheTransfer write_bundle(Store* from, const CacheFilter& filter, const fs::path& file) {
  require_replaceable(file);
  const Draft draft(file);
  // A failure to write must not be taken for trouble with the cache.
  const auto writing = [&](const auto& step) {
    try {
      return step();
    } catch (const DatabaseError& error) {
      draft.give_up(error.what());
    }
  };
  Database database = writing([&] { return Database(draft.path(), Database::Mode::write); });
  Store bundle(database);
  writing([&] {
    database.run_script("PRAGMA journal_mode = OFF");
    database.run(fmt::format("PRAGMA application_id = {}", bundle_id));
    upgrade(database);
    bundle.begin();
  });
  CacheTransfer result;
  const auto copy = [&](const CacheEntry& entry) {
    const std::optional<Packed> packed = from->read(entry.key);
    const bool sound = packed && unpack(*packed);
    if (sound) writing([&] { bundle.put(*packed); });
    ++(sound ? result.copied : result.rejected);
  };
  if (from != nullptr) from->list(filter, {}, copy);
  if (std::error_code ignored; result.copied == 0 && fs::file_size(file, ignored) > 0 && !ignored) {
    reject("there is no sound entry to export, so {} is left as it was", file.string());
  }
  writing([&] { bundle.commit(); });
  draft.publish();
  return result;
}

CacheTransfer import_bundle(const fs::path& file, const Local& to) {
  // Checked before the cache is so much as created, and while others can still write to it.
  require_whole(file);
  CacheTransfer result;
  to.visit(Local::Intent::write, [&](Store& cache) {
    Database database = open_bundle(file);
    Store bundle(database);
    result = {};
    cache.begin();
    bundle.list({}, {}, [&](const CacheEntry& entry) {
      const std::optional<Packed> packed = bundle.read(entry.key);
      if (!packed || !unpack(*packed)) reject("{} changed while it was read", file.string());
      ++(cache.merge(*packed) ? result.copied : result.present);
    });
    result.evicted = cache.evict(to.cap());
    if (result.evicted != 0) {
      bundle.list({}, {}, [&](const CacheEntry& entry) {
        if (!cache.with_key_prefix(entry.key, 1).empty()) return;
        fail(ErrorCode::cache,
             "{} does not fit in {} bytes, so nothing was imported. Raise KILN_CACHE_SIZE, or name "
             "the file in KILN_BUNDLES",
             file.string(), to.cap());
      });
    }
    cache.commit();
  });
  return result;
}

}  // namespace kiln::cache
