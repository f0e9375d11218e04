#include "cache/store.h"

#include <fmt/format.h>

#include "cache/filter.h"
#include "cache/schema.h"

namespace kiln::cache {
namespace {

using namespace std::chrono_literals;

constexpr auto brief_patience = 100ms;
constexpr std::string_view put_entry_sql =
    "REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";

/// With its fraction, which orders the uses within one second.
double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

CacheEntry read_entry(Statement& row) {
  return {.key = row.text(),
          .kernel_key = row.text(),
          .toolchain = row.text(),
          .target = row.text(),
          .kernel = row.text(),
          .shape = row.text(),
          .size = row.integer(),
          .stored_size = row.integer(),
          .resources = {int(row.integer()), int(row.integer()), int(row.integer())},
          .compile_seconds = row.real(),
          .created = row.integer(),
          .last_used = row.integer(),
          .hits = row.integer(),
          .device = row.text(),
          .revision = row.integer()};
}

void write_entry(Statement& put, const CacheEntry& e, double last_used, std::int64_t hits) {
  put.with(e.key, e.kernel_key, e.toolchain, e.target, e.kernel, e.shape, e.size, e.stored_size,
           e.resources.registers, e.resources.spill_bytes, e.resources.shared_bytes,
           e.compile_seconds, e.created, last_used, hits, e.device, e.revision)
      .run();
}

/// An entry whose payload is missing comes with an empty one, which fails its checksum.
std::vector<Packed> read_packed(Database& database, std::string_view condition,
                                std::string_view value) {
  Statement rows = database.query(
      fmt::format("SELECT entries.*, recipe, source, binary, checksum FROM entries "
                  "LEFT JOIN payloads USING (key) WHERE {} = ? ORDER BY entries.rowid DESC",
                  condition),
      value);
  std::vector<Packed> found;
  while (rows.next_row()) {
    found.push_back({read_entry(rows), rows.text(), rows.text(), rows.text(), rows.text()});
  }
  return found;
}

}  // namespace

std::optional<Packed> Store::read(std::string_view key) {
  std::vector<Packed> found = read_packed(database_, "key", key);
  // A damaged index can lead to any row.
  if (found.empty() || found[0].entry.key != key) return std::nullopt;
  return std::move(found[0]);
}

std::vector<Packed> Store::with_kernel_key(std::string_view kernel_key,
                                           std::string_view toolchain) {
  return toolchain.empty() ? read_packed(database_, "kernel_key", kernel_key)
                           : read_packed(database_, "key", entry_key(kernel_key, toolchain));
}

std::vector<CacheEntry> Store::with_key_prefix(std::string_view prefix, int limit) {
  // Keys are hex, so 'g' sorts after every continuation.
  Statement rows = database_.query(
      "SELECT * FROM entries WHERE key >= ?1 AND key < ?1 || 'g' ORDER BY key LIMIT ?2", prefix,
      limit);
  std::vector<CacheEntry> entries;
  while (rows.next_row()) entries.push_back(read_entry(rows));
  return entries;
}

std::vector<Packed> Store::neighbours(const CacheEntry& wanted) {
  // Each part takes a bounded run of an index, however many entries there are.
  Statement rows = database_.query(R"sql(
    SELECT entries.*, recipe FROM entries JOIN payloads USING (key) WHERE entries.rowid IN (
      SELECT * FROM (SELECT rowid FROM entries WHERE kernel_key = ?1 LIMIT 16)
      UNION SELECT * FROM (SELECT rowid FROM entries WHERE kernel = ?2 AND shape = ?3
                           ORDER BY rowid DESC LIMIT 64)
      UNION SELECT * FROM (SELECT rowid FROM entries WHERE kernel = ?2 AND shape > ?3
                           ORDER BY shape LIMIT 64)
      UNION SELECT * FROM (SELECT rowid FROM entries WHERE kernel = ?2 AND shape < ?3
                           ORDER BY shape DESC LIMIT 64))
    ORDER BY entries.rowid DESC)sql",
                                   wanted.kernel_key, wanted.kernel, wanted.shape);
  std::vector<Packed> found;
  while (rows.next_row()) found.push_back({read_entry(rows), rows.text()});
  return found;
}

std::set<DeviceModel> Store::models() {
  Statement rows =
      database_.query("SELECT DISTINCT target, device FROM entries WHERE revision > 0");
  std::set<DeviceModel> found;
  while (rows.next_row()) found.insert({rows.text(), rows.text()});
  return found;
}

void Store::list(const CacheFilter& filter, const CacheOrder& order, const EntryVisitor& visit) {
  const Condition chosen(filter);
  Statement rows = database_.query(
      fmt::format("SELECT * FROM entries WHERE {} {}", chosen.sql, order_clause(order)),
      chosen.values);
  while (rows.next_row()) visit(read_entry(rows));
}

void Store::snapshot(const CacheFilter& filter, const CacheOrder& order, Database& to) {
  upgrade(to);
  // A copy of the table has no index to keep up.
  to.run_script("BEGIN; CREATE TEMP TABLE entries AS SELECT * FROM main.entries");
  Statement put = to.query(put_entry_sql);
  list(filter, order,
       [&](const CacheEntry& e) { write_entry(put, e, double(e.last_used), e.hits); });
}

bool Store::chooses(const CacheFilter& filter, const CacheEntry& e) {
  const Condition chosen(filter);
  const std::string sql =
      "SELECT 1 FROM (SELECT ? key, ? target, ? kernel, ? shape, ? toolchain, ? last_used) WHERE " +
      chosen.sql;
  return database_.number(sql, e.key, e.target, e.kernel, e.shape, e.toolchain, e.created,
                          chosen.values) != 0;
}

CacheStats Store::stats() {
  const auto total = [&](std::string_view name) {
    Statement row = database_.query("SELECT total(value) FROM totals WHERE name = ?", name);
    row.next_row();
    return row;
  };
  Statement sums =
      database_.query("SELECT count(*), total(size), total(compile_seconds) FROM entries");
  sums.next_row();
  return {.entries = sums.integer(),
          .size = sums.integer(),
          .hits = total("hits").integer(),
          .compile_seconds = sums.real(),
          .saved_seconds = total("saved_seconds").real(),
          .bundle_hits = total("bundle_hits").integer(),
          .remote_hits = total("remote_hits").integer(),
          .misses = total("misses").integer(),
          .evictions = total("evictions").integer()};
}

CacheVerdict Store::verify() {
  CacheVerdict verdict{.sound = is_sound(database_)};
  if (!verdict.sound) return verdict;
  list({}, {}, [&](const CacheEntry& entry) {
    ++verdict.checked;
    const std::optional<Packed> packed = read(entry.key);
    if (!packed || !unpack(*packed)) verdict.damaged.push_back(entry.key);
  });
  return verdict;
}

void Store::begin() {
  // Some builds of SQLite overwrite what is deleted, which takes as much room again in the log.
  database_.run_script("PRAGMA secure_delete = OFF; PRAGMA synchronous = NORMAL; BEGIN IMMEDIATE");
}

void Store::commit() {
  if (database_.number("PRAGMA freelist_count") == 0) return database_.run_script("COMMIT");
  // Earlier releases chose the incremental kind, which searches the free list anew for each page.
  database_.run_script("PRAGMA auto_vacuum = FULL; COMMIT");
  database_.empty_log();
}

void Store::put(const Packed& packed) {
  Statement entry = database_.query(put_entry_sql);
  write_entry(entry, packed.entry, unix_time(), 0);
  database_.run("REPLACE INTO payloads VALUES (?, ?, ?, ?, ?)", packed.entry.key, packed.checksum,
                packed.recipe, packed.source, Blob{packed.compressed});
}

bool Store::merge(const Packed& packed) {
  const bool wanted = supersedes(packed, read(packed.entry.key));
  wanted ? put(packed) : touch(packed.entry.key, 0);
  return wanted;
}

std::int64_t Store::remove(const CacheFilter& filter, std::int64_t most) {
  const Condition chosen(filter);
  for (const char* table : {"payloads", "entries"}) {
    // From the end of the file, so that little which is to go must first be moved into a gap.
    database_.run(fmt::format("DELETE FROM {} WHERE key IN (SELECT key FROM entries WHERE {} {})",
                              table, chosen.sql, order_clause({.reverse = true, .limit = most})),
                  chosen.values);
  }
  return database_.changes();
}

std::int64_t Store::evict(std::int64_t bytes, std::int64_t most) {
  const std::int64_t pages = bytes / database_.number("PRAGMA page_size");
  const auto next = [&]() -> std::optional<std::string> {
    if (database_.number("PRAGMA page_count") - database_.number("PRAGMA freelist_count") <=
        pages) {
      return std::nullopt;
    }
    Statement row = database_.query("SELECT key FROM entries ORDER BY revision, last_used LIMIT 1");
    return row.next_row() ? std::optional(row.text()) : std::nullopt;
  };
  std::int64_t evicted = 0;
  // Where an index is damaged, an entry can be found but not removed.
  for (auto key = next(); key && evicted < most && remove({.keys = {*key}}) != 0; key = next())
    ++evicted;
  if (evicted != 0) add_to_total("evictions", double(evicted));
  return evicted;
}

void Store::count_hits(std::span<const Hit> hits) {
  begin_briefly();
  for (const auto& [entry, tier] : hits) {
    touch(entry.key, 1);
    if (entry.is_record()) continue;
    add_to_total("hits", 1);
    add_to_total("saved_seconds", entry.compile_seconds);
    if (tier != Tier::local) add_to_total(tier == Tier::bundle ? "bundle_hits" : "remote_hits", 1);
  }
  database_.run_script("COMMIT");
}

void Store::count_miss() {
  begin_briefly();
  add_to_total("misses", 1);
  database_.run_script("COMMIT");
}

std::optional<std::string> Store::toolchain(std::string_view fingerprint) {
  Statement row =
      database_.query("SELECT version FROM toolchains WHERE fingerprint = ?", fingerprint);
  return row.next_row() ? std::optional(row.text()) : std::nullopt;
}

void Store::put_toolchain(std::string_view fingerprint, std::string_view version) {
  database_.run("REPLACE INTO toolchains VALUES (?, ?)", fingerprint, version);
}

void Store::begin_briefly() {
  // Waiting for the disk would cost more than the rest of a hit together.
  database_.set_patience(brief_patience);
  database_.run_script("PRAGMA synchronous = OFF; BEGIN IMMEDIATE");
}

void Store::touch(std::string_view key, int hits) {
  database_.run("UPDATE entries SET hits = hits + ?, last_used = ? WHERE key = ?", hits,
                unix_time(), key);
}

void Store::add_to_total(std::string_view name, double amount) {
  database_.run(
      "INSERT INTO totals VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = value + ?2",
      name, amount);
}

}  // namespace kiln::cache
