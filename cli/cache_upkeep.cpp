// The commands that check the cache, or take from it.
#include "base/fail.h"
#include "cli/cache.h"

namespace kiln::cli {
namespace {

/// `remove` returns how many entries went.
Report removal(const Cache& cache, const std::function<std::int64_t()>& remove) {
  const std::int64_t before = cache.file_size();
  const std::int64_t removed = remove();
  const CacheStats after = cache.stats();
  return {Record{{"removed", removed},
                 bytes_field("freed", std::max<std::int64_t>(before - after.file_size, 0)),
                 {"entries", after.entries},
                 bytes_field("file_size", after.file_size)}};
}

}  // namespace

Report cache_verify(const VerifyFlags& flags) {
  const CacheVerdict verdict = flags.repair ? flags.cache().repair() : flags.cache().verify();
  Table keys;
  for (const std::string& key : verdict.damaged) keys.push_back({{"key", key}});
  const bool faulty = !verdict.sound || !keys.empty();
  const Record record{{"sound", verdict.sound},
                      {"checked", verdict.checked},
                      {"damaged", std::ssize(keys)},
                      {"repaired", faulty && flags.repair},
                      {"damaged_entries", keys}};
  if (!faulty || flags.repair) return {record};
  return {record, Error(ErrorCode::cache,
                        fmt::format("{} {}; {}", flags.place(),
                                    verdict.sound ? "has damaged entries" : "is corrupt",
                                    flags.bundle ? "copy or export it again"
                                                 : "`kiln cache verify --repair` mends that"))};
}

Report cache_prune(const PruneFlags& flags) {
  const Cache cache = flags.cache();
  return removal(cache, [&] {
    const std::int64_t old =
        flags.used_before ? cache.remove({.used_before = flags.used_before}) : 0;
    return old + cache.prune(flags.max_size);
  });
}

Report cache_remove(const RemoveFlags& flags) {
  if (flags.all != (flags.given == CacheFilter{})) {
    reject("give either keys and filters, or --all; see --help");
  }
  const Cache cache = flags.cache();
  return removal(cache, [&] { return cache.remove(flags.filter()); });
}

}  // namespace kiln::cli
