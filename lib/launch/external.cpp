#include "lib/launch/external.h"

#include "lib/launch/validate.h"

namespace kiln::external {

void launch(const Kernel::Impl& kernel, const Arguments& arguments, Stream stream) {
  Context& context = *kernel.site.require_context();
  const LaunchBounds bounds = validate(kernel.problem, kernel.kernels, arguments, context.device());
  if (arguments.zero_padding.out || arguments.zero_padding.lse) {
    refuse("zero_padding", "is given, but this target runs kernels of its own, which lack it");
  }
  if (kernel.check_indices) check_indices(kernel.problem, arguments, context, stream);
  if (!has_queries(bounds)) return;
  check_workspace(arguments, kernel.external->workspace_size(bounds));
  kernel.external->launch(arguments, stream);
}

std::size_t workspace_size(const Kernel::Impl& kernel, const LaunchBounds& bounds) {
  kernel.site.require_context();
  return kernel.external->workspace_size(bounds);
}

std::size_t workspace_size_for(const Kernel::Impl& kernel, const Arguments& arguments) {
  const Device device = kernel.site.require_context()->device();
  return kernel.external->workspace_size(
      validate(kernel.problem, kernel.kernels, arguments, device));
}

}  // namespace kiln::external
