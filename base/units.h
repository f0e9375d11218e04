// Amounts as people write them. `name` is the variable or flag, for the message.
#pragma once

#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>

#include "base/fail.h"
#include "base/text.h"

namespace kiln {

/// A number that is not negative, times the unit that follows it in any case.
inline std::optional<std::int64_t> parse_amount(std::string_view text,
                                                const std::map<std::string, double>& units) {
  text = trimmed(text);
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const auto unit = units.find(lowered(trimmed(text.substr(end - text.data()))));
  if (error != std::errc() || unit == units.end()) return std::nullopt;
  number *= unit->second;
  return number >= 0 && number < 0x1p62 ? std::optional(std::llround(number)) : std::nullopt;
}

/// "10G" and "10 GB" are powers of 1000; "10Gi" and "10 GiB", of 1024.
inline std::int64_t parse_size(std::string_view name, std::string_view text) {
  std::map<std::string, double> units{{"", 1}, {"b", 1}};
  for (int power = 0; const std::string prefix : {"k", "m", "g", "t"}) {
    units[prefix] = units[prefix + "b"] = std::pow(1000, ++power);
    units[prefix + "i"] = units[prefix + "ib"] = std::pow(1024, power);
  }
  if (const auto bytes = parse_amount(text, units)) return *bytes;
  reject("{} is '{}'; give a size such as 10G, 1.5GB or 512MiB", name, text);
}

inline std::chrono::milliseconds parse_duration(std::string_view name, std::string_view text) {
  const auto count = parse_amount(
      text, {{"ms", 1}, {"s", 1e3}, {"m", 60e3}, {"h", 3600e3}, {"d", 86400e3}, {"w", 604800e3}});
  if (count) return std::chrono::milliseconds(*count);
  reject("{} is '{}'; give a number and one of ms, s, m, h, d and w, such as 2s or 30d", name,
         text);
}

}  // namespace kiln
