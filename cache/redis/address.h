#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "cache/redis/tls.h"

namespace kiln::cache {

/// Where the remote tier is.
struct Address {
  /// Throws `invalid_argument`, with no part of the URL in the message: a URL that is not
  /// understood may have its password anywhere.
  static Address parse(std::string_view url, const std::filesystem::path& ca_file = {});

  /// With neither user nor password.
  std::string shown() const;

  std::string user{}, password{}, host{};
  int port = 6379;
  int database = 0;
  std::shared_ptr<Trust> tls{};  ///< Null for plain TCP.
};

}  // namespace kiln::cache
