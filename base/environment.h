#pragma once

#include <cstdlib>
#include <string>

namespace kiln {

/// Empty if the variable is not set.
inline std::string environment(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

}  // namespace kiln
