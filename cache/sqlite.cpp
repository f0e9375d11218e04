#include "cache/sqlite.h"

#include <sqlite3.h>

#include "lib/base/fail.h"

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
}

void Database::set_patience(std::chrono::milliseconds wait_for_locks) {
  sqlite3_busy_timeout(handle_.get(), int(wait_for_locks.count()));
}

void Database::run_script(const char* sql) {
  check(handle_.get(), sqlite3_exec(handle_.get(), sql, nullptr, nullptr, nullptr));
}

std::int64_t Database::changes() const { return sqlite3_changes(handle_.get()); }

}  // namespace kiln::cache
