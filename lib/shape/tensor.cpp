#include "kiln/tensor.h"

#include <algorithm>

#include "base/fail.h"

namespace kiln {

Tensor Tensor::contiguous(const void* data, DType dtype, Device device,
                          std::initializer_list<std::int64_t> shape) {
  if (shape.size() == 0 || shape.size() > max_rank) {
    reject("a tensor has 1 to {} axes, not {}", max_rank, shape.size());
  }
  Tensor tensor{const_cast<void*>(data), dtype, device, int(shape.size())};
  std::ranges::copy(shape, tensor.shape.begin());
  std::int64_t stride = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    tensor.strides[axis] = stride;
    if (__builtin_mul_overflow(stride, tensor.shape[axis], &stride)) {
      reject("a tensor of this shape has more than 2^63 elements");
    }
  }
  return tensor;
}

}  // namespace kiln
