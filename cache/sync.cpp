#include "cache/sync.h"

#include <algorithm>

namespace kiln::cache {

void list_snapshot(const Origin& from, const CacheFilter& filter, const CacheOrder& order,
                   const EntryVisitor& visit) {
  std::optional<Database> copy;
  from([&](Store& store) {
    store.snapshot(filter, order, copy.emplace("", Database::Mode::create));
  });
  if (copy) Store(*copy).list({}, {}, visit);
}

CacheTransfer push(const Origin& from, const CacheFilter& filter, Remote& to) {
  constexpr std::size_t most_keys = 256;
  constexpr std::int64_t most_bytes = 1 << 20;
  CacheTransfer result;
  std::vector<std::string> keys;
  std::int64_t bytes = 0;
  const auto send = [&] {
    std::vector<Packed> batch;
    from([&](Store& store) {
      for (const std::string& key : keys) {
        std::optional<Packed> packed = store.read(key);
        if (!packed) continue;  // Evicted meanwhile.
        unpack(*packed) ? batch.push_back(std::move(*packed)) : void(++result.rejected);
      }
    });
    const std::int64_t copied = to.merge(batch);
    result.copied += copied;
    result.present += std::ssize(batch) - copied;
    keys.clear();
    bytes = 0;
  };
  to.ping();
  list_snapshot(from, filter, {}, [&](const CacheEntry& entry) {
    keys.push_back(entry.key);
    bytes += std::clamp<std::int64_t>(entry.stored_size, 0, most_bytes);
    if (keys.size() >= most_keys || bytes >= most_bytes) send();
  });
  send();
  return result;
}

CacheTransfer pull(Remote& from, const CacheFilter& filter, const Local& to) {
  CacheTransfer result;
  from.scan([&](const Remote::Haul& haul) {
    result.rejected += haul.rejected;
    if (haul.entries.empty()) return;
    result.evicted += to.add([&](Store& store) {
      for (const Packed& packed : haul.entries) {
        if (!store.chooses(filter, packed.entry)) continue;
        to.require_room(packed);
        ++(store.merge(packed) ? result.copied : result.present);
      }
    });
  });
  return result;
}

}  // namespace kiln::cache
