#pragma once

#include <array>
#include <string>
#include <string_view>

#include "base/text.h"

namespace kiln {

/// What the log of a compile that succeeded says of the source. Empty if it holds no warning.
inline std::string warnings_in(std::string_view log) {
  constexpr std::array chatter{
      // The report on resources.
      "ptxas info", " bytes stack frame, ",
      // What differs between two kernels that draw one warning.
      "In file included from ", " warning generated", " warnings generated",
      // Advice that a user cannot follow, and a warning that ROCm 6.1 will not turn off.
      "-diag-suppress", "-Wpass-failed"};
  std::string text;
  for (const std::string_view line : split(log, '\n')) {
    const auto holds = [&](std::string_view words) {
      return line.find(words) != std::string::npos;
    };
    if (trimmed(line).empty() || std::ranges::any_of(chatter, holds)) continue;
    text.append("\n").append(line);
  }
  return text.find("warning") != std::string::npos ? text.substr(1) : "";
}

}  // namespace kiln
