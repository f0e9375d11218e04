// Tile policy of the portable kernels.
#include "kernels/warp/tiling.h"
#include "lib/select/config.h"

namespace kiln {
namespace {

KernelSpec lane_kernel(const Request& request, std::string_view family, int warps) {
  const auto& [problem, target, phase, choice] = request;
  KernelSpec spec = attention(request, family, "kernels/warp/attention.h", "WarpAttention");
  const auto bytes = [&, lanes = target.lanes, d = problem.head_dim, dv = problem.v_head_dim] {
    return device::warp::shared_bytes(spec.rows, warps, lanes, d, dv);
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

}  // namespace

KernelSpec block_kernel(const Request& request) { return lane_kernel(request, "block", 4); }

KernelSpec warp_kernel(const Request& request) { return lane_kernel(request, "warp", 1); }

}  // namespace kiln
