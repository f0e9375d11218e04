#pragma once

#include "kiln/custom.h"
#include "kiln/external.h"
#include "kiln/kernel.h"
#include "lib/kernels/host.h"
#include "lib/launch/stage.h"
#include "lib/shape/problem.h"
#include "lib/targets/site.h"

namespace kiln {

class Kernel::Impl {
 public:
  Problem problem;
  Site site;
  Selection kernels;  ///< In the order of their phases.
  bool check_indices;
  std::vector<Stage> stages{};  ///< One for each of `kernels`.
  std::vector<BinaryInfo> binaries{};
  /// In place of `kernels` and the stages. After `site`, so that it is destroyed first.
  std::unique_ptr<const ExternalKernel> external{};

  /// True also where the device is missing, and `external` therefore null.
  bool is_external() const { return binaries.empty(); }
};

/// Lets each stage plan a launch of valid arguments, which follows or fills `schedule`.
Launch plan(const Kernel::Impl& kernel, const Arguments& arguments, const LaunchBounds& bounds,
            std::size_t room, Stream stream, const Schedule& schedule);

/// Throws unless the schedule of its arguments was made for a call like this.
void check_schedule(const Launch& launch);

class WriteKernel::Impl {
 public:
  Problem problem;
  Site site;
  Stage stage;
};

/// A kernel that serves tensors of one type, and of any shape.
struct ShapelessKernel {
  DType dtype;
  Site site;
  Stage stage;
};

class MergeKernel::Impl : public ShapelessKernel {};
class QuantizeKernel::Impl : public ShapelessKernel {};

class CustomKernel::Impl {
 public:
  Site site;
  Stage stage;
  BinaryInfo binary;
  std::size_t argument_bytes;
};

}  // namespace kiln
