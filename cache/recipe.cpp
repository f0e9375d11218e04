#include "cache/recipe.h"

#include <fmt/ranges.h>

#include <map>
#include <vector>

#include "lib/base/text.h"

namespace kiln::cache {
namespace {

std::vector<std::string> differences(const CacheEntry& wanted, const Recipe& recipe,
                                     const Packed& other) {
  std::vector<std::string> found;
  const auto compare = [&](std::string_view name, std::string_view here, std::string_view there) {
    if (here != there) found.push_back(fmt::format("{} ({} here, {} there)", name, here, there));
  };
  // With no compiler, any toolchain would have done.
  if (!wanted.toolchain.empty()) compare("toolchain", wanted.toolchain, other.entry.toolchain);
  compare("target", wanted.target, other.entry.target);
  if (wanted.kernel_key == other.entry.kernel_key) return found;

  struct Values {
    std::string_view here = "none", there = "none";
  };
  std::map<std::string_view, Values> parts;
  const auto read = [&](std::string_view text, std::string_view Values::* side) {
    for (const std::string_view line : split(text, '\n')) {
      const auto [name, value] = cut(line, '\t');
      parts[name].*side = value;
    }
  };
  read(recipe.text, &Values::here);
  read(other.recipe, &Values::there);
  for (const auto& [name, values] : parts) compare(name, values.here, values.there);
  if (found.empty()) found.emplace_back("the source");
  return found;
}

}  // namespace

std::string explain_miss(const CacheEntry& wanted, const Recipe& recipe,
                         std::span<const Packed> others) {
  const Packed* nearest = nullptr;
  std::vector<std::string> fewest;
  for (const Packed& other : others) {
    // An entry of the first format has no recipe.
    if (other.recipe.empty() && other.entry.kernel_key != wanted.kernel_key) continue;
    std::vector<std::string> found = differences(wanted, recipe, other);
    if (nearest != nullptr && found.size() >= fewest.size()) continue;
    nearest = &other;
    fewest = std::move(found);
  }
  if (nearest == nullptr) return "there is no entry of this kernel to compare it with";
  if (fewest.empty()) return "its entry could not be used";
  if (constexpr std::size_t most = 8; fewest.size() > most + 1) {
    fewest[most] = fmt::format("{} more", fewest.size() - most);
    fewest.resize(most + 1);
  }
  return fmt::format("the nearest entry, {}, differs in {}", nearest->entry.key,
                     fmt::join(fewest, ", "));
}

}  // namespace kiln::cache
