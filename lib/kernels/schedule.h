// The planner, templates/schedule: what it is told of a launch, and where its plan lies.
#pragma once

#include "lib/kernels/host.h"

namespace kiln {

/// Of every allocator, so that a copy of a schedule has its parts in the same places.
inline constexpr std::size_t schedule_alignment = alignof(device::Run);

device::Packing packing_of(const KernelSpec& prefill, const Problem& problem);

/// Takes the workspace of any plan within the bounds. Returns the most queries that it can give
/// partial results.
std::int64_t reserve_plan(Sizing& sizing);

/// The host knows these lengths, and plans by itself. Sets the queue, unless nothing is cut.
/// Returns the queries that have partial results.
std::int64_t plan_dense(Launch& launch);

device::Planning plan_in_workspace(Launch& launch);

/// Unless a launch `cuts` its tiles, no keys are shared.
device::Planning plan_in_schedule(const Launch& launch, bool cuts, WorkspaceLayout& memory);

/// The bytes of any schedule within the bounds.
std::size_t schedule_size(const LaunchBounds& bounds);

/// One of the launches that fill a schedule. They run in the order of the steps.
void bind_plan_step(const Launch& launch, device::PlanStep step, Command& command);

/// For a launch with no plan, if each of its sequences had these lengths: see `cost::lowering`.
int lowering_for(const Launch& launch, int queries, int keys);

}  // namespace kiln
