// Tile policy of the matrix-unit kernel.
#include <algorithm>
#include <bit>

#include "kernels/tile/tiling.h"
#include "lib/select/config.h"

namespace kiln {

KernelSpec tile_kernel(const Request& request) {
  const Problem& problem = request.problem;
  const TargetInfo& target = request.target;
  KernelSpec spec = attention(request, "tile", "kernels/tile/attention.h", "TileAttention");
  const bool decode = request.phase == Phase::decode;
  const int kv_bytes = int(size_of(problem.kv_dtype));

  // A warp holds the sums of at most 16 rows by 256 columns.
  constexpr int warps = 4;
  const int column_warps = int(std::bit_ceil(unsigned(ceil_div(problem.v_head_dim, 256))));
  const int row_warps =
      std::min(warps / column_warps, decode ? ceil_div(group_rows(problem, 64), 16) : warps);
  const int key_warps = warps / column_warps / row_warps;
  // Twice the rows halve the reads of shared memory, which bound a prefill. They leave no registers
  // for more than a plain score, or for both a block table and a window.
  const int widest = std::max(problem.head_dim, problem.v_head_dim);
  const bool plain = kv_bytes == 2 && !problem.shape.softcap && !problem.shape.alibi &&
                     !(problem.paged() && problem.shape.mask == Mask::window);
  const bool tall =
      target.tall_tiles && target.shared_memory > 80 << 10 && !decode && plain && widest <= 128;
  spec.rows = (tall ? 32 : 16) * row_warps;
  // Long steps spread a warp's fixed latencies over more bytes. 32 keys is a lookup a lane.
  spec.keys = decode || problem.v_head_dim > 128 ? 32 * key_warps : 64;
  // The most that leave registers to spare.
  if (tall) spec.keys = widest <= 64 ? 96 : 48;

  int stages = 2;
  const auto bytes = [&] {
    return device::tile::shared_bytes(spec.rows, spec.keys, stages, key_warps, problem.head_dim,
                                      problem.v_head_dim, kv_bytes);
  };
  while (bytes() > target.shared_memory && spec.keys > 16 * key_warps) spec.keys /= 2;
  while (bytes() > target.shared_memory && stages > 1) --stages;

  spec.threads = warps * target.lanes;
  spec.shared_bytes = bytes();
  spec.blocks_per_processor = resident_blocks(spec, target, 2);
  spec.aligned = true;
  add_work(spec, name(request.phase));
  spec.set("keys", spec.keys);
  spec.set("stages", stages);
  spec.set("row_warps", row_warps);
  spec.set("key_warps", key_warps);
  spec.set("column_warps", column_warps);
  return spec;
}

}  // namespace kiln
