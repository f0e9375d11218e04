#include "lib/kernels/split_kv.h"

#include <algorithm>
#include <cmath>

namespace kiln {
namespace {

// With batch invariance the cut may not depend on the chip or the batch.
constexpr int invariant_splits = 16, invariant_granule = 512;

/// Up to this capacity, a merge would cost more than a cut can save.
constexpr int longest_uncut = 2 * device::share_granule;

struct DecodeKernel {
  int rows;    ///< Of a tile.
  int blocks;  ///< That the device runs at once.
};

/// What a decode keeps in the workspace.
struct SplitRoom {
  std::int64_t partials = 0;  ///< Results, for each head.
  std::int64_t splits = 0;    ///< Of `device::Split`.
};

int row_tiles(const Problem& problem, const DecodeKernel& kernel, std::int64_t queries) {
  const auto tiles = ceil_div<std::int64_t>(queries * problem.group, kernel.rows);
  return int(std::min<std::int64_t>(tiles, 65536));
}

/// As many as fill the chip once.
int shares(const Problem& problem, const DecodeKernel& kernel, int row_tiles) {
  return std::max(kernel.blocks / problem.kv_heads / row_tiles, 1);
}

/// A few blocks fewer lose no bandwidth. If that makes the shares a multiple or a divisor of the
/// batch, then sequences of equal length are cut in the fewest places.
int aligned_with(std::int64_t batch, int shares) {
  for (int fewer = shares; fewer >= shares - shares / 8; --fewer) {
    if (fewer % batch == 0 || batch % fewer == 0) return fewer;
  }
  return shares;
}

std::int64_t decoded_queries(const LaunchBounds& bounds) {
  return std::min(bounds.q_tokens, bounds.batch * max_decode_queries);
}

SplitRoom stream_k_room(std::int64_t shares, const LaunchBounds& bounds) {
  return {std::min<std::int64_t>(bounds.q_tokens, max_decode_queries) * 2 * shares, shares};
}

/// A guess, which only speed depends on: that the batch holds prefills of some size, and its
/// decodes have a query each. A speculative batch has the same few queries in every sequence.
bool looks_mixed(const LaunchBounds& bounds) {
  constexpr int least_prefill = 256;
  return bounds.q_tokens - bounds.batch >= least_prefill &&
         (bounds.q_tokens > decoded_queries(bounds) || bounds.q_tokens % bounds.batch != 0);
}

/// How many processors the decodes of such a batch should take, if its prefills can use the rest.
int decode_processors(const Problem& problem, const LaunchBounds& bounds, int processors) {
  if (problem.kv_dtype == DType::fp8) return processors;  // Widening keeps all of them busy.
  // Reading a sequence's keys takes as long as multiplying them by this many rows; and it takes
  // this share of the processors to keep memory busy.
  constexpr double rows_per_read = 160, least_share = 0.6;
  const double reads = double(bounds.batch);
  const double products = double(bounds.q_tokens - bounds.batch) * problem.group / rows_per_read;
  return int(std::ceil(processors * std::max(reads / (reads + products), least_share)));
}

/// Fills in all but the pointers.
device::Decode plan_decode(const Problem& problem, const DecodeKernel& kernel,
                           const LaunchBounds& bounds, int capacity) {
  device::Decode plan{};
  plan.max_queries = problem.dense() ? int(bounds.q_tokens / bounds.batch) : max_decode_queries;
  // Beside prefills, slots for every token would take more room. Dense tokens have no one index.
  const bool has_prefills = bounds.q_tokens > decoded_queries(bounds);
  plan.by_sequence = has_prefills || problem.dense();
  // A block loops over the row tiles that get none of their own, so a guess will do.
  const std::int64_t queries =
      has_prefills || looks_mixed(bounds) ? 1 : ceil_div(bounds.q_tokens, bounds.batch);
  plan.row_tiles = row_tiles(problem, kernel, queries);
  plan.shares = int(bounds.batch);
  plan.splits = plan.granule = 1;

  if (bounds.num_splits > 0) {
    plan.splits = bounds.num_splits;
  } else if (bounds.batch_invariant) {
    plan.splits = std::clamp(ceil_div(capacity, invariant_granule), 1, invariant_splits);
    plan.granule = invariant_granule;
  } else if (capacity > longest_uncut &&
             bounds.batch * (capacity / device::share_granule + 2) <= INT32_MAX) {
    plan.stream_k = true;
    plan.shares = aligned_with(bounds.batch, shares(problem, kernel, plan.row_tiles));
  }
  plan.slots = plan.stream_k ? 2 * plan.shares : plan.splits;
  plan.by_row_tiles = device::Divisor(plan.row_tiles);
  plan.by_shares = device::Divisor(plan.shares);
  return plan;
}

SplitRoom room_for(const device::Decode& plan, const LaunchBounds& bounds) {
  if (plan.stream_k) return plan.shares > 1 ? stream_k_room(plan.shares, bounds) : SplitRoom{};
  return plan.splits > 1 ? SplitRoom{decoded_queries(bounds) * plan.splits, plan.shares}
                         : SplitRoom{};
}

/// The most that any plan within the bounds needs.
SplitRoom most_room(const Problem& problem, const DecodeKernel& kernel,
                    const LaunchBounds& bounds) {
  const SplitRoom stream_k =
      stream_k_room(shares(problem, kernel, row_tiles(problem, kernel, 1)), bounds);
  const int splits = std::max(bounds.num_splits, bounds.batch_invariant ? invariant_splits : 0);
  return {std::max(stream_k.partials, decoded_queries(bounds) * splits),
          std::max(stream_k.splits, bounds.batch)};
}

void take_room(Sizing& sizing, SplitRoom room, device::Decode& plan) {
  const std::size_t each = sizeof(float) * sizing.problem.q_heads;
  plan.partial_out = sizing.workspace.take<float>(room.partials, each * sizing.problem.v_head_dim);
  plan.partial_lse = sizing.workspace.take<float>(room.partials, each);
  plan.to_merge = sizing.workspace.take<device::Split>(room.splits, sizeof(device::Split));
}

bool prefill_runs_beside(const Launch& launch) {
  return find_phase(launch.kernels, Phase::prefill)->beside_previous && may_prefill(launch);
}

}  // namespace

bool may_decode(const Launch& launch) {
  return find_phase(launch.kernels, Phase::decode) != nullptr &&
         (launch.problem.paged() || launch.params.q_tokens <= max_decode_queries);
}

bool may_prefill(const Launch& launch) {
  if (!launch.problem.paged()) return !may_decode(launch);
  return launch.arguments.cu_seqlens_q && launch.bounds.q_tokens > max_decode_queries;
}

void reserve_split_kv(const KernelSpec& spec, Sizing& sizing) {
  if (spec.phase != Phase::decode) return;
  const DecodeKernel kernel{
      spec.rows, spec.blocks_per_processor * sizing.site.require_context()->processors()};
  device::Decode unused{};
  take_room(sizing, most_room(sizing.problem, kernel, sizing.bounds), unused);
}

void plan_split_kv(const KernelSpec& spec, Launch& launch) {
  if (spec.phase != Phase::decode || !has_queries(launch.bounds) || !may_decode(launch)) return;
  const Problem& problem = launch.problem;
  LaunchBounds bounds = launch.bounds;
  // A plain dense launch works with no workspace: it then leaves each sequence in one part.
  if (!launch.has_workspace && problem.dense() && !problem.has_rope()) bounds.num_splits = 1;

  const int processors = launch.site.context->processors();
  DecodeKernel kernel{spec.rows, spec.blocks_per_processor * processors};
  // A decode with small blocks needs two on each processor, and leaves none to the prefill.
  if (prefill_runs_beside(launch) && spec.blocks_per_processor == 1 && looks_mixed(bounds)) {
    kernel.blocks = decode_processors(problem, bounds, processors);
  }
  device::Decode& plan = launch.params.decode;
  plan = plan_decode(problem, kernel, bounds, launch.params.kv_tokens);
  take_room(launch, room_for(plan, bounds), plan);
}

void bind_work_queue(const KernelSpec& spec, const Launch& launch, Command& command) {
  const Problem& problem = launch.problem;
  if (spec.phase == Phase::decode && may_decode(launch)) {
    const device::Decode& plan = launch.params.decode;
    const std::int64_t width = std::int64_t{problem.kv_heads} * plan.row_tiles * plan.splits;
    auto& params = command.set<device::Params>(width, plan.shares, launch.params);
    params.decode.step = device::Step::decode;
    params.next_runs_beside = prefill_runs_beside(launch);
    share_padding(params, command);
  } else if (spec.phase == Phase::prefill && may_prefill(launch)) {
    // The slots that `find_tile` of each topology hands out.
    const std::int64_t rows = std::int64_t{launch.params.q_tokens} * problem.group;
    const std::int64_t batch = launch.bounds.batch, tile = spec.rows;
    const std::int64_t tiles = problem.dense() ? batch * ceil_div(rows, tile) : rows / tile + batch;
    auto& params = command.set<device::Params>(problem.kv_heads, tiles, launch.params);
    if (!may_decode(launch)) share_padding(params, command);
  }
}

void share_padding(device::Params& params, const Command& command) {
  constexpr std::int64_t most = 256;  // Each of them reads all the offsets.
  const auto [x, y, z] = command.grid.extent;
  device::Padding& padding = params.padding;
  if (padding.out || padding.lse) padding.blocks = int(std::min(std::min(x, most) * y, most));
  padding.grid_width = x;
}

}  // namespace kiln
