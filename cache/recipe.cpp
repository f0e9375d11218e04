#include "cache/recipe.h"

#include <fmt/ranges.h>

#include <map>
#include <vector>

#include "base/text.h"
#include "kiln/runtime.h"

namespace kiln::cache {
namespace {

constexpr std::string_view release_part = "release", absent_part = "none";

struct Sides {
  std::string_view here = absent_part, there = absent_part;
};

using RecipeParts = std::map<std::string_view, Sides>;

RecipeParts side_by_side(std::string_view here, std::string_view there) {
  RecipeParts parts;
  for (const auto& [text, side] : {std::pair{here, &Sides::here}, {there, &Sides::there}}) {
    for (const std::string_view line : split(text, '\n')) {
      const auto [name, value] = cut(line, '\t');
      parts[name].*side = value;
    }
  }
  return parts;
}

/// Whether the source has changed since an entry of another release was made. If it has not, that
/// entry serves as this release's would.
bool source_has_changed(const CacheEntry& wanted, const Packed& other, RecipeParts& parts) {
  const auto edited = [](const auto& part) {
    const auto& [here, there] = part.second;
    return part.first.starts_with("header ") && here != there && here != absent_part &&
           there != absent_part;
  };
  const bool same_request = wanted.target == other.entry.target &&
                            wanted.shape == other.entry.shape &&
                            parts["options"].here == parts["options"].there;
  // An entry of the first format has no recipe.
  return other.recipe.empty() || same_request || std::ranges::any_of(parts, edited);
}

struct Comparison {
  bool outdated = false;                   ///< Another release made it, from other source.
  std::vector<std::string> differences{};  ///< Apart from that.
};

Comparison compare_entry(const CacheEntry& wanted, const Recipe& recipe, const Packed& other) {
  Comparison result;
  const auto compare = [&](std::string_view name, std::string_view here, std::string_view there) {
    if (here == there) return;
    result.differences.push_back(fmt::format("{} ({} here, {} there)", name, here, there));
  };
  // With no compiler, any toolchain would have done.
  if (!wanted.toolchain.empty()) compare("toolchain", wanted.toolchain, other.entry.toolchain);
  compare("target", wanted.target, other.entry.target);
  if (wanted.kernel_key == other.entry.kernel_key) return result;

  RecipeParts parts = side_by_side(recipe.text, other.recipe);
  result.outdated =
      parts[release_part].there != version() && source_has_changed(wanted, other, parts);
  parts.erase(release_part);
  if (result.outdated) {
    // Its recipe need not mean what this one does.
    compare("shape", wanted.shape, other.entry.shape);
    return result;
  }
  for (const auto& [name, sides] : parts) compare(name, sides.here, sides.there);
  if (result.differences.empty()) result.differences.emplace_back("the source");
  return result;
}

std::string abridged(std::vector<std::string> differences) {
  if (constexpr std::size_t most = 8; differences.size() > most + 1) {
    differences[most] = fmt::format("{} more", differences.size() - most);
    differences.resize(most + 1);
  }
  return fmt::to_string(fmt::join(differences, ", "));
}

}  // namespace

std::string Recipe::stamped() const {
  Recipe stored = *this;
  stored.add(release_part, version());
  return stored.text;
}

std::string explain_miss(const CacheEntry& wanted, const Recipe& recipe,
                         std::span<const Packed> others, std::span<const std::string> places) {
  if (others.empty()) return "there is no entry of this kernel to compare it with";
  std::vector<Comparison> all;
  for (const Packed& other : others) all.push_back(compare_entry(wanted, recipe, other));
  const auto nearest = std::ranges::min_element(
      all, {}, [](const Comparison& c) { return std::pair(c.differences.size(), c.outdated); });
  const std::size_t index = nearest - all.begin();
  const std::string& key = others[index].entry.key;
  const std::string differences = abridged(nearest->differences);

  if (nearest->outdated) {
    return fmt::format(
        "the nearest entry, {}{}, was made by another release of Kiln, and that is why it cannot "
        "serve: this release writes the kernel differently{}",
        key, places.empty() ? "" : " in " + places[index],
        differences.empty() ? "" : "; it also differs in " + differences);
  }
  if (differences.empty()) return "its entry could not be used";
  return fmt::format("the nearest entry, {}, differs in {}", key, differences);
}

}  // namespace kiln::cache
