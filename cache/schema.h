// The tables of a cache or a bundle. docs/formats.md describes them.
#pragma once

#include <cstdint>

#include "cache/sqlite.h"

namespace kiln::cache {

/// 0 for a new, empty file. Reads the header alone, so it works whatever SQL a later format uses.
std::int64_t format_of(Database& database);

/// Creates the tables, or brings an earlier format's up to date, in one transaction.
void upgrade(Database& database);

/// Whether each table and index is defined as the format has it, and with `alone`, nothing else is.
bool has_schema(Database& database, bool alone);

/// Reads the whole file, but checks no entry's checksum.
bool is_sound(Database& database);

}  // namespace kiln::cache
