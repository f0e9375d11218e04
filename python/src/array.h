#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <optional>
#include <span>

#include "kiln/tensor.h"
#include "python/src/convert.h"

namespace kiln::python {

/// Finds `kiln._frameworks`, which knows each library of arrays. Call it before making an `Array`.
void load_frameworks();

/// A Python tensor, and a view of its memory that lasts as long as this does. Needs the GIL.
class Array {
 public:
  /// `name` is for errors, and must outlive this. A tensor with no axis is seen as one of shape
  /// `[1]`.
  Array(const char* name, nb::handle object, bool written);

  /// The type and shape of a tensor that is not going to be read.
  static Tensor describe(const char* name, nb::handle object);

  /// A new row-major array of the same kind, on the same device.
  Array empty(const char* name, std::span<const std::int64_t> shape, DType dtype) const;

  /// On the framework's current stream. The shapes must match.
  void assign(const Array& from) const { object_[nb::ellipsis()] = from.object_; }
  /// Tells the framework that a launch is going to change this.
  void mark_written() const;

  /// The framework's current stream on this array's GPU, if it has such a thing.
  std::optional<Stream> current_stream() const;
  /// Makes `stream` wait for the work that the framework has queued on this array.
  void hand_to(Stream stream) const;

  bool same_kind(const Array& other) const { return framework_.is(other.framework_); }
  const char* name() const { return name_; }
  const nb::object& object() const { return object_; }
  const Tensor& tensor() const { return tensor_; }

 private:
  Array(const char* name, nb::object object, nb::object framework)
      : name_(name), object_(std::move(object)), framework_(std::move(framework)) {}

  nb::dlpack::dltensor share(nb::handle exported, bool written);
  /// A short cut for most of PyTorch's tensors. False if it does not apply.
  bool import_ordinary();
  void import(bool written);
  nb::object allocate(const char* name, std::span<const std::int64_t> shape, DType dtype) const;
  void adopt(const nb::dlpack::dltensor& view, std::optional<DType> dtype);
  [[noreturn]] void refuse_for(const nb::python_error& error) const;

  const char* name_;
  nb::object object_, framework_;
  nb::ndarray<nb::ro> memory_;
  Tensor tensor_;
};

inline std::span<const std::int64_t> extents(const Tensor& tensor) {
  return std::span(tensor.shape).first(tensor.rank);
}

}  // namespace kiln::python
