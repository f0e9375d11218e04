#include "lib/cli/prewarm.h"

#include "lib/cli/grammar/flags.h"

namespace kiln::cli {
namespace {

void add_flags(CLI::App& app, PrewarmFlags& flags) {
  add_shape(app, flags);
  app.add_option("--target", flags.targets, "May be repeated (the GPU's, else cpu)")
      ->allow_extra_args(false)
      ->delimiter(',');
  add_forced_kernels(app, flags.kernel);
  add_number(app, "-j,--jobs", flags.jobs, "Kernels compiled at once (CPU threads)");
  app.add_flag("--dry-run", flags.dry_run, "List the shapes, and compile nothing");
}

}  // namespace

void add_prewarm_command(const Command& kiln) {
  kiln.add("prewarm", "Compile kernels into the cache; needs no GPU", prewarm, add_flags);
}

}  // namespace kiln::cli
