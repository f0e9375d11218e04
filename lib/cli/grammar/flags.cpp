#include "lib/cli/grammar/flags.h"

namespace kiln::cli {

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
           add_parsed(app, "--kv-dtype", shape.kv_dtype, parse_dtype, "NAME",
                      "fp8, under 16-bit queries (as --dtype)"),
           add_parsed(app, "--mask", shape.mask, parse_mask, "NAME",
                      "full (default), causal or window"),
           add_parsed(app, "--rope", shape.rope, parse_rope, "NAME",
                      "none (default), neox or interleaved"),
           app.add_flag("--softcap", shape.softcap, "Cap the scores with tanh"),
           app.add_flag("--alibi", shape.alibi, "Add ALiBi biases"),
           app.add_flag("--sinks", shape.sinks, "Give each head a sink logit"),
       }) {
    option->group("Shape");
  }
}

CLI::Option* add_target(CLI::App& app, KernelOptions& kernel) {
  return app.add_option("--target", kernel.target, "From `kiln doctor` (the GPU's, else cpu)");
}

void add_forced_kernels(CLI::App& app, KernelOptions& kernel) {
  app.add_option("--prefill", kernel.prefill, "Force hopper, tile, warp or cpu");
  app.add_option("--decode", kernel.decode, "Force tile, block, warp or cpu, if paged");
}

}  // namespace kiln::cli
