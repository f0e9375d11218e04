#include "lib/c/request.h"

#include "base/shape_fields.h"
#include "lib/c/handles.h"
#include "lib/c/sized.h"
#include "lib/c/values.h"

namespace kiln::c {

namespace {

static_assert(member_count<kiln_shape>() == shape_field_count + 3,
              "besides struct_size, dtype and reserved");

/// Nothing for 0, the default.
template <class T>
std::optional<T> to_field(const ShapeField& field, auto value) {
  if (value == decltype(value){}) return std::nullopt;
  if constexpr (std::is_same_v<T, Variant>) {
    return value->variant;
  } else if constexpr (std::is_same_v<T, bool>) {
    return to_switch(field.name, value);
  } else if constexpr (std::is_same_v<T, std::optional<DType>>) {
    return std::make_optional(to_enum<DType>(field.name, value));
  } else if constexpr (std::is_enum_v<T>) {
    return to_enum<T>(field.name, value);
  } else {
    return value;
  }
}

}  // namespace

DType require_dtype(kiln_dtype dtype) {
  if (const auto given = to_enum<DType>("dtype", dtype)) return *given;
  reject("dtype is not set; use one of the KILN_DTYPE_* constants");
}

Shape to_shape(const kiln_shape& given) {
  require_zero("reserved", given.reserved);
  Shape shape;
  const auto convert = []<class T>(ShapeField field, T& to, auto from) {
    to = to_field<T>(field, from).value_or(T{});
  };
  for_each_shape_field(convert, shape, given);
  return shape;
}

ShapeChoices to_choices(const kiln_shape& given) {
  require_zero("reserved", given.reserved);
  ShapeChoices choices;
  const auto convert = []<class T>(ShapeField field, std::vector<T>& to, auto from) {
    if (const std::optional<T> value = to_field<T>(field, from)) to.push_back(*value);
  };
  for_each_typed_field(convert, choices, given);
  return choices;
}

KernelOptions to_kernel_options(const char* name, const kiln_kernel_options* options) {
  if (options == nullptr) return {};
  const kiln_kernel_options given = read_sized(name, options);
  return {.target = to_text(given.target),
          .device = to_device(given.device),
          .prefill = to_text(given.prefill),
          .decode = to_text(given.decode)};
}

}  // namespace kiln::c
