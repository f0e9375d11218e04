#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "kiln/export.h"

namespace kiln {

enum class ErrorCode : std::uint8_t {
  invalid_argument,  ///< A bad shape, type, size, device or option.
  layout,            ///< Strides or an alignment that the kernel cannot take; a copy would do.
  unavailable,       ///< A compiler, driver or device is missing.
  compile,           ///< The compiler refused the source. The message holds its log.
  worker,            ///< The compiler's process crashed, hung, or could not start.
  driver,            ///< The device refused a binary, an allocation or a launch.
  cache,             ///< From `Cache`, `prewarm` and `set_tuning`. To `get_kernel` it is a miss.
  not_cached,        ///< A miss, where compiling is turned off.
};

KILN_API std::string_view name(ErrorCode code);

/// The one type that Kiln throws. The message names the cause, and the mend where there is one.
class KILN_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message, const char* argument = "")
      : std::runtime_error(message), code_(code), argument_(argument) {}

  ErrorCode code() const noexcept { return code_; }

  /// The argument at fault in a launch, such as "k"; otherwise empty. A string literal.
  const char* argument() const noexcept { return argument_; }

 private:
  ErrorCode code_;
  const char* argument_;
};

}  // namespace kiln
