#include "cache/sqlite.h"

#include <sqlite3.h>

#include <algorithm>
#include <atomic>

#include "base/fail.h"

namespace kiln::cache {
namespace {

void check(sqlite3* database, int status) {
  if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE) return;
  std::string message = sqlite3_errmsg(database);
  const int cause = sqlite3_system_errno(database);
  if (status == SQLITE_IOERR && cause != 0) message += fmt::format(" ({})", system_message(cause));
  throw DatabaseError(status, message);
}

std::string immutable_uri(const std::filesystem::path& file) {
  std::string uri = "file:";
  for (const unsigned char c : file.native()) uri += fmt::format("%{:02x}", c);
  return uri + "?immutable=1";
}

std::atomic<bool> interrupted = false;

constexpr std::chrono::milliseconds checkpoint_patience(100);

/// Before SQLite 3.51.3, a checkpoint loses later transactions if a writer resets the log just as
/// it starts (https://sqlite.org/wal.html#walresetbug). The automatic one takes no write lock, and
/// the stronger modes go on without it when it is busy. So a second connection holds that lock
/// here. The checkpoint of the last connection to close is safe, since it locks the whole file.
bool checkpoint(sqlite3* database) try {
  Database writer(sqlite3_db_filename(database, "main"), Database::Mode::write);
  writer.set_patience(checkpoint_patience);
  writer.run_script("BEGIN IMMEDIATE");
  return sqlite3_wal_checkpoint(database, "main") == SQLITE_OK;
} catch (const DatabaseError&) {
  return false;
}

int checkpoint_a_long_log(void* /*user*/, sqlite3* database, const char* /*name*/, int pages) {
  if (pages >= 1000) checkpoint(database);  // As often as SQLite would.
  return SQLITE_OK;
}

}  // namespace

bool DatabaseError::corrupt() const {
  // The statements are fixed, so a plain error means that the tables are not the format's.
  return status_ == SQLITE_CORRUPT || status_ == SQLITE_NOTADB || status_ == SQLITE_ERROR;
}

bool DatabaseError::unwritable() const {
  return status_ == SQLITE_CANTOPEN || status_ == SQLITE_READONLY || status_ == SQLITE_IOERR ||
         status_ == SQLITE_FULL;
}

bool DatabaseError::locked() const { return status_ == SQLITE_BUSY; }

Statement::Statement(sqlite3* database, std::string_view sql)
    : database_(database), statement_(nullptr, sqlite3_finalize) {
  sqlite3_stmt* prepared = nullptr;
  check(database, sqlite3_prepare_v2(database, sql.data(), int(sql.size()), &prepared, nullptr));
  statement_.reset(prepared);
}

void Statement::bind(std::string_view text) {
  check(database_, sqlite3_bind_text64(statement_.get(), ++bound_, text.empty() ? "" : text.data(),
                                       text.size(), SQLITE_TRANSIENT, SQLITE_UTF8));
}

void Statement::bind(Blob blob) {
  check(database_, sqlite3_bind_blob64(statement_.get(), ++bound_, blob.bytes.data(),
                                       blob.bytes.size(), SQLITE_TRANSIENT));
}

void Statement::bind(std::int64_t integer) {
  check(database_, sqlite3_bind_int64(statement_.get(), ++bound_, integer));
}

void Statement::bind(double real) {
  check(database_, sqlite3_bind_double(statement_.get(), ++bound_, real));
}

void Statement::run() {
  next_row();
  check(database_, sqlite3_reset(statement_.get()));
  bound_ = 0;
}

bool Statement::next_row() {
  const int status = sqlite3_step(statement_.get());
  check(database_, status);
  column_ = 0;
  return status == SQLITE_ROW;
}

std::string Statement::text() {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_.get(), column_));
  const int size = sqlite3_column_bytes(statement_.get(), column_++);
  return bytes != nullptr ? std::string(bytes, size) : std::string();
}

std::int64_t Statement::integer() { return sqlite3_column_int64(statement_.get(), column_++); }

double Statement::real() { return sqlite3_column_double(statement_.get(), column_++); }

Database::Database(const std::filesystem::path& file, Mode mode)
    : handle_(nullptr, sqlite3_close_v2) {
  sqlite3* opened = nullptr;
  const bool immutable = mode == Mode::immutable;
  const int flags = SQLITE_OPEN_NOMUTEX | (mode == Mode::create ? SQLITE_OPEN_CREATE : 0) |
                    (immutable ? SQLITE_OPEN_READONLY | SQLITE_OPEN_URI : SQLITE_OPEN_READWRITE);
  const std::string name = immutable ? immutable_uri(file) : file.native();
  const int status = sqlite3_open_v2(name.c_str(), &opened, flags, nullptr);
  handle_.reset(opened);
  check(opened, status);
  sqlite3_wal_hook(opened, checkpoint_a_long_log, nullptr);
  sqlite3_progress_handler(opened, 1000, [](void*) { return int(interrupted); }, nullptr);
}

std::string Database::head() {
  // To close a descriptor of our own would release every lock that this process has on the file.
  sqlite3_file* file = nullptr;
  sqlite3_file_control(handle_.get(), "main", SQLITE_FCNTL_FILE_POINTER, static_cast<void*>(&file));
  sqlite3_int64 size = 0;
  int status = file->pMethods->xFileSize(file, &size);
  std::string bytes(std::min<sqlite3_int64>(size, 4096), 0);
  if (!bytes.empty()) status = file->pMethods->xRead(file, bytes.data(), int(bytes.size()), 0);
  if (status != SQLITE_OK) throw DatabaseError(SQLITE_IOERR, sqlite3_errstr(status));
  return bytes;
}

void Database::empty_log() {
  if (Statement mode = query("PRAGMA journal_mode"); !mode.next_row() || mode.text() != "wal")
    return;
  if (!checkpoint(handle_.get())) return;
  // The next write starts the log anew, and cuts it. This one changes nothing, and may fail.
  const std::chrono::milliseconds patience(number("PRAGMA busy_timeout"));
  set_patience(checkpoint_patience);
  sqlite3_exec(handle_.get(), "PRAGMA journal_size_limit = 0; PRAGMA auto_vacuum = FULL", nullptr,
               nullptr, nullptr);
  set_patience(patience);
}

void Database::interrupt_all() { interrupted = true; }

void Database::set_patience(std::chrono::milliseconds wait_for_locks) {
  sqlite3_busy_timeout(handle_.get(), int(wait_for_locks.count()));
}

void Database::run_script(const char* sql) {
  check(handle_.get(), sqlite3_exec(handle_.get(), sql, nullptr, nullptr, nullptr));
}

std::int64_t Database::changes() const { return sqlite3_changes(handle_.get()); }

}  // namespace kiln::cache
