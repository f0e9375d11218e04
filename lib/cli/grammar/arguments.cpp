// The grammar of the command line.
#include <span>

#include "lib/cli/grammar/flags.h"

namespace kiln::cli {
namespace {

GridLimits parse_limits(const std::string& text) {
  if (text != "cuda" && text != "hip") reject("--limits is '{}'; use cuda or hip", text);
  return text == "hip" ? GridLimits::hip() : GridLimits::cuda();
}

int parse_axis(const std::string& text) {
  if (text != "x" && text != "y" && text != "z") reject("--axis is '{}'; use x, y or z", text);
  return text[0] - 'x';
}

void add_flags(CLI::App& app, RunFlags& flags) {
  add_shape(app, flags);
  add_number(app, "--batch", flags.batch, "Sequences (1)");
  add_number(app, "--seq", flags.seq, "Keys in each (1024)");
  add_number(app, "--q-len", flags.q_len, "Queries in each: 1 is a decode (as --seq)");
  add_number(app, "--window-left", flags.window_left, "Earlier keys seen, or -1 (127)", {-1});
  add_number(app, "--window-right", flags.window_right, "Later keys seen, or -1 (0)", {-1});
  app.add_flag("--append", flags.append, "Append a new key for each query, if paged");
  add_number(app, "--num-splits", flags.num_splits, "Of a decode (0: fill the chip)", {0});
  add_number(app, "--seed", flags.seed, "Of the inputs (0)", {0, INT64_MAX});
  add_target(app, flags.kernel);
  add_forced_kernels(app, flags.kernel);
}

void add_flags(CLI::App& app, PlanFlags& flags) {
  CLI::Option* target = add_target(app, flags.kernel);
  CLI::Option* limits = add_parsed(app, "--limits", flags.limits, parse_limits, "NAME",
                                   "cuda or hip, for no one target");
  limits->excludes(target);
  CLI::Option* rows =
      add_number(app, "--rows", flags.rows, "Plan launches with a block a row", {0, INT64_MAX});
  add_parsed(app, "--axis", flags.axis, parse_axis, "NAME", "Of the rows: x, y (default) or z")
      ->needs(rows);
  add_number(app, "--threads", flags.threads, "Of a block, on that axis (1)")->needs(rows);
  app.add_flag("--no-fold", flags.no_fold, "The kernel cannot unfold an axis")->needs(rows);
  CLI::Option* chunk =
      add_number(app, "--chunk", flags.chunk, "Cap a chunk of rows to one launch", {1, INT64_MAX});
  chunk->excludes(rows);
  add_number(app, "--align", flags.align, "A capped chunk is a multiple of this (1)")->needs(chunk);

  const std::size_t grid_flags = app.get_options().size();
  add_shape(app, flags);
  add_parsed(app, "--variant", flags.given.variant, Variant::from_json, "JSON",
             "A variant, as a manifest holds it")
      ->group("Shape");
  add_forced_kernels(app, flags.kernel);
  const std::vector<CLI::Option*> all = app.get_options();
  for (CLI::Option* option : std::span(all).subspan(grid_flags)) {
    option->excludes(rows, chunk, limits)->each([&](const auto&) { flags.has_shape = true; });
  }
}

}  // namespace

Invocation parse_arguments(int argc, const char* const* argv) {
  CLI::App app{"Kiln writes attention kernels at run time, and never compiles one twice.", "kiln"};
  app.set_version_flag("--version", fmt::format("kiln {}", version()));
  Invocation invocation;
  const Command kiln(app, invocation);
  kiln.add("run", "Compile or fetch a kernel, launch it, check it and time it", run, add_flags);
  add_prewarm_command(kiln);
  add_tune_command(kiln);
  add_cache_commands(kiln);
  kiln.add("plan", "Say which kernels a shape gets, or fit rows to launch limits", plan, add_flags);
  kiln.add("doctor", "Say what was found, and how to get what is missing", doctor);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    std::ostringstream help;
    app.exit(request, help);
    return {[text = help.str()] { return Report{text}; }};
  } catch (const CLI::ParseError& error) {
    reject("{}; see --help", error.what());
  }
  if (!invocation.command) {
    const std::string help = app.help();
    reject("a command is needed\n\n{}", help.substr(0, help.find_last_not_of('\n') + 1));
  }
  return invocation;
}

}  // namespace kiln::cli
