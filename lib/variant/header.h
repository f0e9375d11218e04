#pragma once

#include <string>

#include "kiln/target.h"
#include "kiln/variant.h"

namespace kiln {

/// Qualified, since a program's own parameter may have the name of a type.
inline std::string device_type(DType dtype) {
  if (dtype == DType::int32) return "int";
  if (dtype == DType::boolean) return "bool";
  if (dtype == DType::uint8) return "unsigned char";
  return "::kiln::device::" + std::string(dtype == DType::int64 ? "i64" : name(dtype));
}

/// Defines `variant::Given`, which has the members that common/variant_hooks.h asks for. A compiler
/// reports a mistake in a text by its own line, in a file named after it. Throws for a text
/// that would compile, and mean something else than it seems to.
Header variant_header(Variant variant);

}  // namespace kiln
