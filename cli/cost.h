// What a run will take, worked out before anything is compiled or allocated.
#pragma once

#include <cstdint>
#include <span>

#include "reference/workload.h"

namespace kiln::cli {

/// A batch of sequences that all have the same lengths.
struct Sizes {
  std::int64_t batch;
  reference::Lengths lengths;
  Window visible;  ///< The mask, as a window.
  int num_splits;
  std::int64_t entries = 0, list_heads = 1;  ///< Of the lists of a query, if it has any.
  bool latent = false;
};

/// Of one launch. Doubles, since sizes from a command line can overflow any integer.
struct Cost {
  double flops;     ///< Two for each multiplication, over the visible pairs alone.
  double kv_bytes;  ///< Of the keys and values that some query sees.
};

/// `shape` is normalised.
Cost launch_cost(const Shape& shape, const Sizes& sizes);

/// Likewise for all the batches in one launch, with `padding` more rows of q. Throws
/// `invalid_argument` if the tensors would not fit in this machine's memory, or if one launch would
/// take that kind of device more than some minutes.
Cost affordable_cost(const Shape& shape, DType dtype, std::span<const Sizes> sizes,
                     DeviceKind device, std::int64_t padding = 0);

}  // namespace kiln::cli
