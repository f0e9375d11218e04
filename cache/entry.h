// An entry as it is stored and sent. docs/formats.md gives the bytes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/digest.h"
#include "kiln/cache.h"

namespace kiln::cache {

/// As read from anywhere, it is unchecked: see `unpack`.
struct Packed {
  CacheEntry entry{};
  std::string recipe{};
  std::string source{};
  std::string compressed{};  ///< The binary, as one zstd frame.
  /// Over all but `last_used` and `hits`, so that content under another key is found out too.
  std::string checksum{};
};

inline std::string entry_key(std::string_view kernel_key, std::string_view toolchain) {
  return digest({kernel_key, toolchain});
}

/// Sets the key, the sizes, `created` and the checksum.
Packed pack(CacheEntry entry, const CacheContent& content, std::string recipe = {});
std::string checksum_of(const Packed& packed);

/// Nothing if it is damaged.
std::optional<CacheContent> unpack(const Packed& packed);

/// Whether `offered` should take the place of `held`, which has the same key. Two sound binaries
/// are as good as each other.
inline bool supersedes(const Packed& offered, const std::optional<Packed>& held) {
  return !held || offered.entry.revision > held->entry.revision || !unpack(*held);
}

/// One message, with an HMAC unless `secret` is empty.
std::string encode(const Packed& packed, std::string_view secret);
/// Nothing if it is malformed, or if there is a secret and that did not sign it.
std::optional<Packed> decode(std::string_view message, std::string_view secret);

}  // namespace kiln::cache
