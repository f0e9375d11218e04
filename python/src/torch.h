// What a call asks of PyTorch's tensors, with no Python frame. kiln/_frameworks.py has the rest.
#pragma once

#include <cstddef>
#include <cstdint>

#include "python/src/convert.h"

namespace kiln::python {

class Torch {
 public:
  /// Given PyTorch's framework. The result lasts as long as the process.
  static const Torch& behind(nb::handle framework) {
    if (known_ == nullptr) known_ = new Torch(framework);
    return *known_;
  }

  /// Null unless the object is a `torch.Tensor` of no subclass, and one has been seen before.
  static const Torch* of_plain(nb::handle object) {
    return known_ != nullptr && object.type().is(known_->tensor_) ? known_ : nullptr;
  }

  nb::handle framework() const { return framework_; }

  /// Whether a plain tensor's memory is all that there is to it.
  bool is_ordinary(nb::handle tensor) const {
    return tensor.attr(requires_grad_).is(nb::handle(Py_False)) &&
           tensor.attr(is_neg_)().is(nb::handle(Py_False));
  }

  /// A view can outlive or outgrow it.
  struct Storage {
    std::uintptr_t address;
    std::size_t bytes;
  };

  Storage storage(nb::handle tensor) const {
    const nb::object storage = tensor.attr(untyped_storage_)();
    return {nb::cast<std::uintptr_t>(storage.attr(data_ptr_)()),
            nb::cast<std::size_t>(storage.attr(nbytes_)())};
  }

  /// Row-major, even if the tensor is not.
  nb::object empty_like(nb::handle tensor, bool is_row_major) const {
    if (is_row_major) return empty_like_(tensor);
    return empty_like_(tensor, nb::arg("memory_format") = row_major_);
  }

 private:
  explicit Torch(nb::handle framework)
      : framework_(nb::borrow(framework)),
        tensor_(framework.attr("torch").attr("Tensor")),
        empty_like_(framework.attr("torch").attr("empty_like")),
        row_major_(framework.attr("torch").attr("contiguous_format")) {}

  static inline const Torch* known_ = nullptr;

  nb::object framework_, tensor_, empty_like_, row_major_;
  nb::handle requires_grad_ = interned("requires_grad"), is_neg_ = interned("is_neg"),
             untyped_storage_ = interned("untyped_storage"), data_ptr_ = interned("data_ptr"),
             nbytes_ = interned("nbytes");
};

}  // namespace kiln::python
