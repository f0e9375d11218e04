// A maker of GPUs: one driver, and a target for each of its architectures.
#pragma once

#include "kiln/runtime.h"
#include "lib/compile/worker_compiler.h"
#include "lib/targets/connection.h"

namespace kiln {

class GpuTarget : public Target {
 public:
  GpuTarget(TargetInfo info, WorkerCompiler::Setup compiler,
            std::shared_ptr<Connection> connection);

  const TargetInfo& info() const override { return info_; }
  Compiler& compiler() override { return compiler_; }
  /// Touches no GPU of another architecture, and does not start the driver to find that out.
  std::shared_ptr<Context> context(std::optional<int> index) override;

  /// One of this machine's GPUs that is of this target, or null.
  const Chip* chip() const { return connection_->look().find(info_.name); }

  /// Why such a GPU could not load what `toolchain` has made. Empty if there is no such GPU, or
  /// nothing is known against it.
  virtual std::string misfit(std::string_view /*toolchain*/) const { return {}; }

 private:
  friend class Vendor;

  TargetInfo info_;
  WorkerCompiler compiler_;
  std::shared_ptr<Connection> connection_;
};

/// Safe to use from many threads.
class Vendor {
 public:
  /// A new target from its name alone, so that a machine without the chip makes the same kernels.
  /// Null if the name is of none of the vendor's families.
  using Derive = std::function<std::shared_ptr<GpuTarget>(std::string_view name)>;

  /// The `listed` architectures have a target from the start, and the others once they are named.
  Vendor(std::shared_ptr<Connection> connection, const std::vector<const char*>& listed,
         Derive derive);

  Connection& connection() const { return *connection_; }

  /// The same object each time, or null. Allocates nothing for one that it has given before.
  std::shared_ptr<GpuTarget> target(std::string_view name) const;
  /// Of GPU `index`, or the current one. Throws `unavailable` if there is none.
  std::shared_ptr<GpuTarget> target(const Connection::View& view, std::optional<int> index) const;
  /// Those so far.
  std::vector<std::shared_ptr<GpuTarget>> targets() const;

 private:
  std::shared_ptr<Connection> connection_;  ///< Shared with the targets, which may outlive this.
  Derive derive_;
  mutable std::mutex mutex_;
  ForkGuard fork_guard_{mutex_};
  mutable std::vector<std::shared_ptr<GpuTarget>> targets_;
};

// `options` must outlive these.
Vendor nvidia_vendor(const RuntimeOptions& options);
Vendor amd_vendor(const RuntimeOptions& options);
Vendor iluvatar_vendor(const RuntimeOptions& options);

}  // namespace kiln
