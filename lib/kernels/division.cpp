#include "lib/kernels/division.h"

#include <algorithm>

#include "lib/kernels/lists.h"
#include "lib/kernels/schedule.h"
#include "lib/kernels/split_kv.h"

namespace kiln {
namespace {

/// Whether the tiles of the prefill may be cut and reordered. Pieces and rows are then counted in
/// 32 bits.
bool may_cut(const Launch& launch) {
  const auto& [batch, q_tokens, kv_tokens, splits, invariant] = launch.bounds;
  const std::int64_t tiles = q_tokens / launch.prefill().rows + batch;
  return !invariant &&
         std::max(tiles * launch.problem.q_heads, q_tokens * launch.problem.group) < 1 << 30;
}

/// At the most, if nothing is cut.
double tiles_of(const Launch& launch) {
  const double rows = double(launch.bounds.q_tokens) * launch.problem.q_heads;
  return rows / launch.prefill().rows + double(launch.bounds.batch) * launch.problem.kv_heads;
}

/// A guess at the keys of the longest sequence.
std::int64_t longest_keys(const Launch& launch) {
  const auto& [batch, q_tokens, kv_tokens, splits, invariant] = launch.bounds;
  if (launch.problem.shape.topology != Topology::varlen) return launch.params.kv_tokens;
  return std::max<std::int64_t>(kv_tokens - q_tokens + ceil_div(q_tokens, batch), 0);
}

/// Whether a plan of its own can win back the two launches that it adds. It gains at most about
/// the time by which the longest tile outlasts half a block's share.
bool repays_plan(const Launch& launch) {
  constexpr double launches = 512;  // In keys, as templates/schedule/cost.h counts.
  const auto& [batch, q_tokens, kv_tokens, splits, invariant] = launch.bounds;
  const KernelSpec& prefill = launch.prefill();
  const double queries = double(q_tokens) / double(batch);
  const double tiles = double(q_tokens) * launch.problem.q_heads / prefill.rows;
  const double least_share = tiles / launch.blocks_of(prefill) * queries / 2;
  return splits != 1 && double(longest_keys(launch)) > least_share / 2 + launches;
}

/// The most queries of a sequence that is better decoded, if a prefill `cuts` its tiles too. A
/// decode reads the keys again for each of its tiles.
int narrow_queries(const Launch& launch, const KernelSpec& decode, bool cuts) {
  if (!cuts || launch.prefill().rows <= decode.rows) return max_decode_queries;
  return std::clamp(int(launch.prefill().slowdown) * decode.rows / launch.problem.group, 1,
                    max_decode_queries);
}

/// The most queries of a decoded sequence, or 0. Also says whether any others can be left.
int assign_sequences(Launch& launch, bool cuts, bool shares) {
  const KernelSpec* decode = find_phase(launch.kernels, Phase::decode);
  if (decode == nullptr || (cuts && launch.prefill().takes_decodes)) return 0;
  const device::Params& p = launch.params;
  const int narrow = narrow_queries(launch, *decode, cuts);
  if (launch.problem.dense()) {
    launch.prefills = p.q_tokens > narrow;
    return launch.prefills ? 0 : p.q_tokens;
  }
  const bool streams = cuts && launch.prefill().persistent && launch.prefill().slowdown == 1;
  const bool scheduled = launch.schedule != nullptr;
  // Such a step is too short to wait for a plan, and all but surely has only narrow sequences.
  const bool tiny = p.q_tokens <= max_decode_queries &&
                    p.q_tokens <= p.batch * std::int64_t{scheduled && streams ? 1 : narrow};
  if (!shares && (tiny || !launch.arguments.cu_seqlens_q)) {
    launch.prefills = false;
    return launch.arguments.cu_seqlens_q ? max_decode_queries : 1;
  }
  return streams ? 0 : narrow;
}

/// The decode's partial results come first, and then so many `queued` queries'.
void take_partials(Sizing& sizing, SplitRoom decoded, std::int64_t queued, device::Params& p) {
  const std::size_t count = decoded.partials + queued,
                    each = sizeof(float) * sizing.problem.q_heads;
  p.partials = {sizing.workspace.take<float>(count, each * sizing.problem.v_head_dim),
                sizing.workspace.take<float>(count, each), 0};
  p.decode.to_merge = sizing.workspace.take<device::Split>(decoded.splits, sizeof(device::Split));
  p.queue.first_slot = decoded.partials * sizing.problem.q_heads;
}

/// Gives the prefill a plan. Returns the most queries that can have partial results.
std::int64_t queue_pieces(Launch& launch, bool scheduled) {
  const auto queries = int(ceil_div(launch.bounds.q_tokens, launch.bounds.batch));
  launch.params.queue.lowered = lowering_for(launch, queries, int(longest_keys(launch)));
  if (launch.problem.dense()) return plan_dense(launch);
  if (!scheduled && !repays_plan(launch)) return 0;
  if (!scheduled) launch.planning = plan_in_workspace(launch);
  const device::Planning& planning = launch.planning;
  device::Queue& queue = launch.params.queue;
  queue.count = planning.count;
  queue.runs = planning.runs;
  // Reading it delays each block's first piece.
  if (tiles_of(launch) >= 3.0 * planning.machine.blocks) queue.mixed = planning.mixed;
  queue.members = planning.members;
  queue.lineages = planning.members != nullptr ? planning.lineages : nullptr;
  return planning.machine.all_partials;
}

/// `schedule` is null unless the plan outlasts the launch.
void divide(Launch& launch, bool cuts, const device::Planning* schedule) {
  device::Params& p = launch.params;
  const bool shares = schedule != nullptr && schedule->members != nullptr;
  launch.prefills = true;
  p.decode = {};
  p.queue = {};
  launch.planning = schedule != nullptr ? *schedule : device::Planning{};
  if (const int max_queries = assign_sequences(launch, cuts, shares); max_queries > 0) {
    Sizing sizing = launch;
    // A plain dense decode works with no workspace: it then leaves each sequence in one part.
    if (launch.room == 0 && launch.problem.dense() && !launch.problem.has_rope()) {
      sizing.bounds.num_splits = 1;
    }
    p.decode =
        plan_decode(*find_phase(launch.kernels, Phase::decode), sizing, max_queries, p.kv_tokens);
    p.decode.planned = launch.planning.lineages;
  }
  launch.queued_partials = cuts && launch.prefills ? queue_pieces(launch, schedule != nullptr) : 0;
  take_partials(launch, room_for(p.decode, launch.bounds), launch.queued_partials, p);
}

/// A workspace that is too small for cuts does without them.
void divide_lists(Launch& launch) {
  const WorkspaceLayout before = launch.workspace;
  for (const bool cuts : {true, false}) {
    launch.workspace = before;
    take_partials(launch, cut_lists(launch, cuts), 0, launch.params);
    if (launch.workspace.size() <= launch.room) return;
  }
}

}  // namespace

void reserve_partials(const KernelSpec& /*merge*/, Sizing& sizing) {
  const KernelSpec* decode = find_phase(sizing.kernels, Phase::decode);
  if (decode == nullptr && !sizing.site.context) return;  // It can do with none.
  device::Params unused{};
  if (sizing.problem.listed()) return take_partials(sizing, most_list_room(sizing), 0, unused);
  take_partials(sizing, decode != nullptr ? most_room(*decode, sizing) : SplitRoom{},
                reserve_plan(sizing), unused);
}

void divide_work(const KernelSpec& /*merge*/, Launch& launch) {
  if (launch.problem.listed()) return divide_lists(launch);
  if (launch.schedule != nullptr) {
    WorkspaceLayout memory(launch.schedule->memory.data, schedule_alignment);
    const device::Planning planning = plan_in_schedule(launch, may_cut(launch), memory);
    if (has_queries(launch.bounds)) divide(launch, may_cut(launch), &planning);
    return;
  }
  if (!has_queries(launch.bounds)) return;
  const WorkspaceLayout before = launch.workspace;
  // A workspace that is too small for cuts may do without them. If not, it is short of the first.
  for (const bool cuts : {may_cut(launch), false, may_cut(launch)}) {
    launch.workspace = before;
    divide(launch, cuts, nullptr);
    if (launch.workspace.size() <= launch.room) return;
  }
}

}  // namespace kiln
