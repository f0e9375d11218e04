// The CPU kernel: templates/kernels/cpu.
#include "kernels/cpu/tiling.h"
#include "lib/kernels/config.h"
#include "lib/kernels/lists.h"
#include "lib/kernels/work.h"

namespace kiln {

namespace {

std::string_view unless_cpu(const Request& request) {
  return request.target.lanes != 1 ? "the target is not a CPU" : "";
}

KernelSpec cpu_kernel(const Request& request) {
  const auto& [problem, target, phase, choice, chosen] = request;
  KernelSpec spec = attention(request, "cpu", "kernels/cpu/attention.h", "CpuAttention");
  spec.name = "cpu_attention";  // With the same knobs, one binary serves all but the append.
  // A tile and a block of keys stay within about 400 KiB of the L2 cache.
  const bool wide = problem.head_dim + problem.v_head_dim > 256;
  spec.rows = choice.knob(spec, "rows", wide || problem.listed() ? 128 : 256, {128, 256, 512});
  spec.keys = choice.knob(spec, "keys", wide ? 48 : 96, {48, 96, 192});
  spec.shared_bytes =
      device::cpu::scratch_bytes(spec.rows, spec.keys, problem.head_dim, problem.v_head_dim);
  spec.joint_heads = device::cpu::joint_heads;
  add_work(spec, problem.decodes() ? "either" : "prefill");
  spec.set("keys", spec.keys);
  spec.idle_cost = 0.05F;
  spec.merges = problem.decodes();
  return spec;
}

}  // namespace

extern const KernelHost cpu_host{.name = "cpu",
                                 .objection = unless_cpu,
                                 .configure = cpu_kernel,
                                 .plan = plan_lists,
                                 .bind = bind_work_queue};

}  // namespace kiln
