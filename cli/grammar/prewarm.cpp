#include "cli/prewarm.h"

#include "cli/grammar/flags.h"

namespace kiln::cli {
namespace {

void add_flags(CLI::App& app, PrewarmFlags& flags) {
  add_choices(app, flags.files, flags.choices);
  app.add_option("--for", flags.choices.engine,
                 "vllm, sglang or transformers: what its back end asks for")
      ->type_name("ENGINE");
  app.add_option("--kv-format", flags.choices.kv_format,
                 "Of a model's caches, by an engine's name for it")
      ->type_name("NAME");
  app.add_flag("--merge", flags.choices.merge, "Add the kernel that merges two results");
  app.add_flag("--quantize", flags.choices.quantize, "Add the kernel that takes rows to FP8");
  app.add_flag("--write-cache", flags.choices.write_cache,
               "Only the kernel of write_cache, for each shape");
  add_number(app, "-j,--jobs", flags.jobs, "Compilers that run at once (one for each CPU)");
  app.add_flag("--dry-run", flags.dry_run, "List the shapes, and compile nothing");
}

}  // namespace

void add_prewarm_command(const Command& kiln) {
  kiln.add("prewarm", "Compile a model's kernels into the cache; needs no GPU", prewarm, add_flags);
}

}  // namespace kiln::cli
