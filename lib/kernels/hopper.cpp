// Attention on TMA and wgmma: templates/kernels/hopper.
#include <algorithm>
#include <numeric>

#include "kernels/hopper/arguments.h"
#include "lib/kernels/config.h"
#include "lib/kernels/lists.h"
#include "lib/kernels/schedule.h"
#include "lib/kernels/work.h"
#include "lib/targets/cuda/context.h"

namespace kiln {
namespace {

namespace hopper = device::hopper;
using cuda::TensorMapAxis;

// ---- What it takes

bool is_wide(const Problem& problem) {
  return std::max(problem.head_dim, problem.v_head_dim) > 256;
}

std::string_view hopper_objection(const Request& request) {
  const Problem& problem = request.problem;
  const bool able = request.target.matrix_unit == MatrixUnit::warpgroup;
  const std::string_view why =
      unless_matrix_unit_serves(request, able ? "" : "the target has no wgmma or TMA");
  if (!why.empty()) return why;
  if (!dims_divide(problem, 8)) {
    return "it copies 8 values at a time, and a head dim is not a multiple of 8";
  }
  if (is_fp8(problem.kv_dtype) && !dims_divide(problem, 16)) {
    return "it copies 16 bytes at a time, and an FP8 head dim is not a multiple of 16";
  }
  if (is_wide(problem) && problem.dtype == DType::fp8)
    return "it takes FP8 queries only up to head dim 256";
  if (problem.lists_each_query() && !is_wide(problem) && request.choice.kernel().empty()) {
    return "a list for each query would leave most of its rows idle";
  }
  return {};
}

// ---- Its tiles

/// Whether TMA brings K and V in blocks of so many keys, and not the loading warps' own copies.
bool uses_tma(const Problem& problem, int keys) {
  return problem.kv_dtype == problem.dtype && problem.shape.sparse != Sparse::slots &&
         problem.shape.index_block % keys == 0 &&
         (problem.page_size % 8 == 0 || problem.whole_sequences());
}

/// The keys that one TMA copy takes from a page. 0 if there are no such copies.
int page_rows(const Problem& problem, int keys) {
  if (!problem.paged() || !uses_tma(problem, keys)) return 0;
  return problem.whole_sequences() ? keys : std::gcd(problem.page_size, keys);
}

/// What a variant keeps in registers beside the scores: its query, and the loads in flight.
int variant_registers(Variant variant) {
  const VariantSource& source = variant.source();
  if (source.score.empty() && source.mask.empty()) return 0;
  const auto is_tensor = [](const VariantParameter& p) { return !p.axes.empty(); };
  return std::ranges::any_of(source.parameters, is_tensor) ? 16 : 4;
}

/// The most keys whose scores and weights fit a thread's registers, beside its sums.
int most_keys(const Problem& problem, int rows) {
  const Shape& shape = problem.shape;
  const bool window = shape.mask == Mask::window, fp8 = problem.dtype == DType::fp8;
  // As `HopperAttention::loader_registers` has it.
  const bool light_loader = !problem.listed() && uses_tma(problem, 1) && !problem.bounded();
  // What the rest of the loop leaves, as found by compiling: past it, ptxas spills.
  int registers = fp8 ? 188 : 176;
  if (rows == 192)
    registers = 128 - (light_loader ? 0 : 8) - (fp8 || window || shape.alibi ? 4 : 0);
  registers -= variant_registers(shape.variant);

  const int sums = device::round_up(problem.v_head_dim, 16) / 2;
  const int keys = (registers - sums) * 8 / (4 + int(size_of(problem.dtype)));
  // A window's blocks hang over at both ends, so shorter ones waste less.
  return std::min(keys, rows == 192 && window ? 80 : 128);
}

hopper::Footprint wide_tiles(const Request& request, KernelSpec& spec, hopper::Footprint tiles) {
  tiles.rows = hopper::wide_rows;
  tiles.keys = 64;
  tiles.q_stages = 1;
  while (tiles.stages > 2 && tiles.bytes() > request.target.shared_memory) --tiles.stages;
  tiles.stages = request.choice.knob(spec, "stages", tiles.stages, {2, 3, 4});
  return tiles;
}

hopper::Footprint tall_tiles(const Request& request, KernelSpec& spec, hopper::Footprint tiles) {
  const auto& [problem, target, phase, choice, chosen] = request;
  const bool widens = problem.kv_dtype != problem.dtype;
  const auto fits = [&, room = target.shared_memory] { return tiles.bytes() <= room; };

  // With two computing warpgroups, the tensor cores wait for softmax. A third fills the gaps, which
  // is worth far more than the registers that it takes from each. But blocks of queries that share
  // a list come in powers of two. And where wider queries leave it two stages, it pays only if a
  // group's heads share the keys.
  const bool third = problem.v_head_dim <= 128 && !widens && !problem.listed();
  const bool starves = problem.head_dim * tiles.operand_bytes > 256 && problem.group == 1;
  tiles.rows = third ? choice.knob(spec, "rows", starves ? 128 : 192, {128, 192}) : 128;
  const int unit = widens ? 64 : 32 / tiles.operand_bytes;
  tiles.keys = std::max(most_keys(problem, tiles.rows) / unit, 1) * unit;
  if (!fits()) tiles.stages = 2;
  if (!fits()) tiles.q_stages = 1;
  while (!fits() && tiles.keys > unit) tiles.keys -= unit;
  tiles.keys = keys_within_entry(problem, tiles.keys, unit);
  tiles.keys = unit == 16   ? choice.knob(spec, "keys", tiles.keys, {48, 64, 80, 96, 112, 128})
               : unit == 32 ? choice.knob(spec, "keys", tiles.keys, {64, 96, 128})
                            : choice.knob(spec, "keys", tiles.keys, {64, 128});
  tiles.stages = choice.knob(spec, "stages", tiles.stages, {2, 3, 4});
  tiles.q_stages = choice.knob(spec, "q_stages", tiles.q_stages, {1, 2});
  return tiles;
}

KernelSpec hopper_kernel(const Request& request) {
  const Problem& problem = request.problem;
  KernelSpec spec = attention(request, "hopper", "kernels/hopper/attention.h", "HopperAttention");
  const bool wide = is_wide(problem), widens = problem.kv_dtype != problem.dtype;
  const hopper::Footprint ample{.q_stages = 2,
                                .stages = wide ? 4 : 3,
                                .head_dim = problem.head_dim,
                                .v_head_dim = problem.v_head_dim,
                                .operand_bytes = int(size_of(problem.dtype))};
  const hopper::Footprint tiles =
      wide ? wide_tiles(request, spec, ample) : tall_tiles(request, spec, ample);
  const bool tma = uses_tma(problem, tiles.keys);

  spec.rows = tiles.rows;
  spec.keys = tiles.keys;
  spec.threads = 128 + 2 * std::max(tiles.rows, 128);
  spec.shared_bytes = tiles.bytes();
  spec.aligned = true;
  spec.forward_strides = true;
  spec.row_step = 64;
  spec.short_rows = spec.rows - 64;
  spec.pack = std::gcd(problem.group, 16);  // Up to the rows of a warp.
  spec.lowers = spec.persistent = spec.beside_decode = true;
  // Loading warps that widen a quantised cache are bound by their instructions.
  spec.slowdown = tma ? 1 : widens ? 2.5F : spec.slowdown;
  spec.takes_decodes = wide;
  spec.set("rows", tiles.rows);
  spec.set("keys", tiles.keys);
  spec.set("q_stages", tiles.q_stages);
  spec.set("stages", tiles.stages);
  spec.set("page_rows", page_rows(problem, tiles.keys));
  return spec;
}

// ---- Its launch

struct MappedTensor {
  const device::View& view;
  int element_bytes;
  std::uint64_t dim, heads, rows, outer;

  std::uint32_t slab_columns() const { return hopper::slab_bytes / element_bytes; }
};

/// A box is one slab of `box_rows` rows of `box_heads` heads.
std::array<TensorMapAxis, 4> by_slabs(const MappedTensor& t, std::uint32_t box_rows,
                                      std::uint32_t box_heads = 1) {
  return {{{t.dim, 1, t.slab_columns()},
           {t.heads, t.view.head, box_heads},
           {t.rows, t.view.row, box_rows},
           {t.outer, t.view.outer, 1}}};
}

/// The same, for sequences that lie end to end. The last axis has the row at which a sequence ends,
/// and the one before it counts up to that. So, as in a dense tensor, the rows past a sequence's
/// end arrive as zeros. The map starts `t.rows` rows before the tensor.
std::array<TensorMapAxis, 4> by_ragged_slabs(const MappedTensor& t, std::uint32_t box_rows) {
  auto axes = by_slabs(t, box_rows);
  axes[3] = {t.rows + 1, t.view.row, 1};
  return axes;
}

/// A box is all the slabs of `box_rows` rows, and lands 8 rows at a time. A head is reached through
/// the first and third axes, which is why they are longer than a head.
std::array<TensorMapAxis, 5> by_whole_rows(const MappedTensor& t, std::uint32_t box_rows) {
  const std::uint32_t slab = t.slab_columns();
  return {{{std::uint64_t{2} * slab, 1, slab},
           {8, t.view.row, 8},
           {((t.heads - 1) * t.view.head + t.dim) / slab, slab, std::uint32_t(t.dim / slab)},
           {t.rows / 8, 8 * t.view.row, box_rows / 8},
           {t.outer, t.view.outer, 1}}};
}

void bind_hopper(const KernelSpec& spec, const Launch& launch, Command& command) {
  if (!launch.prefills) return;
  const Problem problem = launch.problem.attended();
  const device::Params& p = launch.params;
  auto* cuda = dynamic_cast<cuda::CudaContext*>(launch.site.context.get());
  if (cuda == nullptr) {
    reject("the hopper kernel runs only in the contexts of Kiln's own sm_90 target");
  }

  const int tokens = (spec.rows - p.queue.lowered) / spec.pack;
  // The last tile of each sequence may be partial.
  const std::int64_t row_tiles =
      problem.dense() ? std::int64_t{p.batch} * device::ceil_div(p.q_tokens, tokens)
                      : std::min<std::int64_t>(p.q_tokens / tokens + p.batch, p.q_tokens);
  const std::int64_t tiles =
      problem.listed() ? p.lists.pieces : row_tiles * (p.q_heads / spec.pack);
  if (tiles > INT32_MAX) {
    refuse("q", "makes {} tiles, over the limit of {}; split the batch", tiles, INT32_MAX);
  }

  const std::int64_t blocks =
      std::min<std::int64_t>(p.queue.count > 0 ? INT32_MAX : tiles, cuda->processors());
  auto& arguments = command.set<hopper::Arguments>(blocks, 1, p);
  arguments.packing = packing_of(spec, problem);
  arguments.by_pack = device::Divisor(spec.pack);
  const std::int64_t fewest =
      std::max<std::int64_t>(row_tiles - p.batch, p.batch) * (p.q_heads / spec.pack);
  arguments.pairs_end = std::uint32_t(std::clamp<std::int64_t>(fewest - 6 * blocks, 0, tiles));
  if (!problem.dense() && p.queue.count == 0) arguments.settled = false;  // It reads the lengths.
  arguments.runs_beside = launch.decodes();
  arguments.counter = cuda->tile_counter(launch.stream);
  if (!launch.decodes()) share_padding(arguments, command);

  const int bytes = int(size_of(problem.dtype));
  const std::uint64_t sequences = problem.dense() ? p.batch : 1;
  const MappedTensor q{p.q,
                       bytes,
                       std::uint64_t(problem.head_dim),
                       std::uint64_t(p.q_heads),
                       std::uint64_t(p.q_tokens),
                       sequences};
  if (!problem.listed() && !launch.arguments.q_tail)
    cuda->encode(arguments.q_map, p.q.data, bytes, by_slabs(q, spec.rows / spec.pack, spec.pack));

  const int rows_of_page = page_rows(problem, spec.keys);
  const auto map_keys = [&](hopper::TensorMap& map, const device::View& view, int dim) {
    const MappedTensor t{
        view,
        bytes,
        std::uint64_t(dim),
        std::uint64_t(p.kv_heads),
        std::uint64_t(problem.paged() && !problem.whole_sequences() ? problem.page_size
                                                                    : p.kv_tokens),
        problem.paged() ? p.pages : sequences};
    if (hopper::copies_whole_rows(problem.page_size, rows_of_page, dim, bytes)) {
      cuda->encode(map, view.data, bytes, by_whole_rows(t, rows_of_page));
    } else if (problem.shape.topology == Topology::varlen) {
      const auto start = std::bit_cast<std::uintptr_t>(view.data) - t.rows * view.row * bytes;
      cuda->encode(map, std::bit_cast<const void*>(start), bytes, by_ragged_slabs(t, spec.keys));
    } else {
      cuda->encode(map, view.data, bytes, by_slabs(t, problem.paged() ? rows_of_page : spec.keys));
    }
  };
  if (uses_tma(problem, spec.keys) && p.kv_tokens > 0) {
    map_keys(arguments.k_map, p.k, problem.head_dim);
    map_keys(arguments.v_map, p.v, problem.v_head_dim);
  }
}

}  // namespace

extern const KernelHost hopper_host{.name = "hopper",
                                    .objection = hopper_objection,
                                    .configure = hopper_kernel,
                                    .plan = plan_lists,
                                    .bind = bind_hopper};

}  // namespace kiln
