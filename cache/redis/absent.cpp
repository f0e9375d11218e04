// In place of client.cpp and tls.cpp, in a build without Redis.
#include "base/fail.h"
#include "cache/redis/client.h"

namespace kiln::cache {
namespace {

[[noreturn]] void lack_redis() {
  fail(ErrorCode::cache,
       "this Kiln was built without Redis; unset KILN_REMOTE, or configure with "
       "-DKILN_WITH_REDIS=ON");
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): the real one keeps them.
std::vector<Reply> ask_redis(const Address& /*address*/, std::vector<Command> /*commands*/,
                             std::chrono::milliseconds /*timeout*/) {
  lack_redis();
}

std::string hmac(std::string_view /*message*/, std::string_view /*secret*/) { lack_redis(); }

bool has_hmac(std::string_view /*message*/, std::string_view /*secret*/,
              std::string_view /*code*/) {
  lack_redis();
}

}  // namespace kiln::cache
