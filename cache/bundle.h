// Bundles: a cache's tables in one file that never changes.
#pragma once

#include <filesystem>

#include "cache/local.h"

namespace kiln::cache {

/// Takes no lock, and writes nothing. Throws `ErrorCode::cache`, naming the file, if it is not a
/// bundle of this format. `visit` runs under `delay_forks`.
void visit_bundle(const std::filesystem::path& file, const StoreVisitor& visit);

// As `Cache::export_bundle` and `Cache::import_bundle`. A null `from` is an empty cache.
CacheTransfer write_bundle(Store* from, const CacheFilter& filter,
                           const std::filesystem::path& file);
CacheTransfer import_bundle(const std::filesystem::path& file, const Local& to);

}  // namespace kiln::cache
