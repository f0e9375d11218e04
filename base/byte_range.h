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

}  // namespace kiln
