#include "cache/local.h"

#include <fcntl.h>

#include "base/fail.h"
#include "base/fork.h"
#include "cache/directory.h"
#include "cache/lock.h"
#include "cache/schema.h"

namespace kiln::cache {
namespace {

constexpr std::chrono::milliseconds patience(2000);

// A long removal holds the write lock for a part of a rival's patience. It then rests for longer
// than the 100 ms between the rival's tries.
constexpr std::int64_t removal_batch = 500;
constexpr std::chrono::milliseconds removal_stint(400), removal_rest(120);

std::int64_t size_or_zero(const std::filesystem::path& file) {
  std::error_code error;
  const auto size = std::filesystem::file_size(file, error);
  return error ? 0 : std::int64_t(size);
}

bool is_corruption(const Error& error) {
  const auto* database = dynamic_cast<const DatabaseError*>(&error);
  return database != nullptr && database->corrupt();
}

}  // namespace

bool Local::visit(Intent intent, const StoreVisitor& visit) const {
  if (options_.cache_dir.empty()) {
    if (intent == Intent::use) return false;
    fail(ErrorCode::cache, "the cache has no place, since HOME is not set; set KILN_CACHE_DIR");
  }
  for (bool first = true;; first = false) {
    try {
      return visit_once(intent, Journal::usual, visit);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::cache) throw;
      const std::string trouble =
          fmt::format("cannot use the cache in {}: {}", options_.cache_dir.string(), error.what());
      if (!is_corruption(error)) throw Error(ErrorCode::cache, trouble);
      if (intent == Intent::as_found || !first) throw CorruptCache(trouble);
      warn_(trouble + "; starting a new one");
      discard_if_corrupt();
    }
  }
}

std::int64_t Local::add(const StoreVisitor& put) const {
  const auto evict = [&](Store& store, std::int64_t most) { return store.evict(cap(), most); };
  std::int64_t evicted = 0;
  visit(Intent::write, [&](Store& store) {
    store.begin();
    put(store);
    evicted = evict(store, removal_batch);
    store.commit();
  });
  return evicted < removal_batch ? evicted : evicted + shrink(evict);
}

void Local::require_room(const Packed& packed) const {
  constexpr std::int64_t empty_database = 56 << 10;
  const auto bytes =
      std::ssize(packed.compressed) + std::ssize(packed.source) + std::ssize(packed.recipe);
  // Each page has a link to the next.
  if (empty_database + bytes + bytes / 512 <= cap()) return;
  fail(ErrorCode::cache, "a {} entry of {} bytes does not fit in a KILN_CACHE_SIZE of {}",
       packed.entry.kernel, bytes, cap());
}

std::int64_t Local::shrink(const std::function<std::int64_t(Store&, std::int64_t)>& remove) const {
  using Clock = std::chrono::steady_clock;
  std::int64_t total = 0;
  for (auto rested = Clock::now();;) {
    std::int64_t removed = 0;
    visit(Intent::shrink, [&](Store& store) {
      store.begin();
      removed = remove(store, removal_batch);
      store.commit();
    });
    total += removed;
    if (removed < removal_batch) return total;
    if (Clock::now() - rested < removal_stint) continue;
    std::this_thread::sleep_for(removal_rest);
    rested = Clock::now();
  }
}

bool Local::visit_once(Intent intent, Journal journal, const StoreVisitor& visit) const try {
  const auto no_fork = delay_forks();
  std::optional<Database> database = open(intent, journal);
  if (!database) return false;
  Store store(*database);
  visit(store);
  if (journal == Journal::none) choose_journal(*database);
  return true;
} catch (const DatabaseError& error) {
  if (intent != Intent::shrink || journal == Journal::none || !error.unwritable()) throw;
  // A crash would now cost the whole cache, but a full disk could not otherwise be relieved.
  return visit_once(intent, Journal::none, visit);
}

std::optional<Database> Local::open(Intent intent, Journal journal) const {
  const bool create = intent == Intent::write;
  if (create) create_private_directory(options_.cache_dir);
  std::error_code error;
  if (!create && !std::filesystem::exists(file_, error)) {
    if (error) fail(ErrorCode::cache, "{}", error.message());
    return std::nullopt;
  }
  if (!*options_.cache_shared) {
    for (const auto& path : {options_.cache_dir, file_}) require_private(path);
  }

  try {
    Database database(file_, create ? Database::Mode::create : Database::Mode::write);
    const std::int64_t format = prepare(database, journal);
    stuck_ = false;
    database.set_patience(patience);
    if (create) const File tag(::open(tag_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
    if (format == 0 && !create) return std::nullopt;
    if (format == 0) initialise(database);
    if (format == 1) upgrade(database);
    return database;
  } catch (const DatabaseError& trouble) {
    stuck_ = trouble.locked();
    // Even a reader makes the log's files. Where it cannot, and there is no log to miss, the
    // database is read as a bundle is: the checksums guard against a writer.
    const bool reads = intent == Intent::as_found || intent == Intent::use;
    if (!reads || !trouble.unwritable() || size_or_zero(file_.native() + "-wal") != 0) throw;
    Database database(file_, Database::Mode::immutable);
    if (format_of(database) != Cache::format_version) throw;
    return database;
  }
}

std::int64_t Local::prepare(Database& database, Journal journal) const {
  database.set_patience(stuck_ ? patience / 100 : patience);
  // Under this lock, SQLite needs no shared memory to be rid of a write-ahead log. On a network, a
  // database has one if it was copied from a local disk.
  const bool network = on_network(options_.cache_dir);
  if (network || journal == Journal::none) database.run_script("PRAGMA locking_mode = EXCLUSIVE");
  require_own(database);
  const std::int64_t format = format_of(database);
  if (format < 0 || format > Cache::format_version) {
    fail(ErrorCode::cache,
         "its format is version {}, and this Kiln reads version {}; it is left untouched. Upgrade "
         "Kiln, or set KILN_CACHE_DIR to another directory",
         format, Cache::format_version);
  }
  if (journal == Journal::none) {
    database.run_script("PRAGMA journal_mode = OFF");
  } else if (network) {
    // The lock goes with the next read.
    database.run_script(
        "PRAGMA journal_mode = DELETE; PRAGMA locking_mode = NORMAL; PRAGMA user_version");
  }
  return format;
}

void Local::require_own(Database& database) const {
  const std::string head = database.head();
  if (head.empty() || names_own_tables(head)) return;
  // Its tables may be in the log alone, or it may be damaged. To ask SQLite can roll a journal
  // back, so that takes some sign that it is Kiln's.
  std::error_code ignored;
  const bool tagged = std::filesystem::exists(tag_, ignored);
  try {
    if (tagged && format_of(database) > Cache::format_version) return;
    if ((tagged || has_auto_vacuum(head)) && is_own_or_new(database)) return;
  } catch (const DatabaseError& error) {
    if (tagged || !error.corrupt()) throw;
  }
  fail(
      ErrorCode::cache,
      "its cache.db is not Kiln's, and is left untouched. Set KILN_CACHE_DIR to another directory, "
      "or remove the file if nothing needs it");
}

void Local::choose_journal(Database& database) const {
  if (!on_network(options_.cache_dir)) database.run_script("PRAGMA journal_mode = WAL");
}

void Local::initialise(Database& database) const {
  // SQLite does not wait for a rival's change of journal mode; it fails at once.
  const Lock lock(options_.cache_dir, "database", patience);
  if (format_of(database) == 0) {
    std::error_code ignored;
    std::filesystem::permissions(file_, file_mode_in(options_.cache_dir), ignored);
    database.run_script("PRAGMA auto_vacuum = FULL");
    choose_journal(database);
  }
  upgrade(database);
}

void Local::discard_if_corrupt() const {
  const auto no_fork = delay_forks();
  // Checking again under the lock spares a new database that a rival has just begun.
  const Lock lock(options_.cache_dir, "database", patience);
  if (!lock.held()) return;
  try {
    Database database(file_, Database::Mode::write);
    const bool empty = prepare(database, Journal::usual) == 0 &&
                       database.number("SELECT count(*) FROM sqlite_master") == 0;
    if (empty) return;
    upgrade(database);
    if (is_sound(database)) return;
  } catch (const Error& error) {
    if (!is_corruption(error)) return;
  }
  std::error_code ignored;
  for (const char* suffix : {"-journal", "-wal", "-shm", ""}) {
    std::filesystem::remove(file_.native() + suffix, ignored);
  }
}

std::int64_t size_on_disk(const std::filesystem::path& file) {
  return size_or_zero(file) + size_or_zero(file.native() + "-wal");
}

}  // namespace kiln::cache
