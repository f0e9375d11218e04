#include "lib/cli/cache.h"

#include "lib/cli/grammar/flags.h"

namespace kiln::cli {
namespace {

void add_flags(CLI::App& app, ShowFlags& flags) {
  app.add_option("KEY", flags.key, "A key, or a prefix that only one has")->required();
  CLI::Option* source = app.add_flag("--source", flags.source, "Print the source instead");
  add_parsed(app, "--binary", flags.binary_file, std::identity(), "FILE", "Save the binary too")
      ->excludes(source);
}

}  // namespace

void add_cache_commands(const Command& kiln) {
  const Command cache = kiln.group("cache", "Look into the cache");
  cache.add("list", "List the binaries, oldest first", cache_list);
  cache.add("show", "Describe one binary", cache_show, add_flags);
  cache.add("stats", "Sum up the cache", cache_stats);
}

}  // namespace kiln::cli
