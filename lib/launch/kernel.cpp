// A launch: validate, let each stage plan and bind, and then queue them in order.
#include "lib/launch/kernel.h"

#include "lib/kernels/lists.h"
#include "lib/kernels/params.h"
#include "lib/launch/check_lists.h"
#include "lib/launch/validate.h"
#include "lib/shape/tensor_check.h"

namespace kiln {
namespace {

Launch plan_attention(const Kernel::Impl& kernel, const Arguments& arguments, std::size_t room,
                      Stream stream) {
  const Device device = kernel.site.require_context()->device();
  const LaunchBounds bounds = validate(kernel.problem, kernel.kernels, arguments, device);
  return plan(kernel, arguments, bounds, room, stream, arguments.schedule);
}

/// Queues the first `count` stages. All are bound, each on its own frame of the stack, before the
/// first is queued: so nothing is queued if one throws.
void queue(const Kernel::Impl& kernel, const Launch& launch, std::size_t count) {
  if (count == 0) return;
  const KernelSpec& spec = kernel.kernels[count - 1];
  Command command;
  spec.host->bind(spec, launch, command);
  queue(kernel, launch, count - 1);
  if (command.map == nullptr) return;
  kernel.stages[count - 1].launch(command.arguments(), *command.map, command.grid, launch.stream);
}

/// Validates the arguments of a target that runs kernels of its own.
LaunchBounds external_bounds(const Kernel::Impl& kernel, const Arguments& arguments) {
  const Device device = kernel.site.require_context()->device();
  const LaunchBounds bounds = validate(kernel.problem, {}, arguments, device);
  // What a target that was written for the first release would pass over.
  const Arguments& a = arguments;
  for (const auto& [name, given] : {std::pair{"schedule", bool(a.schedule)},
                                    {"zero_padding", a.zero_padding.out || a.zero_padding.lse},
                                    {"q_tail", bool(a.q_tail)},
                                    {"table_rows", bool(a.table_rows)},
                                    {"table_starts", bool(a.table_starts)},
                                    {"cache_lens", a.cache_lens && !kernel.problem.paged()}}) {
    if (given) refuse(name, "is given, but this target runs kernels of its own, which lack it");
  }
  if (a.block_table) TensorCheck("block_table", a.block_table, device).rows();
  if (a.sinks) TensorCheck("sinks", a.sinks, device).dtype(DType::fp32);
  return bounds;
}

/// The last checks of valid arguments. False if they leave nothing to do.
bool admit(const Kernel::Impl& kernel, const Arguments& arguments, const LaunchBounds& bounds,
           Stream stream, bool fills_lists = false) {
  if (kernel.check_indices) {
    check_indices(kernel.problem, arguments, *kernel.site.context, stream, fills_lists);
  }
  return has_queries(bounds);
}

std::size_t room_in(const Arguments& arguments) {
  return arguments.workspace.data != nullptr ? arguments.workspace.size : 0;
}

void run(const Kernel::Impl& kernel, const Launch& launch) {
  if (!admit(kernel, launch.arguments, launch.bounds, launch.stream)) return;
  if (kernel.check_indices && launch.arguments.schedule) check_scheduled_lengths(launch);
  check_workspace(launch.arguments, launch.workspace.size());
  queue(kernel, launch, kernel.stages.size());
}

}  // namespace

Launch plan(const Kernel::Impl& kernel, const Arguments& arguments, const LaunchBounds& bounds,
            std::size_t room, Stream stream, const Schedule& schedule) {
  Launch launch{{kernel.problem, kernel.kernels, kernel.site, bounds,
                 WorkspaceLayout(arguments.workspace.data)},
                arguments,
                params_of(kernel.problem, arguments, bounds),
                room,
                stream,
                schedule ? &schedule : nullptr};
  for (const KernelSpec& spec : kernel.kernels) {
    if (spec.host->plan != nullptr) spec.host->plan(spec, launch);
  }
  if (arguments.schedule) check_schedule(launch);
  return launch;
}

void Kernel::launch(const Arguments& arguments, Stream stream) const {
  if (impl_->is_external()) {
    const LaunchBounds bounds = external_bounds(*impl_, arguments);
    if (!admit(*impl_, arguments, bounds, stream)) return;
    check_workspace(arguments, impl_->external->workspace_size(bounds));
    return impl_->external->launch(arguments, stream);
  }
  run(*impl_, plan_attention(*impl_, arguments, room_in(arguments), stream));
}

std::size_t Kernel::try_launch(const Arguments& arguments, Stream stream) const {
  if (impl_->is_external()) {
    if (const std::size_t size = workspace_size_for(arguments); size > room_in(arguments))
      return size;
    launch(arguments, stream);
    return 0;
  }
  const Launch launch = plan_attention(*impl_, arguments, SIZE_MAX, stream);
  if (launch.workspace.size() > room_in(arguments)) return launch.workspace.size();
  run(*impl_, launch);
  return 0;
}

void Kernel::map_blocks(const Arguments& arguments, Stream stream) const {
  const KernelSpec* spec = find_phase(impl_->kernels, Phase::schedule);
  if (!impl_->problem.listed() || spec == nullptr) {
    reject("a block mask is made from a variant's mask, by a kernel whose lists are of blocks");
  }
  const Device device = impl_->site.require_context()->device();
  const LaunchBounds bounds = validate_inputs(impl_->problem, impl_->kernels, arguments, device);
  check_lists_to_fill(impl_->problem, arguments, bounds.batch, device);
  if (!admit(*impl_, arguments, bounds, stream, true)) return;
  const Launch launch = plan(*impl_, arguments, bounds, SIZE_MAX, stream, {});
  for (const bool compacts : {false, true}) {
    Command command;
    bind_block_map(launch, compacts, command);
    impl_->stages[spec - impl_->kernels.data()].launch(command.arguments(), *command.map,
                                                       command.grid, stream);
  }
}

std::size_t Kernel::workspace_size(const LaunchBounds& bounds) const {
  validate(bounds);
  if (impl_->is_external()) {
    impl_->site.require_context();
    return impl_->external->workspace_size(bounds);
  }
  Sizing sizing{impl_->problem, impl_->kernels, impl_->site, bounds, WorkspaceLayout()};
  for (const KernelSpec& spec : impl_->kernels) {
    if (spec.host->reserve != nullptr) spec.host->reserve(spec, sizing);
  }
  return sizing.workspace.size();
}

std::size_t Kernel::workspace_size_for(const Arguments& arguments) const {
  if (impl_->is_external()) {
    const LaunchBounds bounds = external_bounds(*impl_, arguments);
    return impl_->external->workspace_size(bounds);
  }
  return plan_attention(*impl_, arguments, SIZE_MAX, nullptr).workspace.size();
}

const Shape& Kernel::shape() const { return impl_->problem.shape; }
DType Kernel::dtype() const { return impl_->problem.dtype; }
const TargetInfo& Kernel::target() const { return impl_->site.target->info(); }
const std::vector<BinaryInfo>& Kernel::binaries() const { return impl_->binaries; }
const std::shared_ptr<Context>& Kernel::context() const { return impl_->site.require_context(); }

std::int64_t CustomKernel::launch_bytes(const void* arguments, std::size_t bytes, GridMap& map,
                                        const CustomGrid& grid, Stream stream) const {
  impl_->site.require_context();
  if (bytes != impl_->argument_bytes) {
    refuse("arguments", "has {} bytes, but {} takes {}", bytes, impl_->binary.kernel,
           impl_->argument_bytes);
  }
  return impl_->stage.launch(arguments, map, grid, stream);
}

const TargetInfo& CustomKernel::target() const { return impl_->site.target->info(); }
const BinaryInfo& CustomKernel::binary() const { return impl_->binary; }
const std::shared_ptr<Context>& CustomKernel::context() const {
  return impl_->site.require_context();
}

}  // namespace kiln
