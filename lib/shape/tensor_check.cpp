#include "lib/shape/tensor_check.h"

#include <fmt/ranges.h>

#include <vector>

#include "base/fail.h"
#include "lib/shape/overlap.h"

namespace kiln {
namespace {

std::string listed(std::span<const std::int64_t> values, bool extents) {
  std::vector<std::string> texts;
  for (const std::int64_t value : values) {
    texts.push_back(extents && value == any_extent ? "*" : std::to_string(value));
  }
  return fmt::format("[{}]", fmt::join(texts, ", "));
}

std::string shape_of(const Tensor& t) { return listed(std::span(t.shape).first(t.rank), false); }
std::string strides_of(const Tensor& t) {
  return listed(std::span(t.strides).first(t.rank), false);
}

bool rows_start_on(const Tensor& tensor, int bytes) {
  if (tensor.empty()) return true;
  auto bits = reinterpret_cast<std::uintptr_t>(tensor.data);
  for (int axis = 0; axis + 1 < tensor.rank; ++axis) {
    if (tensor.shape[axis] > 1) bits |= tensor.strides[axis] * size_of(tensor.dtype);
  }
  return (bits & (bytes - 1)) == 0;
}

}  // namespace

TensorCheck::TensorCheck(const char* name, const Tensor& tensor, Device device)
    : name_(name), tensor_(tensor) {
  if (!tensor) refuse(name_, "is missing");
  if (tensor.rank < 0 || tensor.rank > Tensor::max_rank) {
    refuse(name_, "has {} axes; the most is {}", tensor.rank, Tensor::max_rank);
  }
  if (tensor.device != device) {
    refuse(name_, "is on {}, but the kernel is for {}; move it, or get a kernel for its device",
           to_string(tensor.device), to_string(device));
  }
  if (tensor.empty()) return;
  if (tensor.data == nullptr) refuse(name_, "has shape {}, but its data is null", shape_of(tensor));
  if (reinterpret_cast<std::uintptr_t>(tensor.data) % size_of(tensor.dtype) != 0) {
    refuse<ErrorCode::layout>(name_, "is at {}, which is not aligned for {}", fmt::ptr(tensor.data),
                              kiln::name(tensor.dtype));
  }
}

const TensorCheck& TensorCheck::dtype(DType one, DType other) const {
  if (tensor_.dtype == one || tensor_.dtype == other) return *this;
  refuse(name_, "has dtype {}; it must be {}{}{}", name(tensor_.dtype), name(one),
         one == other ? "" : " or ", one == other ? "" : name(other));
}

const TensorCheck& TensorCheck::shape(std::span<const std::int64_t> extents,
                                      const char* axes) const {
  bool matches = tensor_.rank == int(extents.size());
  for (int axis = 0; matches && axis < tensor_.rank; ++axis) {
    const std::int64_t extent = tensor_.shape[axis];
    if (extent < 0 || extent > INT32_MAX) {
      refuse(name_, "has shape {}; each extent must be from 0 to {}", shape_of(tensor_), INT32_MAX);
    }
    matches = extents[axis] == any_extent || extents[axis] == extent;
  }
  if (matches) return *this;
  refuse(name_, "has shape {}; it must be {}, as [{}]", shape_of(tensor_), listed(extents, true),
         axes);
}

const TensorCheck& TensorCheck::rows() const {
  const int last = tensor_.rank - 1;
  if (tensor_.strides[last] == 1 || tensor_.shape[last] == 1 || tensor_.empty()) return *this;
  refuse<ErrorCode::layout>(name_, "has strides {}; the last stride must be 1",
                            strides_of(tensor_));
}

const TensorCheck& TensorCheck::writable() const {
  if (!overlaps_itself(tensor_)) return *this;
  refuse(name_, "is written to, but its strides {} repeat elements", strides_of(tensor_));
}

const TensorCheck& TensorCheck::aligned(bool forwards) const {
  if (!rows_aligned(tensor_)) {
    refuse<ErrorCode::layout>(
        name_,
        "is at {} with strides {}, but this kernel needs each row aligned to {} bytes; copy it, or "
        "force the warp kernel",
        fmt::ptr(tensor_.data), strides_of(tensor_), row_alignment(tensor_));
  }
  for (int axis = 0; forwards && axis < tensor_.rank; ++axis) {
    if (tensor_.strides[axis] < 0 && tensor_.shape[axis] > 1) {
      refuse<ErrorCode::layout>(
          name_,
          "has strides {}, but this kernel takes no negative stride; copy it, or force the warp "
          "kernel",
          strides_of(tensor_));
    }
  }
  return *this;
}

int row_alignment(const Tensor& tensor) {
  return is_fp8(tensor.dtype) && tensor.shape[tensor.rank - 1] % 16 != 0 ? 8 : 16;
}

const TensorCheck& TensorCheck::aligned_to(int bytes) const {
  if (rows_start_on(tensor_, bytes)) return *this;
  refuse<ErrorCode::layout>(name_,
                            "is at {} with strides {}, but each row must be aligned to {} bytes",
                            fmt::ptr(tensor_.data), strides_of(tensor_), bytes);
}

bool rows_aligned(const Tensor& tensor) {
  return !tensor || rows_start_on(tensor, row_alignment(tensor));
}

}  // namespace kiln
