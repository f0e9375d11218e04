// `Cache::push` and `Cache::pull`. The database is never open while the server is waited for.
#pragma once

#include <functional>

#include "cache/local.h"
#include "cache/redis/remote.h"

namespace kiln::cache {

/// Visits a store, if there is one.
using Origin = std::function<void(const StoreVisitor&)>;

/// As `Store::list`, but the store is closed again before `visit` is first called.
void list_snapshot(const Origin& from, const CacheFilter& filter, const CacheOrder& order,
                   const EntryVisitor& visit);

CacheTransfer push(const Origin& from, const CacheFilter& filter, Remote& to);
CacheTransfer pull(Remote& from, const CacheFilter& filter, const Local& to);

}  // namespace kiln::cache
