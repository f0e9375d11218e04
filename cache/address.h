#pragma once

#include <string>
#include <string_view>

namespace kiln::cache {

/// Where the remote tier is.
struct Address {
  /// Throws `invalid_argument`, with no part of the URL in the message: a URL that is not
  /// understood may have its password anywhere.
  static Address parse(std::string_view url);

  /// With neither user nor password.
  std::string shown() const;

  std::string user{}, password{}, host{};
  int port = 6379;
  int database = 0;
};

}  // namespace kiln::cache
