// Checks on one tensor of a launch. None allocates unless it throws.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>

#include "kiln/tensor.h"

namespace kiln {

/// An extent that `TensorCheck::shape` leaves free.
inline constexpr std::int64_t any_extent = -1;

/// Each method throws an error that names the tensor, and returns `*this`.
class TensorCheck {
 public:
  /// The tensor must be given, well formed, and on `device`.
  TensorCheck(const char* name, const Tensor& tensor, Device device);

  const TensorCheck& dtype(DType one) const { return dtype(one, one); }
  const TensorCheck& dtype(DType one, DType other) const;

  /// `axes` names them for the message, as in "batch, tokens". Each extent must fit an int.
  const TensorCheck& shape(std::span<const std::int64_t> extents, const char* axes) const;
  const TensorCheck& shape(std::initializer_list<std::int64_t> extents, const char* axes) const {
    return shape(std::span(extents.begin(), extents.size()), axes);
  }

  /// The last axis has a stride of 1.
  const TensorCheck& rows() const;
  /// No element has two indices, as in a broadcast.
  const TensorCheck& writable() const;
  /// Rows start on multiples of `row_alignment`; with `forwards`, no stride is negative.
  const TensorCheck& aligned(bool forwards) const;
  /// Rows start on multiples of so many bytes, whatever the kernel.
  const TensorCheck& aligned_to(int bytes) const;

 private:
  const char* name_;
  const Tensor& tensor_;
};

/// The bytes on which rows must start for the widest accesses: 16, or 8 for FP8 rows that end on 8.
int row_alignment(const Tensor& tensor);

/// Whether every row does.
bool rows_aligned(const Tensor& tensor);

}  // namespace kiln
