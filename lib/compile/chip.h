#pragma once

#include <string>

namespace kiln {

/// What a driver tells of a GPU, with no context on it.
struct Chip {
  std::string name;       ///< Of its target, whether or not Kiln has one.
  int shared_memory = 0;  ///< The most bytes that a block may have.
  std::string driver{};   ///< Such as "CUDA 12.4".
};

}  // namespace kiln
