// The grammar of the command line.
#include <fmt/ranges.h>

#include <cmath>
#include <span>

#include "cli/grammar/flags.h"
#include "cli/run_flags.h"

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

float parse_cap(const std::string& text) {
  float cap = 0;
  if (!CLI::detail::lexical_cast(text, cap) || !(cap > 0) || !std::isfinite(cap)) {
    reject("--cap is '{}'; it must be a number above 0", text);
  }
  return cap;
}

reference::Layout parse_layout(const std::string& text) {
  const auto* found = std::ranges::find(layout_names, text);
  if (found == layout_names.end()) {
    reject("--layout is '{}'; use one of {}", text, fmt::join(layout_names, ", "));
  }
  return reference::Layout(found - layout_names.begin());
}

void add_flags(CLI::App& app, RunFlags& flags) {
  add_shape(app, flags);
  add_number(app, "--batch", flags.batch, "Sequences, or repeats of a list of lengths (1)");
  add_list(app, "--seq", flags.seq, number_parser("--seq", {0}), "Keys in each; A,B lists (1024)");
  add_list(app, "--q-len", flags.q_len, number_parser("--q-len", {0}),
           "Queries in each: 1 is a decode (as --seq)");
  add_number(app, "--window-left", flags.window_left, "Earlier keys seen, or -1 (127)", {-1});
  add_number(app, "--window-right", flags.window_right, "Later keys seen, or -1 (0)", {-1});
  app.add_flag("--append", flags.append, "Append a new key for each query, if paged");
  app.add_flag("--by-slot", flags.by_slot, "Store those keys by slot, before the launch");
  app.add_flag("--schedule", flags.schedule, "Plan the step beforehand, if paged");
  add_list(app, "--shared-keys", flags.shared_keys, number_parser("--shared-keys", {0}),
           "First keys of each that lie in another's pages (0)");
  add_list(app, "--shared-with", flags.shared_with, number_parser("--shared-with", {0}),
           "The index of that other, earlier sequence (0)");
  app.add_flag("--latent", flags.latent, "Take v from the first columns of k");
  add_number(app, "--entries", flags.entries, "Of each list, with --sparse (16)");
  add_number(app, "--list-heads", flags.list_heads, "Lists for each query: 1, or as the heads (1)");
  add_number(app, "--query-block", flags.query_block, "Queries that share a list of blocks (128)");
  app.add_flag("--map-blocks", flags.map_blocks, "List the blocks that the variant's mask leaves");
  add_number(app, "--num-splits", flags.num_splits, "The most parts of the keys (0: fill the chip)",
             {0});
  add_number(app, "--seed", flags.seed, "Of the inputs (0)", {0, INT64_MAX});
  add_values(app, flags.values);
  add_target(app, flags.kernel);
  add_forced_kernels(app, flags.kernel);
  for (CLI::Option* option : {
           app.add_flag("--batch-invariant", flags.batch_invariant, "Cut each sequence by itself"),
           add_parsed(app, "--cap", flags.cap, parse_cap, "X", "Of --softcap (30)"),
           add_number(app, "--rope-dim", flags.rope_dim, "Columns that rotate (all)"),
           add_parsed(app, "--rope-dtype", flags.rope_dtype, parse_dtype, "NAME",
                      "Of the tables (fp32)"),
           app.add_flag("--scale-tensors", flags.scale_tensors,
                        "FP8 scales for each sequence and head"),
           add_parsed(app, "--layout", flags.layout, parse_layout, "NAME",
                      "contiguous (default), heads-first or sliced"),
           add_parsed(app, "--index-dtype", flags.index_dtype, parse_dtype, "NAME",
                      "int32 (default) or int64"),
           add_parsed(app, "--sink-dtype", flags.sink_dtype, parse_dtype, "NAME",
                      "fp32 (default), fp16 or bf16"),
           app.add_flag("--indirect", flags.indirect,
                        "Use part of a larger table, or of longer spans"),
           app.add_flag("--split-q", flags.split_q, "Give the queries in two parts"),
           add_number(app, "--extra-entries", flags.extra_entries, "Of a second list (none)"),
           app.add_flag("--untidy", flags.untidy, "Lists with gaps and bad entries"),
           app.add_flag("--index-lens", flags.index_lens, "Give each list a length"),
           app.add_flag("--no-lse", flags.no_lse, "Ask for no LSE"),
           add_number(app, "--padding", flags.padding, "Rows of q past the last sequence (0)", {0}),
           app.add_flag("--zero-padding", flags.zero_padding, "Have their results zeroed"),
           add_number(app, "--rows", flags.rows, "To check (a second's worth)"),
       }) {
    option->group("Details, as `kiln check` varies them");
  }
}

void add_flags(CLI::App& app, CheckFlags& flags) {
  add_target(app, flags.kernel);
  add_number(app, "--shapes", flags.shapes, "Random shapes to try (90; 18 on the CPU)",
             {0, 10'000});
  add_number(app, "--seed", flags.seed, "Of the first shape (0)", {0, 1'000'000'000});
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
  kiln.add("check", "Check every kernel of a target against float64", check, add_flags);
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
