#include "cli/tune.h"

#include "cli/grammar/flags.h"

namespace kiln::cli {
namespace {

void add_flags(CLI::App& app, TuneFlags& flags) {
  add_choices(app, flags.files, flags.choices);
  app.get_option("--prefill")->description("Also try this kernel, as tile or hopper:keys=96");
  app.get_option("--decode")->description("Likewise, unless varlen");
  CLI::Option* reset = app.add_flag("--reset", flags.reset, "Store the defaults, and time nothing");
  for (CLI::Option* option : {
           add_counts(app, "--batch", flags.batch, "Sequences (enough to fill the device)"),
           add_counts(app, "--seq", flags.seq, "Keys in each (a few lengths)"),
           add_counts(app, "--q-len", flags.q_len,
                      "Queries in each: up to 16 is a decode, unless varlen (as --seq, and 1)"),
           add_number(app, "--window-left", flags.window_left, "Of a window mask (1023)", {0}),
           add_values(app, flags.values),
       }) {
    option->group("Sizes to time (A,B gives both)")->excludes(reset);
  }
  app.add_flag("--dry-run", flags.dry_run, "List the sizes and the first candidates, and stop");
}

}  // namespace

void add_tune_command(const Command& kiln) {
  kiln.add("tune", "Find the fastest tiles for this device, and store them", tune, add_flags);
}

}  // namespace kiln::cli
