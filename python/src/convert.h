// Python values to C++ ones, with errors that name the argument.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <string>
#include <type_traits>
#include <utility>

#include "base/fail.h"

namespace kiln::python {

namespace nb = nanobind;

/// Python finds such a name much sooner than a new string. It is never released: the interpreter
/// may be gone when static objects are destroyed.
inline nb::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

template <class T>
T convert(const char* argument, nb::handle value, const char* expected) {
  // For an integer, nanobind's loose conversion would also take "4" and cut the end off 1.5.
  const bool loose = !std::is_integral_v<T> || PyIndex_Check(value.ptr()) != 0;
  T result{};
  if (!nb::try_cast(value, result, loose)) {
    refuse(argument, "is {:.80}; it must be {}", nb::repr(value).c_str(), expected);
  }
  return result;
}

/// Takes NumPy's booleans and 0 or 1 too, but not text, of which even "no" is true.
inline bool to_flag(const char* argument, nb::handle value) {
  return convert<double>(argument, value, "True or False") != 0;
}

inline std::string to_text(const char* argument, nb::handle value) {
  return convert<std::string>(argument, value, "a string");
}

}  // namespace kiln::python
