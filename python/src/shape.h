// Shapes and their fields, from and to Python's values.
#pragma once

#include "base/shape_fields.h"
#include "python/src/bound_variant.h"

namespace kiln::python {

template <class T>
T read_field(const ShapeField& field, nb::handle value) {
  if constexpr (std::is_same_v<T, std::int64_t>) {
    return convert<T>(field.name, value, "an integer");
  } else if constexpr (std::is_same_v<T, bool>) {
    return to_flag(field.name, value);
  } else if constexpr (std::is_same_v<T, Variant>) {
    return read_variant(value);
  } else {
    return value.is_none() && !std::is_enum_v<T> ? T() : parse_field<T>(to_text(field.name, value));
  }
}

/// From those of a `kiln.Shape`. A graph holds its variant as "variant_json".
inline Shape read_shape(const nb::dict& fields) {
  Shape shape;
  const auto read = [&]<class T>(ShapeField field, T& value) {
    value = read_field<T>(field, fields[field.name]);
  };
  for_each_shape_field(read, shape);
  if (fields.contains("variant_json")) {
    const std::string json = to_text("variant_json", fields["variant_json"]);
    if (!json.empty()) shape.variant = Variant::from_json(json);
  }
  return shape;
}

/// All but the variant, whose values only Python has.
inline nb::dict shape_fields(const Shape& shape) {
  nb::dict fields;
  const auto write = [&]<class T>(ShapeField field, const T& value) {
    if constexpr (!std::is_same_v<T, Variant>) fields[field.name] = spelled(value);
  };
  for_each_shape_field(write, shape);
  return fields;
}

}  // namespace kiln::python
