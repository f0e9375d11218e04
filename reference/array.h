// Elements of host tensors, as doubles. The conversions share no code with the kernels'.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "kiln/tensor.h"

namespace kiln::reference {

/// Axes past a tensor's rank must be 0.
using Index = std::array<std::int64_t, Tensor::max_rank>;

inline void* address(const Tensor& tensor, const Index& index) {
  std::int64_t offset = 0;
  for (int axis = 0; axis < tensor.rank; ++axis) offset += index[axis] * tensor.strides[axis];
  return static_cast<std::byte*>(tensor.data) + offset * std::int64_t(size_of(tensor.dtype));
}

/// To the finite range of a narrow floating-point type.
double saturate(double value, DType dtype);

/// An element of `fp4` is its byte.
double read(const Tensor& tensor, const Index& index);
/// Rounds to the nearest value, ties to even. FP8 saturates.
void write(const Tensor& tensor, const Index& index, double value);

/// The elements along the last axis.
std::vector<double> read_row(const Tensor& tensor, const Index& index);
/// The same, into memory that a loop can use again.
void read_row(const Tensor& tensor, Index index, std::vector<double>& row);

/// Calls `visit(index)` for each element, in row-major order.
template <class Visit>
void for_each_index(const Tensor& tensor, Visit visit) {
  if (!tensor || tensor.empty()) return;
  for (Index index{};;) {
    visit(static_cast<const Index&>(index));
    int axis = tensor.rank - 1;
    for (; axis >= 0 && ++index[axis] == tensor.shape[axis]; --axis) index[axis] = 0;
    if (axis < 0) return;
  }
}

/// Sets each element to `value(index)`.
template <class Value>
void generate(const Tensor& tensor, Value value) {
  for_each_index(tensor, [&](const Index& index) { write(tensor, index, double(value(index))); });
}

inline void fill(const Tensor& tensor, double value) {
  generate(tensor, [=](const Index&) { return value; });
}

/// A view of `count` positions along `axis`, from `first`.
Tensor slice(Tensor tensor, int axis, std::int64_t first, std::int64_t count);

/// A view with two axes exchanged.
Tensor transpose(Tensor tensor, int one, int other);

}  // namespace kiln::reference
