#pragma once

#include <span>
#include <string_view>

#include "kiln/variant.h"

namespace kiln {

/// Throws for what reads one way in Python or in mathematics, and compiles as something else in
/// C++: such as `0 <= d < 4`, `a = b` or `a // 4`. NVRTC warns of none of these.
void refuse_pitfalls(const char* part, std::string_view text,
                     std::span<const VariantParameter> parameters);

/// Whether a text has that name as a token. Allocates nothing.
bool has_token(std::string_view text, std::string_view name);

}  // namespace kiln
