#pragma once

#include <memory>

#include "base/fail.h"
#include "kiln/custom.h"
#include "kiln/target.h"
#include "lib/kernels/spec.h"

namespace kiln {

/// One loaded binary. Every launch of Kiln's goes through here, and so through the grid planner.
class Stage {
 public:
  Stage(const KernelSpec& spec, const GridLimits& limits, std::shared_ptr<Module> module)
      : threads_(spec.threads),
        shared_bytes_(spec.shared_bytes),
        cluster_(spec.cluster),
        limits_(limits),
        module_(std::move(module)) {}

  /// `map` lies within `arguments`, and is set for each launch. Returns how many there were.
  std::int64_t launch(const void* arguments, GridMap& map, const CustomGrid& grid,
                      Stream stream) const {
    // A fold or a second launch along x could part the blocks of a cluster.
    if (const std::int64_t x = grid.extent[0];
        cluster_ > 1 && (x % cluster_ != 0 || x > limits_.blocks[0])) {
      reject(
          "the grid has {} blocks on x; in clusters of {}, it must be a multiple of that, and at "
          "most {}",
          x, cluster_, limits_.blocks[0]);
    }
    const GridPlan plan({grid.extent, {threads_, 1, 1}, grid.fold, grid.tile}, limits_);
    for (std::int64_t i = 0; i < plan.size(); ++i) {
      const GridLaunch launch = plan[i];
      map = launch.map;
      module_->launch({launch.grid, threads_, shared_bytes_, cluster_}, arguments, stream);
    }
    return plan.size();
  }

 private:
  int threads_, shared_bytes_, cluster_;
  GridLimits limits_;
  std::shared_ptr<Module> module_;
};

}  // namespace kiln
