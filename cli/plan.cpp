// kiln plan: dispatch for a shape, or the grid planner for a kernel with a block for each row.
#include <fmt/ranges.h>

#include "base/fail.h"
#include "cli/commands.h"
#include "kiln/dispatch.h"

namespace kiln::cli {
namespace {

Value tile_extent(int extent) { return extent == 0 ? Value() : Value(std::int64_t{extent}); }

Report plan_kernels(const Shape& shape, DType dtype, const KernelOptions& options) {
  const TargetInfo& target = default_runtime().target(options)->info();
  const Dispatch dispatch = explain_dispatch(shape, dtype, target, options.prefill, options.decode);
  Table chosen, knobs, rejected;
  for (const ChosenKernel& kernel : dispatch.chosen) {
    chosen.push_back({{"phase", kernel.phase},
                      {"kernel", kernel.kernel},
                      {"rows", tile_extent(kernel.rows)},
                      {"keys", tile_extent(kernel.keys)},
                      {"threads", std::int64_t{kernel.threads}},
                      bytes_field("shared_bytes", kernel.shared_bytes)});
    for (const Knob& knob : kernel.knobs) {
      knobs.push_back({{"phase", kernel.phase},
                       {"knob", knob.name},
                       {"value", std::int64_t{knob.value}},
                       {"choices", fmt::to_string(fmt::join(knob.choices, " "))}});
    }
  }
  for (const auto& [phase, kernel, reason] : dispatch.rejected) {
    rejected.push_back({{"phase", phase}, {"kernel", kernel}, {"reason", reason}});
  }
  return {Record{{"shape", describe(shape, dtype)},
                 {"target", target.name},
                 {"chosen", std::move(chosen)},
                 {"knobs", std::move(knobs)},
                 {"rejected", std::move(rejected)}}};
}

Report plan_rows(std::int64_t rows, const PlanFlags& flags, const GridLimits& limits) {
  GridRequest request{.fold = !flags.no_fold};
  request.extent[flags.axis] = rows;
  request.block[flags.axis] = flags.threads;
  const GridPlan plan(request, limits);

  constexpr std::int64_t most_listed = 100'000;
  if (plan.size() > most_listed) {
    reject("--rows is {}, which takes {} launches; at most {} can be listed", rows, plan.size(),
           most_listed);
  }
  Table launches;
  for (std::int64_t i = 0; i < plan.size(); ++i) {
    const auto [grid, map] = plan[i];
    const std::int64_t first = map.offset[flags.axis], end = map.end[flags.axis];
    launches.push_back({{"grid", grid}, {"first_row", first}, {"rows", end - first}});
  }
  return {Record{{"rows", rows}, {"launches", std::move(launches)}}};
}

Report plan_chunk(std::int64_t chunk, std::int64_t align, const GridLimits& limits) {
  const ChunkCap cap = cap_chunk(chunk, align, limits);
  if (!cap.note.empty()) note(cap.note);
  return {Record{{"chunk", cap.chunk}}};
}

}  // namespace

Report plan(const PlanFlags& flags) {
  if (flags.has_shape) return plan_kernels(flags.shape(), flags.dtype, flags.kernel);
  const GridLimits limits =
      flags.limits ? *flags.limits : default_runtime().target(flags.kernel)->info().grid;
  if (flags.rows) return plan_rows(*flags.rows, flags, limits);
  if (flags.chunk) return plan_chunk(*flags.chunk, flags.align, limits);
  reject("there is nothing to plan; give shape flags, --rows or --chunk");
}

}  // namespace kiln::cli
