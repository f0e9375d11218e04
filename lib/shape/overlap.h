// Whether strided tensors share memory. Views of one buffer often interleave and share none, as K
// and V do in one cache, so a comparison of address ranges is only the first step.
//
// The general question is a bounded linear Diophantine equation. Layouts that nest take a few
// steps; one so tangled that the search gives up counts as overlapping. Nothing here allocates.
#pragma once

#include <algorithm>

#include "kiln/tensor.h"

namespace kiln {

/// From a tensor's lowest byte to its highest. `last < first` if it has none.
struct ByteRange {
  explicit ByteRange(const Tensor& tensor) {
    if (!tensor || tensor.empty()) return;
    first = reinterpret_cast<std::uintptr_t>(tensor.data);
    last = first + size_of(tensor.dtype) - 1;
    for (int axis = 0; axis < tensor.rank; ++axis) {
      (tensor.strides[axis] < 0 ? first : last) +=
          size_of(tensor.dtype) * tensor.strides[axis] * (tensor.shape[axis] - 1);
    }
  }

  bool meets(const ByteRange& other) const {
    return std::max(first, other.first) <= std::min(last, other.last);
  }

  std::uintptr_t first = 1, last = 0;
};

bool overlap(const Tensor& a, const Tensor& b);

/// Whether two indices lead to one element.
bool overlaps_itself(const Tensor& tensor);

/// Of tensors of one shape.
bool same_elements(const Tensor& a, const Tensor& b);

/// Whether each row of one lies within the other's row of the same index, and meets no other. They
/// have one shape but for the last axis.
bool same_rows(const Tensor& a, const Tensor& b);

}  // namespace kiln
