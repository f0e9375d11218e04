// DLPack's C exchange API, which describes a tensor with no capsule and no allocation.
#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>

#include "python/src/convert.h"

namespace kiln::python {

/// The layout of `DLPackExchangeAPI`. Neither nanobind nor Debian's DLPack declares it yet.
struct ExchangeApi {
  std::uint32_t major, minor;
  const void* previous;
  const void* owning_functions[3];
  /// May be null. The result points into the object. If not 0, a Python error is set.
  int (*describe)(void* object, nb::dlpack::dltensor* result);
};

/// False if the object's type does not offer it.
inline bool describe_by_exchange(nb::handle object, nb::dlpack::dltensor& result) {
  static const nb::handle name = interned("__dlpack_c_exchange_api__");
  constexpr const char* label = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(object.type(), name, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), label) == 0) return false;
  const auto& api = *static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), label));
  if (api.major != 1 || api.describe == nullptr) return false;
  if (api.describe(object.ptr(), &result) != 0) throw nb::python_error();
  return true;
}

}  // namespace kiln::python
