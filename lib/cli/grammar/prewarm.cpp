#include "lib/cli/prewarm.h"

#include "lib/base/text.h"
#include "lib/cli/grammar/flags.h"

namespace kiln::cli {
namespace {

/// A flag that may be repeated, or hold several values with commas between.
template <class T, class Parse>
CLI::Option* add_list(CLI::App& app, const std::string& flag, std::vector<T>& values, Parse parse,
                      const std::string& help) {
  const auto set = [&values, parse = std::move(parse)](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) values.push_back(parse(text));
  };
  return app.add_option_function<std::vector<std::string>>(flag, set, help)
      ->type_name(std::is_integral_v<T> ? "N" : "NAME")
      ->allow_extra_args(false)
      ->delimiter(',');
}

std::optional<DType> parse_kv_dtype(const std::string& text) {
  return lowered(text) == "auto" ? std::nullopt : std::optional(parse_dtype(text));
}

void add_choices(CLI::App& app, ShapeChoices& choices) {
  const auto counts = [&](const char* flag, std::vector<std::int64_t>& values, const char* help) {
    return add_list(app, flag, values, number_parser(flag), help);
  };
  const auto feature = [&](const char* flag, std::vector<bool>& values, const char* help) {
    return app.add_flag_function(flag, [&values](std::int64_t on) { values = {on > 0}; }, help);
  };
  for (CLI::Option* option : {
           add_list(app, "--target", choices.target, std::identity(),
                    "From `kiln doctor` (the GPU's, else cpu)"),
           counts("--tp", choices.tp, "Ranks that share out the heads (1)"),
           add_list(app, "--topology", choices.topology, parse_topology,
                    "dense, varlen or paged (paged for a model, dense with no FILE)"),
           counts("--page-size", choices.page_size, "Keys in a page, if paged (16)"),
           add_list(app, "--dtype", choices.dtype, parse_dtype, "fp32, fp16, bf16 or fp8 (bf16)"),
           add_list(app, "--kv-dtype", choices.kv_dtype, parse_kv_dtype,
                    "fp8 under 16-bit queries, or auto (as --dtype)"),
           add_list(app, "--rope", choices.rope, parse_rope, "none, neox or interleaved (none)"),
           add_list(app, "--mask", choices.mask, parse_mask, "full, causal or window (full)"),
           counts("--q-heads", choices.q_heads, "Query heads (32)"),
           counts("--kv-heads", choices.kv_heads, "Key and value heads (as --q-heads)"),
           counts("--head-dim", choices.head_dim, "Of queries and keys (128)"),
           counts("--v-head-dim", choices.v_head_dim, "Of values (as --head-dim)"),
           feature("--softcap", choices.softcap, "Cap the scores with tanh"),
           feature("--alibi", choices.alibi, "Add ALiBi biases"),
           feature("--sinks", choices.sinks, "Give each head a sink logit"),
           add_list(app, "--prefill", choices.prefill, std::identity(),
                    "Force hopper, tile, warp or cpu"),
           add_list(app, "--decode", choices.decode, std::identity(),
                    "Force tile, block, warp or cpu, if paged"),
       }) {
    option->group("Choices (each replaces what a FILE says, and A,B gives both)");
  }
}

void add_flags(CLI::App& app, PrewarmFlags& flags) {
  app.add_option("FILE", flags.files,
                 "A config.json, a model's folder, a manifest or a record; - is standard input");
  add_choices(app, flags.choices);
  app.add_flag("--merge", flags.choices.merge, "Add the kernel that merges two results");
  add_number(app, "-j,--jobs", flags.jobs, "Compilers that run at once (one for each CPU)");
  app.add_flag("--dry-run", flags.dry_run, "List the shapes, and compile nothing");
}

}  // namespace

void add_prewarm_command(const Command& kiln) {
  kiln.add("prewarm", "Compile a model's kernels into the cache; needs no GPU", prewarm, add_flags);
}

}  // namespace kiln::cli
