#include "cache/schema.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/digest.h"
#include "cache/store.h"

namespace kiln::cache {
namespace {

// Payloads have their own table, so that counting a hit rewrites a small row.
constexpr const char* schema = R"sql(
  CREATE TABLE IF NOT EXISTS entries (
    key TEXT PRIMARY KEY, kernel_key TEXT NOT NULL, toolchain TEXT NOT NULL, target TEXT NOT NULL,
    kernel TEXT NOT NULL, shape TEXT NOT NULL, size INTEGER NOT NULL, stored_size INTEGER NOT NULL,
    registers INTEGER NOT NULL, spill_bytes INTEGER NOT NULL, shared_bytes INTEGER NOT NULL,
    compile_seconds REAL NOT NULL, created INTEGER NOT NULL, last_used REAL NOT NULL,
    hits INTEGER NOT NULL, device TEXT NOT NULL, revision INTEGER NOT NULL);
  CREATE INDEX IF NOT EXISTS entries_by_kernel ON entries (kernel_key);
  CREATE INDEX IF NOT EXISTS entries_by_label ON entries (kernel, shape);
  CREATE INDEX IF NOT EXISTS entries_by_use ON entries (revision, last_used);
  CREATE TABLE IF NOT EXISTS payloads (
    key TEXT PRIMARY KEY, checksum TEXT NOT NULL, recipe TEXT NOT NULL, source TEXT NOT NULL,
    binary BLOB NOT NULL);
  CREATE TABLE IF NOT EXISTS toolchains (fingerprint TEXT PRIMARY KEY, version TEXT NOT NULL);
  CREATE TABLE IF NOT EXISTS totals (name TEXT PRIMARY KEY, value REAL NOT NULL) WITHOUT ROWID;
)sql";

/// Its checksum covered less, so each entry is checked the old way and sealed anew.
void migrate_from_1(Database& database) {
  database.run_script(R"sql(
    DROP INDEX entries_by_kernel;
    ALTER TABLE entries RENAME TO entries_1;
    ALTER TABLE payloads RENAME TO payloads_1)sql");
  database.run_script(schema);
  database.run_script(R"sql(
    INSERT INTO entries SELECT *, '', 0 FROM entries_1;
    INSERT INTO payloads SELECT key, checksum, '', source, binary FROM payloads_1;
    INSERT INTO totals SELECT 'hits', total(hits) FROM entries_1;
    INSERT INTO totals SELECT 'misses', count(*) FROM entries_1;
    INSERT INTO totals SELECT 'saved_seconds', total(hits * compile_seconds) FROM entries_1;
    DROP TABLE entries_1;
    DROP TABLE payloads_1)sql");
  Store store(database);
  store.list({}, {}, [&](const CacheEntry& entry) {
    const std::optional<Packed> old = store.read(entry.key);
    if (!old || old->checksum != digest({entry.key, old->source, old->compressed})) return;
    database.run("UPDATE payloads SET checksum = ? WHERE key = ?", checksum_of(*old), entry.key);
  });
}

/// Four bytes of SQLite's header, most significant first. 0 if there is no such header.
std::int64_t header_field(std::string_view head, std::size_t offset) {
  if (!head.starts_with("SQLite format 3") || head.size() < offset + 4) return 0;
  std::int64_t value = 0;
  for (const unsigned char byte : head.substr(offset, 4)) value = value << 8 | byte;
  return value;
}

}  // namespace

bool names_own_tables(std::string_view head) {
  return head.starts_with("SQLite format 3") &&
         head.find("entries_by_kernel") != std::string_view::npos;
}

bool has_auto_vacuum(std::string_view head) { return header_field(head, 52) != 0; }

bool is_bundle(std::string_view head) { return header_field(head, 68) == bundle_id; }

bool is_own_or_new(Database& database) {
  return database.number(R"sql(
    SELECT count(name) = 0 AND user_version = 0 AND application_id = 0
        OR total(name = 'entries_by_kernel' OR sql LIKE 'CREATE TABLE toolchains (fingerprint%')
    FROM pragma_user_version, pragma_application_id LEFT JOIN sqlite_master)sql") != 0;
}

std::int64_t format_of(Database& database) { return database.number("PRAGMA user_version"); }

void upgrade(Database& database) {
  Store store(database);
  store.begin();
  // A rival may have done it while this waited.
  if (const std::int64_t format = format_of(database); format < Cache::format_version) {
    format == 1 ? migrate_from_1(database) : database.run_script(schema);
    database.run(fmt::format("PRAGMA user_version = {}", Cache::format_version));
  }
  store.commit();
}

bool has_schema(Database& database, bool alone) {
  const std::int64_t definitions = std::ranges::count(std::string_view(schema), ';');
  // SQLite keeps the text of each definition, without the condition.
  Statement found = database.query(
      "SELECT count(sql), sum(sql LIKE 'CREATE %' AND "
      "instr(replace(?, 'IF NOT EXISTS ', ''), sql || ';') > 0) FROM sqlite_master",
      schema);
  found.next_row();
  const std::int64_t all = found.integer();
  return found.integer() == definitions && (!alone || all == definitions);
}

bool is_sound(Database& database) {
  Statement verdict = database.query("PRAGMA integrity_check(1)");
  // That check passes a damaged column name.
  return verdict.next_row() && verdict.text() == "ok" && has_schema(database, false);
}

}  // namespace kiln::cache
