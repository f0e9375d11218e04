// All that the remote tier needs of other libraries: hiredis, OpenSSL and libsodium. Without
// KILN_WITH_REDIS, absent.cpp stands in, and each of these throws.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "cache/redis/address.h"

namespace kiln::cache {

using Command = std::vector<std::string>;
/// The strings of a reply in order, however they were nested. None for a nil.
using Reply = std::vector<std::string>;

/// Sends the commands together, on a connection of their own: there is none to go stale, or to be
/// shared with a forked child. Throws `ErrorCode::cache` if the server refuses one, is silent for
/// `timeout`, or takes four times that in all.
std::vector<Reply> ask_redis(const Address& address, std::vector<Command> commands,
                             std::chrono::milliseconds timeout);

inline constexpr std::size_t hmac_size = 32;

/// HMAC-SHA-256.
std::string hmac(std::string_view message, std::string_view secret);
/// Compares in constant time. `code` has `hmac_size` bytes.
bool has_hmac(std::string_view message, std::string_view secret, std::string_view code);

}  // namespace kiln::cache
