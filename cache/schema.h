// The tables of a cache or a bundle. docs/formats.md describes them.
#pragma once

#include <cstdint>

#include "cache/sqlite.h"

namespace kiln::cache {

inline constexpr std::int64_t bundle_id = 0x4b494c4e;  ///< "KILN", as its `application_id`.

/// 0 for a new, empty file. Reads the header alone, so it works whatever SQL a later format uses.
std::int64_t format_of(Database& database);

// What `Database::head` shows, however damaged the rest is.
/// Whether it has the tables of any format.
bool names_own_tables(std::string_view head);
bool has_auto_vacuum(std::string_view head);
bool is_bundle(std::string_view head);

/// Whether it has some of the tables of any format, or nothing at all.
bool is_own_or_new(Database& database);

/// Creates the tables, or brings an earlier format's up to date, in one transaction.
void upgrade(Database& database);

/// Whether each table and index is defined as the format has it, and with `alone`, nothing else is.
bool has_schema(Database& database, bool alone);

/// Reads the whole file, but checks no entry's checksum.
bool is_sound(Database& database);

}  // namespace kiln::cache
