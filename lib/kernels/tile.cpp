// The kernel on warp-wide matrix units: templates/kernels/tile.
#include <algorithm>
#include <bit>

#include "kernels/tile/tiling.h"
#include "lib/kernels/config.h"
#include "lib/kernels/lists.h"
#include "lib/kernels/work.h"

namespace kiln {
namespace {

using device::tile::Footprint;

constexpr int warps = 4;

struct TileShape : Footprint {
  int row_warps = 1, column_warps = 1;
};

std::string_view tile_objection(const Request& request) {
  const Problem& problem = request.problem;
  const MatrixUnit unit = request.target.matrix_unit;
  const bool lacks_bf16 = problem.kv_dtype == DType::bf16 && unit == MatrixUnit::fp16;
  const std::string_view why =
      unless_matrix_unit_serves(request, unit == MatrixUnit::none ? "the target has no matrix unit"
                                         : lacks_bf16 ? "the target's matrix unit has no bf16"
                                                      : "");
  if (!why.empty()) return why;
  if (request.phase == Phase::decode && request.choice.kernel().empty() &&
      !dims_divide(problem, 4 / int(size_of(problem.kv_dtype)))) {
    return "it would wait for each row that is not whole words";
  }
  return {};
}

/// By default enough for one query a sequence. A taller tile reads the keys once for a few drafts
/// too, and costs nothing while memory is the limit. With `codes`, instructions are; and drafts
/// share no list.
int decode_rows(const Request& request, KernelSpec& spec, int most, bool codes) {
  const int usual =
      std::max(group_rows(request.problem, most),
               (codes || request.problem.listed()) && request.target.short_tiles ? 8 : 16);
  if (most < 64) return usual;
  return request.target.short_tiles ? request.choice.knob(spec, "rows", usual, {8, 16, 32, 64})
                                    : request.choice.knob(spec, "rows", usual, {16, 32, 64});
}

/// Whether the matrix unit can take a cache with scales as it is stored. With few rows that beats
/// dequantising it into shared memory, since the copies then run ahead.
bool can_keep_codes(const Request& request) {
  const Problem& problem = request.problem;
  const Shape& shape = problem.shape;
  if (!request.target.loads_codes || shape.kv_tail > 0) return false;
  if (std::max(problem.head_dim, problem.v_head_dim) > 256) return false;
  if (problem.kv_dtype != DType::fp4)
    return shape.scale_dtype == DType::fp32 && shape.scale_group == 0;
  return shape.scale_dtype == DType::fp8 && shape.scale_group == 16 && dims_divide(problem, 64);
}

/// The fastest tiling, given any amount of shared memory.
TileShape ideal_tiles(const Request& request, KernelSpec& spec) {
  const auto& [problem, target, phase, choice, chosen] = request;
  const bool decode = phase == Phase::decode || problem.lists_each_query();
  const bool latent = device::may_be_latent(problem.head_dim, problem.v_head_dim);
  const bool codes = decode && can_keep_codes(request), relays = problem.scaled() && !codes;
  const int bits = 8 * int(size_of(problem.kv_dtype)) / values_per_element(problem.kv_dtype);
  TileShape tiles{{.stages = 2,
                   .head_dim = problem.head_dim,
                   .v_head_dim = problem.v_head_dim,
                   .kv_bits = relays ? 16 : bits,
                   .scaled = codes,
                   .streams = phase == Phase::decode && !latent}};
  // A warp holds the sums of at most 16 rows by 256 columns.
  tiles.column_warps = int(std::bit_ceil(unsigned(ceil_div(problem.v_head_dim, 256))));
  tiles.row_warps = warps / tiles.column_warps;
  tiles.rows = 16 * tiles.row_warps;
  if (decode) tiles.rows = decode_rows(request, spec, tiles.rows, codes);
  tiles.row_warps = ceil_div(tiles.rows, 16);
  tiles.key_warps = warps / tiles.column_warps / tiles.row_warps;
  // Long steps spread a warp's fixed latencies over more bytes. 32 keys is a lookup a lane.
  tiles.keys = decode || problem.v_head_dim > 128 ? 32 * tiles.key_warps : 64;
  // Rows that are widened have landed when the next are asked for.
  if (relays) tiles.stages = 1;
  if (decode) return tiles;

  // Twice the rows halve the reads of shared memory, which bound a prefill. They leave no registers
  // for more than a plain score, or for both a block table and a window.
  const Shape& shape = problem.shape;
  const int widest = std::max(problem.head_dim, problem.v_head_dim);
  const bool window = shape.mask == Mask::window;
  const bool plain = target.tall_tiles && tiles.kv_bits == 16 && !shape.softcap && !shape.alibi &&
                     !shape.variant && !(problem.paged() && window) && !problem.scaled() &&
                     !problem.listed() && dims_divide(problem, 8);
  if (plain && widest <= 128 && target.shared_memory > 80 << 10) {
    tiles.rows *= 2;
    // The most that leave registers to spare, on Ampere too.
    if (widest <= 64) {
      tiles.keys = window ? 64 : 96;
    } else {
      tiles.keys = window || problem.paged() ? 32 : 48;
    }
  } else if (plain && widest <= 256 && target.shared_memory > 200 << 10) {
    // Two blocks hide each other's loads, so a second stage is better spent on more keys.
    tiles.keys = 64;
    tiles.stages = 1;
  }
  return tiles;
}

/// Gives up what costs least, until the tiles fit or nothing is left to give.
void fit_tiles(TileShape& tiles, int room) {
  const auto fits = [&] { return tiles.bytes() <= room; };
  while (!fits() && tiles.keys > 16 * tiles.key_warps) tiles.keys /= 2;
  if (!fits()) tiles.streams = false;
  if (!fits()) tiles.stages = 1;
  while (!fits() && tiles.key_warps > 1) {
    tiles.key_warps /= 2;
    tiles.keys /= 2;
    tiles.column_warps *= 2;
  }
  while (!fits() && tiles.row_warps > 1) {
    tiles.row_warps /= 2;
    tiles.rows /= 2;
    tiles.column_warps *= 2;
  }
}

KernelSpec tile_kernel(const Request& request) {
  const auto& [problem, target, phase, choice, chosen] = request;
  KernelSpec spec = attention(request, "tile", "kernels/tile/attention.h", "TileAttention");
  TileShape tiles = ideal_tiles(request, spec);
  fit_tiles(tiles, target.shared_memory);
  const int unit = 16 * tiles.key_warps;
  tiles.keys = keys_within_entry(problem, tiles.keys, unit);
  tiles.keys = tiles.key_warps > 1 ? choice.knob(spec, "keys", tiles.keys, {unit, 2 * unit})
                                   : choice.knob(spec, "keys", tiles.keys, {32, 48, 64, 96, 128});
  tiles.stages = choice.knob(spec, "stages", tiles.stages, {1, 2, 3});
  tiles.streams &= tiles.stages > 1;

  spec.rows = tiles.rows;
  spec.keys = tiles.keys;
  spec.row_step = tiles.rows / 2;  // Fewer warps at work leave the others to wait longer.
  spec.threads = warps * target.lanes;
  spec.shared_bytes = tiles.bytes();
  // FP4 is bound by instructions, and a third block hides more of their latency.
  spec.blocks_per_processor = resident_blocks(
      spec, target, tiles.kv_bits == 4 && tiles.rows == 8 && tiles.head_dim <= 128 ? 3 : 2);
  spec.aligned = dims_divide(problem, 8);
  add_work(spec, name(phase));
  spec.set("keys", tiles.keys);
  spec.set("stages", tiles.stages);
  spec.set("keeps_codes", tiles.scaled);
  spec.set("streams", tiles.streams);
  spec.set("row_warps", tiles.row_warps);
  spec.set("key_warps", tiles.key_warps);
  spec.set("column_warps", tiles.column_warps);
  return spec;
}

}  // namespace

extern const KernelHost tile_host{.name = "tile",
                                  .objection = tile_objection,
                                  .configure = tile_kernel,
                                  .plan = plan_lists,
                                  .bind = bind_work_queue};

}  // namespace kiln
