#pragma once

#include <array>
#include <mutex>

#include "kiln/runtime.h"
#include "lib/base/fork.h"
#include "lib/launch/site.h"
#include "lib/targets/vendor.h"

namespace kiln {

/// A runtime's targets, which only ever grow. Safe to use from many threads.
class Registry {
 public:
  explicit Registry(const RuntimeOptions& options);

  void add(std::shared_ptr<Target> target);
  std::vector<std::shared_ptr<Target>> all() const;

  /// Whether every program has it, and not only the one that added it.
  bool is_built_in(const Target& target) const;

  /// Allocates nothing if the device is there.
  Placement place(const KernelOptions& options) const;

  /// As `place`, but touches no device if the target is named.
  std::shared_ptr<Target> target(const KernelOptions& options) const;

  /// A placement in the form that a kernel keeps.
  Site site(const Placement& placement, const KernelOptions& options) const;

 private:
  std::shared_ptr<Target> named(std::string_view name) const;
  Placement place_by_device(const KernelOptions& options) const;

  std::shared_ptr<Target> cpu_;
  std::array<Vendor, 3> vendors_;  ///< In the order in which they are asked for a GPU.
  mutable std::mutex mutex_;
  ForkGuard fork_guard_{mutex_};
  std::vector<std::shared_ptr<Target>> all_;
};

}  // namespace kiln
