// A program's own kernels, through Kiln's compilers, cache, memo and grid planner.
// docs/extending.md says what their source may use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "kiln/kernel.h"
#include "kiln/target.h"

namespace kiln {

/// Device source, and the parameters to compile it with. All names are C++ identifiers.
struct KernelTemplate {
  using Constant = std::variant<bool, std::int64_t, float>;

  /// Of the `template <class Config> struct` that `source` defines, in `kiln::device` or globally.
  /// It has a type `Arguments`, and `KILN_FN static void run(const Arguments&, GridIndex, void*)`.
  std::string name{};
  std::string source{};
  std::vector<Header> headers{};  ///< What `source` includes, besides Kiln's and the target's.
  /// `sizeof` the host's copy of `Arguments`. The compile and each launch check it.
  std::size_t argument_bytes = 0;

  // The members of `Config`, besides `threads`, `shared_bytes` and `blocks_per_processor`.
  std::map<std::string, DType> types{};
  std::map<std::string, Constant> constants{};

  int warps = 1;  ///< Of a block, up to 1024 threads. On the CPU a block is always one thread.
  int shared_bytes = 0;
  /// Blocks along x in a thread block cluster, up to `TargetInfo::max_cluster`. It divides a grid's
  /// x.
  int cluster = 1;
};

/// The blocks to run, and what the planner may do if they are over the target's limits.
struct CustomGrid {
  Dim3 extent{1, 1, 1};
  bool fold = true;  ///< Continue a long axis on one of extent 1.
  bool tile = true;  ///< Make several launches.
};

/// A `KernelTemplate`, compiled and loaded on one device. As safe to share as a `Kernel`.
class KILN_API CustomKernel {
 public:
  class Impl;
  explicit CustomKernel(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  /// Queues one `run` for each index of the grid, and returns how many launches that took.
  /// `Arguments` has a member `GridMap grid`, which this fills in; its pointers are not checked.
  /// Throws, with nothing queued, if the grid cannot fit by the means that it allows.
  template <class Arguments>
  std::int64_t launch(Arguments arguments, const CustomGrid& grid, Stream stream = nullptr) const {
    static_assert(std::is_trivially_copyable_v<Arguments>, "the device gets a copy of the bytes");
    return launch_bytes(&arguments, sizeof(arguments), arguments.grid, grid, stream);
  }

  const TargetInfo& target() const;
  const BinaryInfo& binary() const;
  /// Throws `unavailable` for a kernel of a target that this machine lacks, as `launch` does.
  const std::shared_ptr<Context>& context() const;

 private:
  std::int64_t launch_bytes(const void* arguments, std::size_t bytes, GridMap& map,
                            const CustomGrid& grid, Stream stream) const;

  std::shared_ptr<const Impl> impl_;
};

}  // namespace kiln
