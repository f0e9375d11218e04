#pragma once

#include <span>
#include <string>
#include <string_view>

namespace kiln {

/// XXH3-128 as 32 hex digits. Each part is preceded by its length, as 8 little-endian bytes, so
/// moving a byte from one part to the next changes the result.
std::string digest(std::span<const std::string_view> parts);

inline std::string digest(std::initializer_list<std::string_view> parts) {
  return digest(std::span(parts.begin(), parts.size()));
}

}  // namespace kiln
