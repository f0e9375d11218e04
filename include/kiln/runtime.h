#pragma once

#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/custom.h"
#include "kiln/kernel.h"
#include "kiln/options.h"
#include "kiln/prewarm.h"
#include "kiln/target.h"
#include "kiln/tuning.h"

namespace kiln {

/// The library's version, such as "0.1.0".
KILN_API std::string_view version();

struct KernelOptions {
  /// A name from `Runtime::targets`, or that of another GPU, such as "sm_110" or "gfx950". If
  /// empty: the target of `device`.
  std::string target{};
  /// If not given: the calling thread's current GPU, else the CPU.
  std::optional<Device> device{};
  /// Forces a kernel: "hopper", "tile", "warp" or "cpu". Knobs may follow, as in
  /// "tile:keys=64". Throws, with the reason, if it cannot serve. If empty: the tuned or default.
  std::string prefill{};
  /// Likewise for decode: "tile", "block", "warp" or "cpu". For a dense shape that never has few
  /// queries, "none" spares the decode and merge binaries.
  std::string decode{};
};

/// Targets, a cache on disk and a memo of loaded kernels. Safe to use from many threads. Making one
/// touches neither a GPU nor the disk.
class KILN_API Runtime {
 public:
  explicit Runtime(RuntimeOptions options = {});
  /// Waits for what `get_kernel_async` has begun, so those futures still get their kernels.
  ~Runtime();
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  /// From the memo, else the cache, else the compiler. For a named target that this machine lacks,
  /// the binaries are compiled and cached, no driver is started, and the result cannot launch.
  Kernel get_kernel(const Shape& shape, DType dtype, const KernelOptions& options = {});
  /// `get_kernel` for the device that is current now, on a thread of Kiln's. The future gives the
  /// kernel or the error; dropping it neither waits nor cancels. For a memo hit it is ready at
  /// once.
  std::future<Kernel> get_kernel_async(const Shape& shape, DType dtype,
                                       const KernelOptions& options = {});
  MergeKernel get_merge_kernel(DType dtype, const KernelOptions& options = {});
  /// For rows of type `dtype`, of any shape.
  QuantizeKernel get_quantize_kernel(DType dtype, const KernelOptions& options = {});
  /// For the caches of a paged shape without RoPE, and rows of type `dtype`. Its binary is one of
  /// those that `get_kernel` has for that shape. It serves any count of heads.
  WriteKernel get_write_kernel(const Shape& shape, DType dtype, const KernelOptions& options = {});
  /// Likewise for a program's own template; of `options`, only the target and device matter. Even a
  /// hit digests the source, so keep the result. A `compile` error holds the compiler's log.
  CustomKernel get_custom_kernel(const KernelTemplate& kernel, const KernelOptions& options = {});

  /// Fills the cache for `get_kernel`, tuned or not. Loads nothing and starts no driver, so the
  /// process may fork afterwards. Waits for its writes to the remote tier. Throws `cache` if the
  /// cache cannot be written, or did not keep a binary.
  std::vector<BinaryInfo> prewarm(const Shape& shape, DType dtype,
                                  const KernelOptions& options = {});
  /// Likewise for many, as from `plan_prewarm`. A kernel that fails is in the report, and stops no
  /// other.
  PrewarmReport prewarm(const std::vector<KernelRequest>& kernels,
                        const PrewarmOptions& options = {});

  /// What is stored for the shape on the model of device that `get_kernel` would use, if this
  /// release can apply it. Of `options`, only the target and device matter; it must be there.
  std::optional<Tuning> tuning(const Shape& shape, DType dtype, const KernelOptions& options = {});
  /// Replaces that, once its binaries are in the cache. Throws if they cannot be made, or the cache
  /// written. This runtime then loads each kernel anew; others keep those that they have loaded.
  void set_tuning(const Shape& shape, DType dtype, const Tuning& tuning,
                  const KernelOptions& options = {});

  /// The target that `get_kernel` would use. Starts no driver.
  std::shared_ptr<Target> target(const KernelOptions& options = {}) const;
  /// The usual ones, those of this machine's GPUs, and those that were named or added.
  std::vector<std::shared_ptr<Target>> targets() const;
  /// Such as "CUDA 12.4", for a built-in target whose GPU this machine has. Otherwise empty.
  static std::string driver(const Target& target);
  /// Throws if its name is taken.
  void add_target(std::shared_ptr<Target> target);

  Stats stats() const;
  /// With the environment applied.
  const RuntimeOptions& options() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// Made from the environment on first use, and never destroyed.
KILN_API Runtime& default_runtime();

inline Kernel get_kernel(const Shape& shape, DType dtype, const KernelOptions& options = {}) {
  return default_runtime().get_kernel(shape, dtype, options);
}

inline std::future<Kernel> get_kernel_async(const Shape& shape, DType dtype,
                                            const KernelOptions& options = {}) {
  return default_runtime().get_kernel_async(shape, dtype, options);
}

inline PrewarmReport prewarm(const std::vector<KernelRequest>& kernels,
                             const PrewarmOptions& options = {}) {
  return default_runtime().prewarm(kernels, options);
}

inline MergeKernel get_merge_kernel(DType dtype, const KernelOptions& options = {}) {
  return default_runtime().get_merge_kernel(dtype, options);
}

inline QuantizeKernel get_quantize_kernel(DType dtype, const KernelOptions& options = {}) {
  return default_runtime().get_quantize_kernel(dtype, options);
}

inline WriteKernel get_write_kernel(const Shape& shape, DType dtype,
                                    const KernelOptions& options = {}) {
  return default_runtime().get_write_kernel(shape, dtype, options);
}

inline CustomKernel get_custom_kernel(const KernelTemplate& kernel,
                                      const KernelOptions& options = {}) {
  return default_runtime().get_custom_kernel(kernel, options);
}

}  // namespace kiln
