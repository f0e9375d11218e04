#include "lib/launch/kernel.h"

namespace kiln {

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
