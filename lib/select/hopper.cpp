// Tile policy of the Hopper kernel.
#include <algorithm>
#include <numeric>

#include "kernels/hopper/arguments.h"
#include "lib/select/config.h"

namespace kiln {

KernelSpec hopper_kernel(const Request& request) {
  const Problem& problem = request.problem;
  KernelSpec spec = attention(request, "hopper", "kernels/hopper/attention.h", "HopperAttention");
  const int operand_bytes = int(size_of(problem.dtype));
  const int widest = std::max(problem.head_dim, problem.v_head_dim);
  const bool bulk = problem.kv_dtype == problem.dtype && problem.page_size % 8 == 0;
  const bool plain = bulk && operand_bytes == 2 && !problem.shape.softcap && !problem.shape.alibi &&
                     problem.shape.mask != Mask::window;

  // Small heads are bound by softmax, which a third warpgroup hides. Wide values leave registers
  // for only half as many scores.
  device::hopper::Footprint tiles{.rows = widest <= 64 && plain ? 192 : 128,
                                  .keys = problem.v_head_dim <= 128 ? 128 : 64,
                                  .q_stages = 2,
                                  .stages = 3,
                                  .head_dim = problem.head_dim,
                                  .v_head_dim = problem.v_head_dim,
                                  .operand_bytes = operand_bytes};
  const auto fits = [&] { return tiles.bytes() <= request.target.shared_memory; };
  if (!fits()) tiles.stages = 2;
  if (!fits()) tiles.q_stages = 1;
  if (!fits()) tiles.keys = 64;

  spec.rows = tiles.rows;
  spec.keys = tiles.keys;
  spec.page_rows = problem.paged() && bulk ? std::gcd(problem.page_size, tiles.keys) : 0;
  spec.threads = 128 + 2 * tiles.rows;
  spec.shared_bytes = tiles.bytes();
  spec.aligned = true;
  spec.hopper = true;
  spec.set("rows", tiles.rows);
  spec.set("keys", tiles.keys);
  spec.set("q_stages", tiles.q_stages);
  spec.set("stages", tiles.stages);
  spec.set("page_rows", spec.page_rows);
  return spec;
}

}  // namespace kiln
