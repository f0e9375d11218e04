// The seam for a chip that runs attention kernels of its own, and none of Kiln's templates. As in
// kiln/target.h, any method may be called from many threads at once, and fails with a kiln::Error.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "kiln/kernel.h"
#include "kiln/target.h"

namespace kiln {

/// A vendor's attention for one shape on one device. Its target and context outlive it, but it may
/// be destroyed while its launches are still queued.
class KILN_API ExternalKernel {
 public:
  virtual ~ExternalKernel() = default;

  /// The arguments have passed Kiln's checks, hold at least one query, and have the workspace that
  /// `workspace_size` asked for, at any alignment. Rows are aligned only for their elements.
  virtual void launch(const Arguments& arguments, Stream stream) const = 0;

  /// Bytes that are enough for every launch within the bounds, so never fewer for wider ones. Each
  /// launch asks with its own extents; if it is paged, `kv_tokens` is 0.
  virtual std::size_t workspace_size(const LaunchBounds& /*bounds*/) const { return 0; }
};

/// A device that has memory and streams, but loads no binary of Kiln's.
class KILN_API ExternalContext : public Context {
 public:
  int processors() const override { return 1; }
  /// Throws `unavailable`.
  std::shared_ptr<Module> load(const std::string& entry, const Binary& binary) override;
};

/// Of its `info`, attention needs only `name` and `device_kind`.
class KILN_API ExternalTarget : public Target {
 public:
  /// `shape` is normalised, and `context` is one of this target's. The result is memoised for that
  /// context, within `RuntimeOptions::memo_capacity`. Throw `invalid_argument` to decline a shape.
  virtual std::unique_ptr<ExternalKernel> make_kernel(const Shape& shape, DType dtype,
                                                      Context& context) = 0;

  /// Unless this is true, a shape that has a variant is refused before `make_kernel`.
  virtual bool takes_variants() const { return false; }

  /// Throws `unavailable`, and so therefore do `get_merge_kernel` and `get_custom_kernel`.
  Compiler& compiler() override;
};

}  // namespace kiln
