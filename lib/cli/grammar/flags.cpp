#include "lib/cli/grammar/flags.h"

#include "lib/base/text.h"
#include "lib/cli/run_flags.h"

namespace kiln::cli {
namespace {

std::optional<DType> parse_kv_dtype(const std::string& text) {
  return lowered(text) == "auto" ? std::nullopt : std::optional(parse_dtype(text));
}

}  // namespace

void add_choices(CLI::App& app, std::vector<std::string>& files, ShapeChoices& choices) {
  app.add_option("FILE", files,
                 "A config.json, a model's folder, a manifest or a record; - is standard input");
  const auto feature = [&](const char* flag, std::vector<bool>& values, const char* help) {
    return app.add_flag_function(flag, [&values](std::int64_t on) { values = {on > 0}; }, help);
  };
  for (CLI::Option* option : {
           add_list(app, "--target", choices.target, std::identity(),
                    "From `kiln doctor` (the GPU's, else cpu)"),
           add_counts(app, "--tp", choices.tp, "Ranks that share out the heads (1)"),
           add_list(app, "--topology", choices.topology, parse_topology,
                    "dense, varlen or paged (paged for a model, dense with no FILE)"),
           add_counts(app, "--page-size", choices.page_size, "Keys in a page, if paged (16)"),
           add_list(app, "--dtype", choices.dtype, parse_dtype, "fp32, fp16, bf16 or fp8 (bf16)"),
           add_list(app, "--kv-dtype", choices.kv_dtype, parse_kv_dtype,
                    "fp8 under 16-bit queries, or auto (as --dtype)"),
           add_list(app, "--rope", choices.rope, parse_rope, "none, neox or interleaved (none)"),
           add_list(app, "--mask", choices.mask, parse_mask, "full, causal or window (full)"),
           add_counts(app, "--q-heads", choices.q_heads, "Query heads (32)"),
           add_counts(app, "--kv-heads", choices.kv_heads, "Key and value heads (as --q-heads)"),
           add_counts(app, "--head-dim", choices.head_dim, "Of queries and keys (128)"),
           add_counts(app, "--v-head-dim", choices.v_head_dim, "Of values (as --head-dim)"),
           feature("--softcap", choices.softcap, "Cap the scores with tanh"),
           feature("--alibi", choices.alibi, "Add ALiBi biases"),
           feature("--sinks", choices.sinks, "Give each head a sink logit"),
           add_list(app, "--variant", choices.variant, Variant::from_json,
                    "A variant, as a manifest holds it")
               ->type_name("JSON")
               ->delimiter('\0'),
           add_list(app, "--prefill", choices.prefill, std::identity(),
                    "Force hopper, tile, warp or cpu"),
           add_list(app, "--decode", choices.decode, std::identity(),
                    "Force tile, block, warp or cpu; if dense, also none"),
       }) {
    option->group("Choices (each replaces what a FILE says, and A,B gives both)");
  }
}

void add_shape(CLI::App& app, ShapeFlags& flags) {
  Shape& shape = flags.given;
  for (CLI::Option* option : {
           add_parsed(app, "--topology", shape.topology, parse_topology, "NAME",
                      "dense (default), varlen or paged"),
           add_number(app, "--q-heads", shape.q_heads, "Query heads (32)"),
           add_number(app, "--kv-heads", shape.kv_heads, "Key and value heads (as --q-heads)"),
           add_number(app, "--head-dim", shape.head_dim, "Of queries and keys (128)"),
           add_number(app, "--v-head-dim", shape.v_head_dim, "Of values (as --head-dim)"),
           add_number(app, "--page-size", shape.page_size, "Keys in a page, if paged (16)"),
           add_parsed(app, "--dtype", flags.dtype, parse_dtype, "NAME",
                      "fp32, fp16, bf16 (default) or fp8"),
           add_parsed(app, "--kv-dtype", shape.kv_dtype, parse_kv_dtype, "NAME",
                      "fp8 under 16-bit queries, or auto (as --dtype)"),
           add_parsed(app, "--mask", shape.mask, parse_mask, "NAME",
                      "full (default), causal or window"),
           add_parsed(app, "--rope", shape.rope, parse_rope, "NAME",
                      "none (default), neox or interleaved"),
           app.add_flag("--softcap", shape.softcap, "Cap the scores with tanh"),
           app.add_flag("--alibi", shape.alibi, "Add ALiBi biases"),
           app.add_flag("--sinks", shape.sinks, "Give each head a sink logit"),
           add_parsed(app, "--variant", shape.variant, Variant::from_json, "JSON",
                      "A variant, as a manifest holds it"),
       }) {
    option->group("Shape");
  }
}

CLI::Option* add_values(CLI::App& app, std::vector<reference::GivenValue>& values) {
  return add_list(app, "--value", values, parse_value,
                  "For a variant's parameter: a number, an array in JSON, or LOW..HIGH (random)")
      ->type_name("NAME=VALUE")
      ->delimiter('\0');
}

CLI::Option* add_target(CLI::App& app, KernelOptions& kernel) {
  return app.add_option("--target", kernel.target, "From `kiln doctor` (the GPU's, else cpu)");
}

void add_forced_kernels(CLI::App& app, KernelOptions& kernel) {
  app.add_option("--prefill", kernel.prefill, "Force hopper, tile, warp or cpu");
  app.add_option("--decode", kernel.decode, "Force tile, block, warp or cpu; if dense, also none");
}

}  // namespace kiln::cli
