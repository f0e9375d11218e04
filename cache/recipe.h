#pragma once

#include <span>
#include <string>
#include <string_view>

#include "cache/entry.h"

namespace kiln::cache {

/// The named things that went into a key. It serves only to explain a miss.
struct Recipe {
  void add(std::string_view name, std::string_view value) {
    text.append(name).append("\t").append(value).append("\n");
  }

  std::string text{};
};

/// Says how the nearest of `others` differs from the entry that was wanted.
std::string explain_miss(const CacheEntry& wanted, const Recipe& recipe,
                         std::span<const Packed> others);

}  // namespace kiln::cache
