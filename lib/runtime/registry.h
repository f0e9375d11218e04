#pragma once

#include <array>
#include <mutex>

#include "base/fork.h"
#include "kiln/runtime.h"
#include "lib/targets/site.h"
#include "lib/targets/vendor.h"

namespace kiln {

/// Where a kernel will run. There is no context for a target that this machine lacks.
struct Placement {
  std::shared_ptr<Target> target;
  std::shared_ptr<Context> context;
};

/// A runtime's targets, which only ever grow. Safe to use from many threads.
class Registry {
 public:
  /// `options` must outlive this.
  explicit Registry(const RuntimeOptions& options);

  void add(std::shared_ptr<Target> target);
  /// Those of this machine's GPUs among them.
  std::vector<std::shared_ptr<Target>> all() const;

  /// Whether every program has it, and not only the one that added it.
  bool is_built_in(const Target& target) const;

  /// Allocates nothing if the device is there.
  Placement place(const KernelOptions& options) const;

  /// As `place`, but starts no driver and makes no context.
  std::shared_ptr<Target> target(const KernelOptions& options) const;

  /// A placement in the form that a kernel keeps.
  static Site site(const Placement& placement, const KernelOptions& options);

 private:
  std::shared_ptr<Target> named(std::string_view name) const;
  /// `ask` is `Connection::look` or `Connection::open`.
  std::shared_ptr<Target> of_device(const KernelOptions& options,
                                    Connection::View (Connection::*ask)()) const;

  std::shared_ptr<Target> cpu_;
  std::array<Vendor, 3> vendors_;  ///< In the order in which they are asked for a GPU.
  mutable std::mutex mutex_;
  ForkGuard fork_guard_{mutex_};
  /// The CPU, the listed architectures and the program's own. They hide a derived one of their
  /// name.
  std::vector<std::shared_ptr<Target>> fixed_;
};

}  // namespace kiln
