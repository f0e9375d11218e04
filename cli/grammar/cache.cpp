#include "cli/cache.h"

#include <fmt/ranges.h>

#include <ctime>

#include "base/units.h"
#include "cli/grammar/flags.h"

namespace kiln::cli {
namespace {

CacheOrder::By parse_sort(const std::string& text) {
  constexpr std::array names{"added",        "created", "last-used", "hits",  "size",
                             "compile-time", "key",     "target",    "kernel"};
  std::string name = lowered(text);
  std::ranges::replace(name, '_', '-');
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) reject("--sort is '{}'; use one of {}", text, fmt::join(names, ", "));
  return CacheOrder::By(found - names.begin());
}

/// Sets `moment` to the Unix time that long ago.
CLI::Option* add_age(CLI::App& app, const std::string& flag, std::optional<std::int64_t>& moment,
                     const std::string& help) {
  const auto parse = [flag](const std::string& text) {
    return std::time(nullptr) - parse_duration(flag, text).count() / 1000;
  };
  return add_parsed(app, flag, moment, parse, "AGE", help);
}

/// An empty text would choose everything, which a script with an unset variable does not mean.
void add_part(CLI::App& app, const std::string& flag, std::string& part, const std::string& help) {
  const auto parse = [flag](const std::string& text) {
    if (text.empty()) reject("{} is empty", flag);
    return text;
  };
  add_parsed(app, flag, part, parse, "TEXT", help);
}

void add_filters(CLI::App& app, CacheFilter& filter) {
  app.add_option("--target", filter.targets, "Only these targets")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_part(app, "--kernel", filter.kernel, "Only kernels whose name has this, such as decode");
  add_part(app, "--shape", filter.shape, "Only shapes that have this, such as d128");
  add_part(app, "--toolchain", filter.toolchain, "Only toolchains that have this");
  add_age(app, "--used-within", filter.used_since, "Only those used lately, such as in 12h");
  add_age(app, "--unused-for", filter.used_before, "Only those not used for, say, 30d");
}

CLI::Option* add_bundle(CLI::App& app, CacheFlags& flags) {
  return add_parsed(app, "--bundle", flags.bundle, std::identity(), "FILE",
                    "Read this bundle, and not the cache");
}

/// Such as 4, meant as GB, which would empty the cache.
std::int64_t parse_max_size(const std::string& text) {
  const std::int64_t bytes = parse_size("--max-size", text);
  if (bytes != 0 && bytes < RuntimeOptions::min_cache_size && parse_amount(text, {{"", 1}})) {
    reject("--max-size is {0} bytes, which holds no kernel; give a unit, as in {0}G", bytes);
  }
  return bytes;
}

void add_flags(CLI::App& app, CacheFlags& flags) { add_bundle(app, flags); }

void add_flags(CLI::App& app, FilterFlags& flags) {
  app.add_option("KEY", flags.given.keys, "Only these keys, or unique prefixes");
  add_filters(app, flags.given);
  add_bundle(app, flags);
}

void add_flags(CLI::App& app, ListFlags& flags) {
  add_flags(app, static_cast<FilterFlags&>(flags));
  add_parsed(
      app, "--sort", flags.order.by, parse_sort, "NAME",
      "added (default), created, last-used, hits, size, compile-time, key, target or kernel");
  app.add_flag("--reverse", flags.order.reverse, "The greatest first");
  add_number(app, "--limit", flags.order.limit, "At most this many");
}

void add_flags(CLI::App& app, ShowFlags& flags) {
  app.add_option("KEY", flags.key, "A key, or a prefix that only one has")->required();
  CLI::Option* source = app.add_flag("--source", flags.source, "Print the source instead");
  add_parsed(app, "--binary", flags.binary_file, std::identity(), "FILE", "Save the binary too")
      ->excludes(source);
  add_bundle(app, flags);
}

void add_flags(CLI::App& app, VerifyFlags& flags) {
  app.add_flag("--repair", flags.repair, "Remove what is damaged")
      ->excludes(add_bundle(app, flags));
}

void add_flags(CLI::App& app, PruneFlags& flags) {
  add_parsed(app, "--max-size", flags.max_size, parse_max_size, "SIZE",
             "Of the file, such as 500M (KILN_CACHE_SIZE)");
  add_age(app, "--unused-for", flags.used_before, "First remove those not used for, say, 30d");
}

void add_flags(CLI::App& app, RemoveFlags& flags) {
  app.add_option("KEY", flags.given.keys, "Keys, or unique prefixes");
  add_filters(app, flags.given);
  app.add_flag("--all", flags.all, "Every entry");
}

void add_flags(CLI::App& app, ExportFlags& flags) {
  app.add_option("FILE", flags.file, "The bundle to write")->required();
  add_flags(app, static_cast<FilterFlags&>(flags));
}

void add_flags(CLI::App& app, ImportFlags& flags) {
  app.add_option("FILE", flags.file, "A bundle")->required();
}

void add_flags(CLI::App& app, PullFlags& flags) { add_filters(app, flags.filter); }

}  // namespace

void add_cache_commands(const Command& kiln) {
  const Command cache = kiln.group("cache", "Inspect, maintain and ship the cache");
  cache.add("list", "List the entries", cache_list, add_flags);
  cache.add("show", "Describe one entry", cache_show, add_flags);
  cache.add("stats", "Sum up the cache, its hit rate and the time saved", cache_stats, add_flags);
  cache.add("verify", "Check the database and every entry", cache_verify, add_flags);
  cache.add("prune", "Evict the least recently used entries", cache_prune, add_flags);
  cache.add("remove", "Remove entries", cache_remove, add_flags);
  cache.add("export", "Write entries to a bundle", cache_export, add_flags);
  cache.add("import", "Add all of a bundle's entries, or none", cache_import, add_flags);
  cache.add("push", "Send KILN_REMOTE the entries that it lacks", cache_push, add_flags);
  cache.add("pull", "Fetch from KILN_REMOTE the entries that are not here", cache_pull, add_flags);
}

}  // namespace kiln::cli
