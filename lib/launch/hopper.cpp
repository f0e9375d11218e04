#include "lib/launch/hopper.h"

#include <bit>

#include "lib/targets/cuda/context.h"

namespace kiln {
namespace {

namespace hopper = device::hopper;
using cuda::TensorMapAxis;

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

}  // namespace

HopperLaunch prepare_hopper(const Problem& problem, const KernelSpec& spec, const device::Params& p,
                            Context& context, Stream stream) {
  auto* cuda = dynamic_cast<cuda::CudaContext*>(&context);
  if (cuda == nullptr)
    reject("the hopper kernel runs only in the contexts of Kiln's own sm_90 target");

  // Up to the 16 rows of a warp.
  const int pack = std::min(std::countr_zero(unsigned(p.group)), 4);
  const int tokens = spec.rows >> pack;
  // The last tile of each sequence may be partial.
  const std::int64_t row_tiles =
      problem.dense() ? std::int64_t{p.batch} * device::ceil_div(p.q_tokens, tokens)
                      : std::min<std::int64_t>(p.q_tokens / tokens + p.batch, p.q_tokens);
  const std::int64_t tiles = row_tiles * (p.q_heads >> pack);
  if (tiles > INT32_MAX)
    refuse("q", "makes {} tiles, over the limit of {}; split the batch", tiles, INT32_MAX);

  HopperLaunch launch{{p, {}, {}, {}, pack, cuda->tile_counter(stream)},
                      std::min<std::int64_t>(tiles, context.processors())};
  const int bytes = int(size_of(problem.dtype));
  const std::uint64_t sequences = problem.dense() ? p.batch : 1;
  const MappedTensor q{p.q,
                       bytes,
                       std::uint64_t(problem.head_dim),
                       std::uint64_t(p.q_heads),
                       std::uint64_t(p.q_tokens),
                       sequences};
  cuda->encode(launch.arguments.q_map, p.q.data, bytes, by_slabs(q, tokens, 1 << pack));

  const auto map_keys = [&](hopper::TensorMap& map, const device::View& view, int dim) {
    const MappedTensor t{
        view,
        bytes,
        std::uint64_t(dim),
        std::uint64_t(p.kv_heads),
        std::uint64_t(problem.paged() && !problem.whole_sequences() ? problem.page_size
                                                                    : p.kv_tokens),
        problem.paged() ? p.pages : sequences};
    if (hopper::copies_whole_rows(problem.page_size, spec.page_rows, dim, bytes)) {
      cuda->encode(map, view.data, bytes, by_whole_rows(t, spec.page_rows));
    } else {
      cuda->encode(map, view.data, bytes,
                   by_slabs(t, problem.paged() ? spec.page_rows : spec.keys));
    }
  };
  const bool bulk = problem.paged() ? spec.page_rows != 0 : problem.kv_dtype == problem.dtype;
  if (bulk && p.kv_tokens > 0) {
    map_keys(launch.arguments.k_map, p.k, problem.head_dim);
    map_keys(launch.arguments.v_map, p.v, problem.v_head_dim);
  }
  return launch;
}

}  // namespace kiln
