// Ownership, errors and time limits for hiredis.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "cache/address.h"

namespace kiln::cache {

using Command = std::vector<std::string>;
/// The strings of a reply in order, however they were nested. None for a nil.
using Reply = std::vector<std::string>;

/// Sends the commands together, on a connection of their own: there is none to go stale, or to be
/// shared with a forked child. Throws `ErrorCode::cache` if the server refuses one, is silent for
/// `timeout`, or takes four times that in all.
std::vector<Reply> ask_redis(const Address& address, std::vector<Command> commands,
                             std::chrono::milliseconds timeout);

}  // namespace kiln::cache
