// One body of tests for every target, and for every kernel that can be forced on it.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "kiln/kiln.h"
#include "reference/attention.h"
#include "reference/trial.h"
#include "reference/workload.h"

namespace kiln::test {

using reference::Call;
using reference::Index;
using reference::Lengths;
using reference::Workload;

struct Backend {
  std::string name;
  KernelOptions options;
  bool slow = false;  ///< Emulated, or KILN_TEST_SLOW is set, as for racecheck: cases shrink.
  /// Else the prefill kernel takes all dense cases, however few their queries.
  bool decodes_dense = false;
};

inline std::ostream& operator<<(std::ostream& out, const Backend& backend) {
  return out << backend.name;
}

/// The CPU and the emulator, and the GPU if there is one.
std::vector<Backend> backends();

/// The default runtime, with the emulator's targets.
Runtime& runtime();

/// Throws if a forced kernel cannot take the shape.
Kernel kernel_for(const Backend& backend, const Shape& shape, DType dtype);

/// Whether a forced kernel cannot take the shape, such as fp32 on a matrix unit. If so, the test is
/// marked as skipped, with the reason, and may go on with its other shapes.
bool skips(const Backend& backend, const Workload& workload);

/// Launches, and returns the call as it is afterwards. Fails the test if anything was written but
/// the outputs and the appended rows.
Call run(const Backend& backend, const Call& call);

testing::AssertionResult matches_reference(const Call& result, std::int64_t max_rows = INT64_MAX);

/// Whether every element has the same value in both.
testing::AssertionResult identical(const Tensor& one, const Tensor& other, bool nan_is_nan = false);

/// Whether every element is `value`, to the accuracy that is promised for its type.
testing::AssertionResult all_near(const Tensor& tensor, double value);

/// The shape that most tests share, so that they share binaries: 4/2 heads of 128, pages of 16.
Workload standard(Topology topology, Mask mask, std::vector<Lengths> sequences);

inline constexpr std::array topologies{Topology::dense, Topology::varlen, Topology::paged};

/// A paged sequence with this many queries is prefilled, not decoded.
inline constexpr std::int64_t prefilled = 17;

/// Sets every value of key `j` of the first sequence to `value(j)`, in `call.arguments.k` or `.v`.
void set_keys(const Call& call, const Tensor& tensor,
              const std::function<double(std::int64_t)>& value);

/// The rows of `count` queries of the first sequence, in `out` or `lse`.
Tensor queries(const Call& call, const Tensor& tensor, std::int64_t first, std::int64_t count);

class Conformance : public testing::TestWithParam<Backend> {
 protected:
  static Call run(const Call& call) { return test::run(GetParam(), call); }

  static testing::AssertionResult is_right(const Workload& workload,
                                           std::int64_t max_rows = INT64_MAX) {
    return matches_reference(run(make_call(workload)), max_rows);
  }
};

}  // namespace kiln::test
