// The portable kernel, with one warp to a block or with four: templates/kernels/warp.
#include "kernels/warp/tiling.h"
#include "lib/kernels/config.h"
#include "lib/kernels/lists.h"
#include "lib/kernels/work.h"

namespace kiln {
namespace {

KernelSpec lane_kernel(const Request& request, std::string_view family, int warps) {
  const auto& [problem, target, phase, choice, chosen] = request;
  KernelSpec spec = attention(request, family, "kernels/warp/attention.h", "WarpAttention");
  const auto bytes = [&, lanes = target.lanes, scaled = problem.scaled(), d = problem.head_dim,
                      dv = problem.v_head_dim] {
    return device::warp::shared_bytes(spec.rows, warps, lanes, d, dv, scaled);
  };
  // A lane holds rows * columns sums.
  const int columns = ceil_div(problem.v_head_dim, target.lanes);
  spec.rows = phase == Phase::prefill ? 4 : group_rows(problem, 16);
  while (spec.rows > 1 && (spec.rows * columns > 72 || bytes() > target.shared_memory)) {
    spec.rows /= 2;
  }
  spec.threads = warps * target.lanes;
  spec.shared_bytes = bytes();
  const int resident_warps = spec.rows * (columns + 8) > 64 ? 8 : 16;
  spec.blocks_per_processor = resident_blocks(spec, target, resident_warps / warps);
  add_work(spec, name(phase));
  return spec;
}

KernelSpec block_kernel(const Request& request) { return lane_kernel(request, "block", 4); }

KernelSpec warp_kernel(const Request& request) { return lane_kernel(request, "warp", 1); }

}  // namespace

extern const KernelHost block_host{.name = "block",
                                   .objection = unless_gpu,
                                   .configure = block_kernel,
                                   .plan = plan_lists,
                                   .bind = bind_work_queue};

extern const KernelHost warp_host{.name = "warp",
                                  .objection = unless_gpu,
                                  .configure = warp_kernel,
                                  .plan = plan_lists,
                                  .bind = bind_work_queue};

}  // namespace kiln
