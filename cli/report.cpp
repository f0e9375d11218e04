#include "cli/report.h"

#include <fmt/format.h>

#include <array>
#include <cstdio>
#include <ctime>

namespace kiln::cli {

std::string with_unit(double amount, std::string_view unit) {
  constexpr std::array prefixes{"n", "u", "m", "", "k", "M", "G", "T", "P", "E"};
  std::size_t prefix = 3;
  for (; amount >= 999.5 && prefix + 1 < prefixes.size(); ++prefix) amount /= 1000;
  for (; amount > 0 && amount < 0.9995 && prefix > 0; --prefix) amount *= 1000;
  return fmt::format("{:.3g} {}{}", amount, prefixes[prefix], unit);
}

Field bytes_field(std::string_view name, std::int64_t bytes) {
  return {name, bytes, with_unit(double(bytes), "B")};
}

Field seconds_field(std::string_view name, double seconds) {
  return {name, seconds,
          seconds < 100 ? with_unit(seconds, "s") : fmt::format("{:.0f} s", seconds)};
}

Field date_field(std::string_view name, std::int64_t unix_seconds) {
  const std::time_t time = unix_seconds;
  std::tm local{};
  std::array<char, 32> text{};
  if (localtime_r(&time, &local) != nullptr) {
    std::strftime(text.data(), text.size(), "%F %R", &local);
  }
  return {name, unix_seconds, text.data()};
}

Field key_field(const std::string& key) { return {"key", key, key.substr(0, 12)}; }

void note(std::string_view text) { std::fputs(fmt::format("kiln: {}\n", text).c_str(), stderr); }

}  // namespace kiln::cli
