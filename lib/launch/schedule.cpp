// A schedule: filling one, and telling whether it fits a launch.
#include "lib/kernels/schedule.h"

#include "lib/launch/kernel.h"
#include "lib/launch/validate.h"

namespace kiln {
namespace {

struct Figure {
  const char* name;
  std::int64_t value;
};

/// All that a plan and its place in memory depend on, but for what the device reads.
auto figures_of(const Launch& launch) {
  const device::Params& p = launch.params;
  const device::Machine& machine = launch.planning.machine;
  const Device device = launch.site.context->device();
  const auto side = [](int keys) { return keys == INT32_MAX ? -1 : keys; };
  return std::to_array<Figure>({
      {"kind of device", int(device.kind)},
      {"device", device.index},
      {"count of sequences", p.batch},
      {"count of queries", p.q_tokens},
      {"count of query heads", p.q_heads},
      {"count of KV heads", p.kv_heads},
      {"head_dim", launch.problem.head_dim},
      {"v_head_dim", launch.problem.v_head_dim},
      {"page size", launch.problem.page_size},
      {"room for keys in block_table", p.kv_tokens},
      {"count of rows in block_table", p.table_height},
      {"window to the left", side(p.window_left)},
      {"window to the right, which causal makes 0,", side(p.window_right)},
      {"count of appended keys", p.appends ? p.q_tokens : 0},
      {"num_splits", launch.bounds.num_splits},
      {"batch_invariant", launch.bounds.batch_invariant},
      {"sharing of pages (0 under a variant's bounds, with a scale for each sequence, or on Hopper "
       "for a small table without cu_seqlens_q)",
       launch.planning.members != nullptr},
      {"count of rows in a tile", machine.rows},
      {"least count of rows in a tile", machine.least_rows},
      {"count of heads in a tile", machine.packing.heads},
      {"count of blocks", machine.blocks},
      {"most queries of a decode", p.decode.max_queries},
      {"room for pieces", machine.cut_pieces},
      {"offset from aligned memory",
       std::int64_t(std::bit_cast<std::uintptr_t>(launch.schedule->memory.data) %
                    schedule_alignment)},
  });
}

void require_schedules(const Kernel::Impl& kernel) {
  if (!kernel.problem.paged()) reject("a schedule needs the paged topology");
  if (kernel.problem.listed()) reject("listed keys take no schedule");
  if (kernel.is_external()) reject("this target runs kernels of its own, which take no schedule");
}

}  // namespace

void check_schedule(const Launch& launch) {
  const auto* made_for = launch.arguments.schedule.made_for.data();
  for (const auto [name, value] : figures_of(launch)) {
    if (const std::int64_t was = *made_for++; was != value) {
      refuse("schedule", "does not fit this call: its {} is {}, and the call's is {}", name, was,
             value);
    }
  }
  check_memory("schedule", launch.arguments, launch.arguments.schedule.memory,
               schedule_size(launch.bounds));
}

Schedule Kernel::schedule(const Arguments& arguments, Workspace memory, Stream stream) const {
  require_schedules(*impl_);
  Context& context = *impl_->site.require_context();
  const LaunchBounds bounds =
      validate_inputs(impl_->problem, impl_->kernels, arguments, context.device());
  const std::size_t needed = kiln::schedule_size(bounds);
  check_memory("schedule", arguments, memory, needed);
  if (bounds.batch >= 1 << 30)
    reject("a schedule takes fewer than 2^30 sequences; split the batch");
  Schedule made{{memory.data, needed}};
  const Launch launch = plan(*impl_, arguments, bounds, SIZE_MAX, stream, made);
  const auto figures = figures_of(launch);
  static_assert(figures.size() <= std::tuple_size_v<decltype(made.made_for)>);
  std::ranges::transform(figures, made.made_for.begin(), &Figure::value);

  if (impl_->check_indices) check_indices(impl_->problem, arguments, context, stream);
  if (!has_queries(bounds)) return made;
  const Stage& stage =
      impl_->stages[find_phase(impl_->kernels, Phase::schedule) - impl_->kernels.data()];
  using device::PlanStep;
  for (const PlanStep step : {PlanStep::match, PlanStep::group, PlanStep::plan}) {
    Command command;
    bind_plan_step(launch, step, command);
    if (command.map != nullptr)
      stage.launch(command.arguments(), *command.map, command.grid, stream);
  }
  return made;
}

std::size_t Kernel::schedule_size(const LaunchBounds& bounds) const {
  require_schedules(*impl_);
  validate(bounds);
  return kiln::schedule_size(bounds);
}

}  // namespace kiln
