// Compiles many kernels at once. The unit of work is a binary, since kernels share theirs.
#pragma once

#include "kiln/prewarm.h"
#include "lib/kernels/spec.h"

namespace kiln::warm {

/// The binaries of one kernel.
struct Parts {
  std::shared_ptr<Target> target;
  std::vector<KernelSpec> specs;
};

/// What the runtime does for a prewarm. Each throws an `Error` for its kernel alone.
struct Steps {
  /// Also names the request's target.
  std::function<Parts(KernelRequest&)> select;
  /// Called from many threads.
  std::function<BinaryInfo(const KernelRequest&, const std::shared_ptr<Target>&, const KernelSpec&)>
      fetch;
  /// Called last, for each binary that was fetched: a later one may have evicted it.
  std::function<void(const std::shared_ptr<Target>&, const KernelSpec&)> require_stored;
};

PrewarmReport prewarm_all(const std::vector<KernelRequest>& kernels, const PrewarmOptions& options,
                          const Steps& steps);

}  // namespace kiln::warm
