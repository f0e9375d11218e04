#include "lib/kernels/schedule.h"

#include "lib/kernels/config.h"
#include "lib/kernels/on_host.h"
#include "lib/kernels/split_kv.h"
// After its vendor.
#include "schedule/planner.h"

namespace kiln {
namespace {

using device::Planning;

// ---- Room

/// In queries: a few waves of tiles, whatever the batch and the keys.
std::int64_t cut_partials(const Sizing& sizing) {
  constexpr std::int64_t waves = 4;
  const KernelSpec& prefill = sizing.prefill();
  const std::int64_t rows = waves * sizing.blocks_of(prefill) * prefill.rows;
  return std::min(rows / sizing.problem.q_heads, sizing.bounds.q_tokens * max_splits);
}

/// Likewise: a result for each query's own keys, and for three levels of shared ones.
std::int64_t shared_partials(const LaunchBounds& bounds) {
  constexpr std::int64_t most_queries = 1024;
  const std::int64_t sharers = std::min<std::int64_t>(bounds.batch, device::most_sharers);
  return 4 * std::min(bounds.q_tokens, std::max(sharers, most_queries));
}

Planning take_runs(std::int64_t batch, WorkspaceLayout& memory) {
  const std::int64_t count = 2 * batch + 1, far = count > device::near_entries ? count : 0;
  return {.count = int(count),
          .runs = memory.take<device::Run>(count, sizeof(device::Run)),
          .drafts = memory.take<device::Run>(count, sizeof(device::Run)),
          .entries = memory.take<device::PlanEntry>(far, sizeof(device::PlanEntry)),
          .mixed = memory.take<device::u32>(1, sizeof(device::u32))};
}

Planning take_schedule(const LaunchBounds& bounds, bool shares, WorkspaceLayout& memory) {
  Planning planning = take_runs(bounds.batch, memory);
  planning.lineages = memory.take<device::Lineage>(bounds.batch, sizeof(device::Lineage));
  planning.members =
      memory.take<device::Member>(shares ? bounds.q_tokens : 0, sizeof(device::Member));
  return planning;
}

// ---- What it is told

device::Machine machine_for(const Launch& launch, bool shares) {
  const KernelSpec& prefill = launch.prefill();
  const device::Params& p = launch.params;
  const int blocks = launch.blocks_of(prefill),
            copies = launch.problem.dense() ? std::max(p.batch, 1) : 1;
  // Where the grid has a block for every piece that there could be, the idle ones take time too.
  const int waves = prefill.persistent || launch.problem.dense() ? 8 : 3;
  const int cut = int(cut_partials(launch) / copies);
  return {.blocks = blocks,
          .heads = p.kv_heads * copies,
          .rows = prefill.rows,
          .row_step = std::min(prefill.row_step, prefill.rows),
          .least_rows = prefill.lowers ? prefill.row_step : prefill.rows,
          .packing = packing_of(prefill, launch.problem),
          .idle_cost = prefill.idle_cost,
          .slowdown = prefill.slowdown,
          .left = p.window_left,
          .right = p.window_right,
          .most_parts = launch.bounds.num_splits > 0 ? launch.bounds.num_splits : max_splits,
          .cut_pieces = waves * blocks / p.kv_heads / copies,
          .cut_partials = cut,
          .all_partials = cut + (shares ? int(shared_partials(launch.bounds)) : 0)};
}

/// Decodes that cannot share go to the decode kernel, which starts some microseconds sooner than a
/// persistent one. That outweighs reading so few keys again from the L2 cache.
bool stays_in_cache(const Launch& launch) {
  constexpr double of_block = 768 << 10;
  const device::Params& p = launch.params;
  const double bytes =
      double(p.batch) * p.kv_tokens * p.kv_heads * double(launch.problem.key_bytes());
  return launch.prefill().persistent && !launch.prefill().takes_decodes &&
         !launch.arguments.cu_seqlens_q && bytes <= of_block * launch.blocks_of(launch.prefill());
}

/// The rows of a tile must see the same range of its keys, and scale them alike.
bool may_share(const Launch& launch) {
  const device::Params& p = launch.params;
  const bool alike =
      !launch.problem.bounded() &&
      (p.q_scale.sequence_stride | p.k_scale.sequence_stride | p.v_scale.sequence_stride) == 0;
  return alike && !stays_in_cache(launch) && p.batch > 1 && p.batch <= device::most_sharers &&
         p.kv_tokens > longest_uncut && p.group < launch.prefill().rows &&
         launch.bounds.num_splits == 0 && !launch.problem.whole_sequences();
}

// ---- Its kernel

KernelSpec schedule_kernel(const Request& request) {
  const Problem& problem = request.problem;
  KernelSpec spec = from_template("schedule", "kernels/schedule.h", "Schedule");
  add_topology(spec, problem);
  spec.threads = request.target.lanes > 1 ? device::plan_threads : 1;
  spec.shared_bytes = std::min(request.target.shared_memory, 96 << 10);
  spec.blocks_per_processor = 2;
  return spec;
}

void bind_schedule(const KernelSpec& /*spec*/, const Launch& launch, Command& command) {
  if (launch.plans()) bind_plan_step(launch, device::PlanStep::plan, command);
}

// ---- A dense launch, whose lengths the host knows

struct DenseLaunch {
  device::Machine machine;
  int batch, queries, keys;
};

/// Planning takes as long as the rest of a launch, and a model's layers ask for the same plan.
const auto& dense_runs(const DenseLaunch& launch) {
  using Bits = std::array<std::uint32_t, sizeof(launch) / 4>;
  thread_local Bits planned{};
  thread_local std::array<device::Run, device::dense_runs> runs{};
  if (planned == std::bit_cast<Bits>(launch)) return runs;
  planned = std::bit_cast<Bits>(launch);

  const device::Run whole = device::whole_run({0, 0, launch.queries, 0, launch.keys});
  const auto draft = [&](int i) { return device::cost::by_height(launch.machine, whole, i == 1); };
  std::array<device::Run, device::dense_runs> drafts{};
  std::array<device::PlanEntry, drafts.size()> entries{};
  device::PlanScratch<1> scratch{};
  const Planning planning{launch.machine, drafts.size(), runs.data(), drafts.data()};
  device::Planner<1>(planning, entries.data(), scratch).write(draft, launch.batch);
  return runs;
}

}  // namespace

extern const KernelHost schedule_host{
    .name = "schedule", .configure = schedule_kernel, .bind = bind_schedule};

device::Packing packing_of(const KernelSpec& prefill, const Problem& problem) {
  const int heads = prefill.pack != 0 ? prefill.pack : problem.group;
  return {heads, problem.group / heads, prefill.short_rows};
}

std::int64_t reserve_plan(Sizing& sizing) {
  if (!sizing.problem.dense()) take_runs(sizing.bounds.batch, sizing.workspace);
  return cut_partials(sizing) + (sizing.problem.paged() ? shared_partials(sizing.bounds) : 0);
}

int lowering_for(const Launch& launch, int queries, int keys) {
  device::Machine machine = machine_for(launch, false);
  machine.heads =
      int(std::min<std::int64_t>(launch.bounds.batch * launch.problem.kv_heads, INT32_MAX));
  const device::Load load =
      device::cost::load_of(machine, device::whole_run({0, 0, queries, 0, keys}));
  return load.streams ? 0 : device::cost::lowering(machine, load.longest, load.work, load.tiles);
}

std::int64_t plan_dense(Launch& launch) {
  device::Params& p = launch.params;
  if (p.kv_tokens <= longest_uncut) return 0;
  std::ranges::copy(dense_runs({machine_for(launch, false), p.batch, p.q_tokens, p.kv_tokens}),
                    p.queue.dense);

  std::int64_t partials = 0;
  for (const device::Run& run : p.queue.dense) {
    if (run.first_partial >= 0) partials += std::int64_t{run.tokens} * run.parts * p.batch;
  }
  if (partials > 0) p.queue.count = std::size(p.queue.dense);
  return partials;
}

Planning plan_in_workspace(Launch& launch) {
  Planning planning = take_runs(launch.bounds.batch, launch.workspace);
  planning.machine = machine_for(launch, false);
  return planning;
}

Planning plan_in_schedule(const Launch& launch, bool cuts, WorkspaceLayout& memory) {
  const bool shares = cuts && may_share(launch);
  Planning planning = take_schedule(launch.bounds, shares, memory);
  planning.machine = machine_for(launch, shares);
  return planning;
}

std::size_t schedule_size(const LaunchBounds& bounds) {
  WorkspaceLayout memory(nullptr, schedule_alignment);
  take_schedule(bounds, true, memory);
  return memory.size();
}

void bind_plan_step(const Launch& launch, device::PlanStep step, Command& command) {
  const bool plans = step == device::PlanStep::plan;
  if (!plans && launch.planning.members == nullptr) return;
  auto& params = command.set<device::PlanParams>(plans ? 1 : launch.bounds.batch, 1, launch.params,
                                                 launch.planning);
  params.step = step;
  params.settles = plans && launch.schedule != nullptr;
}

}  // namespace kiln
