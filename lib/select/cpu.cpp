// Tile policy of the CPU kernel.
#include "kernels/cpu/tiling.h"
#include "lib/select/config.h"

namespace kiln {

KernelSpec cpu_kernel(const Request& request) {
  const auto& [problem, target, phase, choice] = request;
  KernelSpec spec = attention(request, "cpu", "kernels/cpu/attention.h", "CpuAttention");
  spec.name = "cpu_attention";  // With the same knobs, one binary serves all but the append.
  // A tile and a block of keys stay within about 400 KiB of the L2 cache.
  const bool wide = problem.head_dim + problem.v_head_dim > 256;
  spec.rows = choice.knob(spec, "rows", wide ? 128 : 256, {128, 256, 512});
  spec.keys = choice.knob(spec, "keys", wide ? 48 : 96, {48, 96, 192});
  spec.shared_bytes =
      device::cpu::scratch_bytes(spec.rows, spec.keys, problem.head_dim, problem.v_head_dim);
  // A decode joins this many blocks into one, and each thread should still have a share.
  spec.blocks_per_processor = device::cpu::joint_heads;
  add_work(spec, problem.decodes() ? "either" : "prefill");
  spec.set("keys", spec.keys);
  if (problem.decodes()) add_merge(spec, problem);
  return spec;
}

}  // namespace kiln
