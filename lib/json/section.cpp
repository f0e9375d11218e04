#include "lib/json/section.h"

#include <fmt/ranges.h>

#include <charconv>
#include <cmath>

#include "base/text.h"

namespace kiln::warm {
namespace {

/// NaN if it is no number.
double number_in(const Entry& entry) {
  if (entry.value.is_number()) return entry.value.get<double>();
  if (!entry.value.is_string()) return NAN;
  const std::string text = entry.word();
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && *end == '\0' ? number : NAN;
}

}  // namespace

std::int64_t Entry::integer(std::int64_t least) const {
  const double number = number_in(*this);
  if (number != std::floor(number) || number < double(least) || number > INT32_MAX) {
    must_be(fmt::format("a whole number from {} to {}", least, INT32_MAX));
  }
  return std::int64_t(number);
}

bool Entry::flag() const {
  const std::string text = value.is_string() ? word() : shown(value);
  if (text == "true" || number_in(*this) == 1) return true;
  if (text == "false" || number_in(*this) == 0) return false;
  must_be("true or false");
}

bool Entry::positive() const {
  if (value.is_boolean()) return value.get<bool>();
  const double number = number_in(*this);
  if (std::isnan(number)) must_be("a number");
  return number > 0 && std::isfinite(number);
}

std::string Entry::text() const {
  if (!value.is_string()) must_be("a string");
  std::string text(trimmed(value.get_ref<const std::string&>()));
  // Names reach messages and command lines.
  const auto control = [](unsigned char c) { return c < ' '; };
  if (text.size() > 200 || std::ranges::any_of(text, control)) must_be("a name");
  return text;
}

std::string Entry::word() const { return lowered(text()); }

std::optional<DType> Entry::dtype() const {
  return word() == "auto" ? std::nullopt : std::optional(parsed(parse_dtype));
}

std::vector<Entry> Entry::items() const {
  if (!value.is_array()) return {*this};
  std::vector<Entry> all;
  for (const Json& item : value) all.push_back({item, fmt::format("{}[{}]", path, all.size())});
  return all;
}

void Entry::must_be(std::string_view expected) const {
  reject("{} is {}; it must be {}", path.empty() ? "it" : path, shown(value), expected);
}

Section::Section(const Entry& object, Section* base) : object_(object), base_(base) {
  if (!object.value.is_object()) object.must_be("an object");
}

bool Section::defers(std::string_view key) const {
  return base_ != nullptr && !object_.value.contains(std::string(key));
}

std::optional<Entry> Section::find(std::string_view key) {
  if (defers(key)) return base_->find(key);
  if (base_ != nullptr) base_->read_.emplace(key);
  const auto found = object_.value.find(std::string(key));
  if (found == object_.value.end() || found->is_null()) return std::nullopt;
  if (found->is_discarded()) {
    reject("{} is there twice, with different values; remove the wrong one", path(key));
  }
  read_.emplace(key);
  return Entry{*found, path(key)};
}

Entry Section::require(std::string_view key) {
  const std::optional<Entry> entry = find(key);
  if (!entry) reject("{} is missing", path(key));
  return *entry;
}

std::string Section::path(std::string_view key) const {
  if (defers(key)) return base_->path(key);
  const std::string quoted = shown(key);
  const std::string_view bare = quoted.size() == key.size() + 2 ? key : quoted;
  return fmt::format("{}{}{}", object_.path, object_.path.empty() ? "" : ".", bare);
}

std::string Section::path_of(Keys synonyms) {
  for (const std::string_view key : synonyms) {
    if (find(key)) return path(key);
  }
  return path(*synonyms.begin());
}

std::vector<std::string> Section::unread() const {
  std::vector<std::string> keys;
  for (const auto& item : object_.value.items()) {
    if (!read_.contains(item.key()) && !item.value().is_null()) keys.push_back(item.key());
  }
  return keys;
}

void Section::reject_unread(const std::vector<std::string_view>& known) const {
  for (const std::string& key : unread()) {
    if (key.starts_with('_') || key.starts_with('$')) continue;
    reject("{} is not a known key; use {}", path(key), fmt::join(known, ", "));
  }
}

}  // namespace kiln::warm
