#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

#include "kiln/error.h"

namespace kiln {

template <class... Args>
[[noreturn, gnu::cold]] void fail(ErrorCode code, fmt::format_string<Args...> format,
                                  Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

/// Fails for the caller's mistake.
template <class... Args>
[[noreturn, gnu::cold]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorCode::invalid_argument, format, std::forward<Args>(args)...);
}

/// Fails for one argument, whose name starts the message.
template <ErrorCode Code = ErrorCode::invalid_argument, class... Args>
[[noreturn, gnu::cold]] void refuse(const char* argument, fmt::format_string<Args...> format,
                                    Args&&... args) {
  const std::string fault = fmt::format(format, std::forward<Args>(args)...);
  throw Error(Code, fmt::format("{}{}{}", argument, fault.starts_with('[') ? "" : " ", fault),
              argument);
}

inline std::string system_message(int error = errno) {
  return std::generic_category().message(error);
}

}  // namespace kiln
