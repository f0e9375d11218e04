#include "lib/kernels/lists.h"

#include "lib/kernels/config.h"
#include "lib/kernels/params.h"
#include "lib/variant/pitfalls.h"

namespace kiln {
namespace {

/// Lists are cut only while their pieces make so many waves.
constexpr std::int64_t cut_waves = 4;

/// A list's tensor, or that of its lengths, as [sequence, row, head].
device::View list_view(const Problem& problem, const Arguments& a, const Tensor& tensor) {
  const int axes = a.key_indices.rank - 1;
  const device::View view = view_of(tensor, axes);
  if (problem.shape.sparse == Sparse::blocks) return {view.data, view.outer, view.head, view.row};
  const bool by_head = axes == a.q.rank - 1;
  return by_head ? view : device::View{view.data, view.row, view.head, 0};
}

std::int64_t list_heads(const Problem& problem, const Arguments& a) {
  if (problem.shape.sparse == Sparse::blocks) return a.key_indices.shape[1];
  return a.key_indices.rank == a.q.rank ? a.key_indices.shape[a.q.rank - 2] : 1;
}

/// The count that ends soonest, in the units of templates/schedule/cost.h.
int best_parts(const Launch& launch, const device::Lists& lists) {
  constexpr std::int64_t piece = 150, merge = 200;
  const KernelSpec& spec = launch.prefill();
  const std::int64_t blocks = launch.blocks_of(spec), granule = std::max(spec.keys, 64);
  const std::int64_t granules = ceil_div(
      (lists.first.width + lists.second.width) * launch.problem.shape.index_block, granule);
  const auto time = [&](std::int64_t parts) {
    return ceil_div(lists.pieces * parts, blocks) * (ceil_div(granules, parts) * granule + piece) +
           (parts > 1 ? merge : 0);
  };
  const std::int64_t most =
      std::min<std::int64_t>({launch.bounds.num_splits > 0 ? launch.bounds.num_splits : max_splits,
                              granules, cut_waves * blocks / lists.pieces});
  int best = 1;
  for (int parts = 2; parts <= most; ++parts) best = time(parts) < time(best) ? parts : best;
  return best;
}

KernelSpec block_map_kernel(const Request& request) {
  KernelSpec spec = from_template("block_map", "kernels/block_map.h", "BlockMap");
  add_topology(spec, request.problem);
  add_masks(spec, request.problem.shape);
  spec.threads = request.target.lanes;
  return spec;
}

}  // namespace

/// It has no part in a launch.
extern const KernelHost block_map_host{.name = "block_map",
                                       .configure = block_map_kernel,
                                       .bind = [](const KernelSpec&, const Launch&, Command&) {}};

void plan_lists(const KernelSpec& attention, Launch& launch) {
  const Problem& problem = launch.problem;
  if (!problem.listed() || !has_queries(launch.bounds)) return;
  const Arguments& a = launch.arguments;
  const auto list_of = [&](const Tensor& entries, const Tensor& lengths) {
    return device::KeyList{list_view(problem, a, entries), list_view(problem, a, lengths),
                           entries ? int(entries.shape[entries.rank - 1]) : 0};
  };
  const auto [batch, q_tokens, kv_tokens, splits, invariant] = launch.bounds;
  const std::int64_t queries = std::max<std::int64_t>(a.query_block, 1);
  const std::int64_t heads =
      std::min<std::int64_t>(problem.group, problem.q_heads / list_heads(problem, a));
  // As `Listeners::at` takes them.
  const std::int64_t places = problem.lists_each_query() ? q_tokens
                              : problem.dense()          ? batch * a.key_indices.shape[2]
                                                         : q_tokens / queries + batch;
  const auto row_tiles = ceil_div<std::int64_t>(queries * heads, attention.rows);
  const double pieces =
      double(places) * double(row_tiles) * (double(problem.q_heads) / double(heads));
  if (pieces > INT32_MAX) {
    refuse("q", "makes {:.0f} tiles, over the limit of {}; split the batch", pieces, INT32_MAX);
  }
  launch.params.lists = {
      .first = list_of(a.key_indices, a.index_lens),
      .second = list_of(a.extra_indices, a.extra_lens),
      .queries = int(queries),
      .height = problem.lists_each_query() ? INT32_MAX : int(a.key_indices.shape[2]),
      .heads = int(heads),
      .places = int(places),
      .parts = 1,
      .by_heads = device::Divisor(heads),
      .by_places = device::Divisor(places),
      .by_row_tiles = device::Divisor(row_tiles),
      .by_parts = {},
      .pieces = device::u32(pieces)};
}

SplitRoom cut_lists(Launch& launch, bool cuts) {
  if (!has_queries(launch.bounds)) return {};
  plan_lists(launch.prefill(), launch);
  device::Params& p = launch.params;
  const int parts = cuts && !launch.bounds.batch_invariant && !launch.arguments.max_logits
                        ? best_parts(launch, p.lists)
                        : 1;
  if (parts == 1) return {};
  p.lists.parts = p.decode.splits = p.decode.slots = parts;
  p.lists.by_parts = device::Divisor(parts);
  p.lists.pieces *= parts;
  p.decode.shares = p.lists.places;
  return {launch.bounds.q_tokens * parts, launch.bounds.q_tokens};
}

SplitRoom most_list_room(const Sizing& sizing) {
  const KernelSpec& spec = sizing.prefill();
  const int least_tiles = sizing.problem.kv_heads * ceil_div(sizing.problem.group, spec.rows);
  const std::int64_t partials = std::min(cut_waves * sizing.blocks_of(spec) / least_tiles,
                                         sizing.bounds.q_tokens * max_splits);
  return {partials, std::min(partials, sizing.bounds.q_tokens)};
}

void bind_block_map(const Launch& launch, bool compacts, Command& command) {
  const device::Lists& lists = launch.params.lists;
  const int heads = int(list_heads(launch.problem, launch.arguments));
  auto& map = command.set<device::BlockMapParams>(
      compacts ? 1 : lists.first.width, std::int64_t{lists.places} * heads, launch.params);
  map.compacts = compacts;
  map.list_heads = heads;
  if (has_token(launch.problem.shape.variant.source().mask, "h"))
    map.tried_heads = map.q_heads / heads;
}

}  // namespace kiln
