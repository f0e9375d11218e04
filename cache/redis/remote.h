#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <span>

#include "cache/entry.h"
#include "cache/redis/client.h"

namespace kiln::cache {

/// Entries on a Redis or Valkey server. Safe to use from many threads. Failures throw
/// `ErrorCode::cache`, and hold no secret. After one, calls fail at once for ten time-outs, and for
/// twice as long after each further one, up to 160.
class Remote {
 public:
  struct Haul {
    std::vector<Packed> entries{};  ///< Sound, and signed if there is a secret.
    std::int64_t rejected = 0;      ///< The others.
  };

  /// Throws `invalid_argument` for a bad URL. Does not connect.
  Remote(const RuntimeOptions& options, std::chrono::milliseconds timeout)
      : address_(Address::parse(options.remote, options.remote_ca)),
        secret_(options.remote_secret),
        timeout_(timeout) {}

  /// For when nobody is being served, so that the server can be given more time.
  static Remote patient(const RuntimeOptions& options) {
    return {options, 10 * *options.remote_timeout};
  }

  std::string name() const { return address_.shown(); }
  void ping() { ask({{"PING"}}); }

  /// One kernel as built by each toolchain, newest first; or by `toolchain` alone, if that is
  /// given.
  Haul with_kernel_key(std::string_view kernel_key, std::string_view toolchain);
  /// Every entry at least once, a few at a time.
  void scan(const std::function<void(const Haul&)>& visit);

  /// Replaces any entry of the same key.
  void put(const Packed& packed) { ask({put_command(packed)}); }
  /// Puts those that supersede what is there, and returns how many.
  std::int64_t merge(std::span<const Packed> entries);

 private:
  std::vector<Reply> ask(std::vector<Command> commands);
  Haul haul(std::vector<Command> commands);
  Command put_command(const Packed& packed) const;

  const Address address_;
  const std::string secret_;
  const std::chrono::milliseconds timeout_;

  std::mutex mutex_;
  std::string last_failure_;
  std::chrono::milliseconds pause_{};
  std::chrono::steady_clock::time_point paused_until_;
};

}  // namespace kiln::cache
