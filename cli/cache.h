// kiln cache: inspect, maintain and ship the cache. docs/cache.md is the manual.
#pragma once

#include "cli/commands.h"
#include "kiln/cache.h"

namespace kiln::cli {

struct CacheFlags {
  std::optional<std::string> bundle{};  ///< To look at, in place of the cache.

  Cache cache() const {
    return bundle ? Cache::of_bundle(*bundle) : Cache(default_runtime().options());
  }
  std::string place() const { return bundle.value_or(default_runtime().options().cache_dir); }
};

struct FilterFlags : CacheFlags {
  CacheFilter given{};  ///< Its keys may be prefixes.

  /// Throws for a prefix that is not of exactly one key.
  CacheFilter filter() const {
    CacheFilter result = given;
    for (std::string& key : result.keys) key = cache().find(key).key;
    return result;
  }
};

struct ListFlags : FilterFlags {
  CacheOrder order{};
};

struct ShowFlags : CacheFlags {
  std::string key{};
  bool source = false;
  std::optional<std::string> binary_file{};
};

struct VerifyFlags : CacheFlags {
  bool repair = false;
};

struct PruneFlags : CacheFlags {
  std::optional<std::int64_t> max_size{}, used_before{};
};

struct RemoveFlags : FilterFlags {
  bool all = false;
};

struct ExportFlags : FilterFlags {
  std::string file{};
};

struct ImportFlags : CacheFlags {
  std::string file{};
};

struct PullFlags : CacheFlags {
  CacheFilter filter{};
};

Report cache_list(const ListFlags& flags);
Report cache_show(const ShowFlags& flags);
Report cache_stats(const CacheFlags& flags);

Report cache_verify(const VerifyFlags& flags);
Report cache_prune(const PruneFlags& flags);
Report cache_remove(const RemoveFlags& flags);

Report cache_export(const ExportFlags& flags);
Report cache_import(const ImportFlags& flags);
Report cache_push(const FilterFlags& flags);
Report cache_pull(const PullFlags& flags);

}  // namespace kiln::cli
