// Which kernels a shape gets, and why. Choices, sizes and reasons may differ between versions.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kiln/shape.h"
#include "kiln/target.h"

namespace kiln {

/// Whether short sequences go to a decode kernel. Those of varlen are seldom short beside their
/// keys, and only the device could tell.
constexpr bool has_decode(Topology topology) { return topology != Topology::varlen; }
/// Listed keys have one kernel for any count of queries, which counts as the prefill.
constexpr bool shape_has_decode(const Shape& shape) {
  return has_decode(shape.topology) && shape.sparse == Sparse::none;
}

/// There, no sequence of more queries than this is decoded.
inline constexpr int max_decode_queries = 16;

/// As the decode kernel of a dense shape: the prefill kernel takes every launch, uncut.
inline constexpr std::string_view no_decode = "none";

/// A tile parameter that can be set when a kernel is forced, as in "hopper:keys=96:stages=2".
struct Knob {
  std::string name;
  int value = 0;
  std::vector<int> choices{};  ///< Not every combination fits the target.
};

struct ChosenKernel {
  std::string phase;   ///< "prefill", "decode", "merge", "append" or "schedule".
  std::string kernel;  ///< For prefill and decode, the name that `KernelOptions` takes.
  int rows = 0;        ///< Of a tile of queries; 0 if it has none.
  int keys = 0;        ///< Of a tile of keys; likewise.
  int threads = 0;     ///< Of a block.
  int shared_bytes = 0;
  std::vector<Knob> knobs{};
};

struct RejectedKernel {
  std::string phase;
  std::string kernel;
  std::string reason;  ///< For people.
};

/// The kernels that a shape gets on a target, and why it does not get each of the others.
struct Dispatch {
  std::vector<ChosenKernel> chosen;      ///< One for each phase that the shape has.
  std::vector<RejectedKernel> rejected;  ///< By phase, and within one the fastest first.
};

/// What `get_kernel` would choose, or the error that it would give. Pure: it needs no compiler or
/// device. `prefill` and `decode` force a kernel, as in `KernelOptions`. It says nothing of an
/// `ExternalTarget`, which chooses for itself.
KILN_API Dispatch explain_dispatch(const Shape& shape, DType dtype, const TargetInfo& target,
                                   std::string_view prefill = {}, std::string_view decode = {});

}  // namespace kiln
