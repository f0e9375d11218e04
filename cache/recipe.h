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

  /// As it is stored: with the release of Kiln that made the entry.
  std::string stamped() const;

  std::string text{};
};

/// Says how the nearest of `others` differs from the entry that was wanted, or that it was made by
/// another release if that is the cause. `places` may say where each of them lies.
std::string explain_miss(const CacheEntry& wanted, const Recipe& recipe,
                         std::span<const Packed> others, std::span<const std::string> places = {});

}  // namespace kiln::cache
