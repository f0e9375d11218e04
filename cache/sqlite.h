// Ownership and errors for SQLite's C interface.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/error.h"

struct sqlite3;
struct sqlite3_stmt;

namespace kiln::cache {

class DatabaseError : public Error {
 public:
  DatabaseError(int status, const std::string& message)
      : Error(ErrorCode::cache, message), status_(status) {}

  /// The file's content is at fault, and not an I/O error, a lock or a full disk.
  bool corrupt() const;
  /// A file could not be created or grown: a read-only directory, or a full disk.
  bool unwritable() const;
  /// Another connection held a lock for longer than the patience.
  bool locked() const;

 private:
  int status_;
};

struct Blob {
  std::string_view bytes;
};

class Statement {
 public:
  Statement(sqlite3* database, std::string_view sql);

  /// Values are copied, and bound in order.
  void bind(std::string_view text);
  void bind(Blob blob);
  void bind(std::int64_t integer);
  void bind(int integer) { bind(std::int64_t{integer}); }
  void bind(double real);
  void bind(const std::vector<std::string_view>& texts) {
    for (const std::string_view text : texts) bind(text);
  }

  template <class... Values>
  Statement& with(const Values&... values) {
    (bind(values), ...);
    return *this;
  }

  /// Runs it, and leaves it ready for other values.
  void run();

  /// False after the last row.
  bool next_row();

  // Each reads the next column of the row.
  std::string text();
  std::int64_t integer();
  double real();

 private:
  sqlite3* database_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_;
  int bound_ = 0, column_ = 0;
};

/// One connection, for one thread. An open transaction is rolled back when it closes.
class Database {
 public:
  enum class Mode : std::uint8_t {
    immutable,  ///< Takes no lock, and makes no other file.
    write,
    create,
  };

  /// With no name, it is private, and goes to a temporary file once it outgrows a few megabytes.
  Database(const std::filesystem::path& file, Mode mode);

  void set_patience(std::chrono::milliseconds wait_for_locks);
  void run_script(const char* sql);

  /// The file's first page, or as much as there is. It need not be a database, and no lock is
  /// taken.
  std::string head();
  /// Moves the write-ahead log into the file, and shrinks both. If another connection is in the
  /// way, the last to close does that.
  void empty_log();
  /// From now on every long statement of this process fails.
  static void interrupt_all();

  template <class... Values>
  Statement query(std::string_view sql, const Values&... values) {
    Statement statement(handle_.get(), sql);
    statement.with(values...);
    return statement;
  }

  template <class... Values>
  void run(std::string_view sql, const Values&... values) {
    query(sql, values...).run();
  }

  /// The first column of the first row, or 0.
  template <class... Values>
  std::int64_t number(std::string_view sql, const Values&... values) {
    Statement row = query(sql, values...);
    return row.next_row() ? row.integer() : 0;
  }

  /// The rows that the last statement changed.
  std::int64_t changes() const;

 private:
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

}  // namespace kiln::cache
