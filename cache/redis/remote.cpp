#include "cache/redis/remote.h"

#include <algorithm>

#include "base/fail.h"
#include "base/fork.h"

namespace kiln::cache {
namespace {

/// A hash, with a field for each toolchain's key. Formats share a server without meeting.
std::string hash_name(std::string_view kernel_key) {
  return fmt::format("kiln:{}:{}", Cache::format_version, kernel_key);
}

}  // namespace

Remote::Haul Remote::with_kernel_key(std::string_view kernel_key, std::string_view toolchain) {
  const std::string hash = hash_name(kernel_key);
  Haul found = haul({toolchain.empty() ? Command{"HVALS", hash}
                                       : Command{"HGET", hash, entry_key(kernel_key, toolchain)}});
  std::ranges::stable_sort(found.entries, std::greater(),
                           [](const Packed& packed) { return packed.entry.created; });
  return found;
}

void Remote::scan(const std::function<void(const Haul&)>& visit) {
  std::string cursor = "0";
  do {
    const Reply page = ask({{"SCAN", cursor, "MATCH", hash_name("*"), "COUNT", "100"}})[0];
    cursor = page.empty() ? "0" : page[0];
    std::vector<Command> commands;
    for (std::size_t i = 1; i < page.size(); ++i) commands.push_back({"HVALS", page[i]});
    visit(haul(std::move(commands)));
  } while (cursor != "0");
}

std::int64_t Remote::merge(std::span<const Packed> entries) {
  std::vector<Command> reads, writes;
  for (const Packed& packed : entries) {
    reads.push_back({"HGET", hash_name(packed.entry.kernel_key), packed.entry.key});
  }
  const std::vector<Reply> replies = ask(std::move(reads));
  for (std::size_t i = 0; i < entries.size(); ++i) {
    std::optional<Packed> held = replies[i].empty() ? std::nullopt : decode(replies[i][0], secret_);
    if (held && held->entry.key != entries[i].entry.key) held.reset();
    if (supersedes(entries[i], held)) writes.push_back(put_command(entries[i]));
  }
  return std::ssize(ask(std::move(writes)));
}

std::vector<Reply> Remote::ask(std::vector<Command> commands) {
  using Clock = std::chrono::steady_clock;
  const auto locked = [&](const auto& action) {
    const auto no_fork = delay_forks();
    const std::lock_guard lock(mutex_);
    action();
  };
  if (commands.empty()) return {};
  locked([&] {
    if (Clock::now() < paused_until_) throw Error(ErrorCode::cache, last_failure_);
  });
  try {
    std::vector<Reply> replies = ask_redis(address_, std::move(commands), timeout_);
    locked([&] { pause_ = {}; });
    return replies;
  } catch (const Error& error) {
    const std::string failure = fmt::format("cannot use {}: {}", name(), error.what());
    locked([&] {
      // Threads that failed together count once.
      if (Clock::now() < paused_until_) return;
      last_failure_ = failure;
      pause_ = std::clamp(2 * pause_, 10 * timeout_, 160 * timeout_);
      paused_until_ = Clock::now() + pause_;
    });
    throw Error(ErrorCode::cache, failure);
  }
}

Remote::Haul Remote::haul(std::vector<Command> commands) {
  Haul found;
  for (const Reply& reply : ask(std::move(commands))) {
    for (const std::string& message : reply) {
      if (std::optional<Packed> packed = decode(message, secret_); packed && unpack(*packed)) {
        found.entries.push_back(std::move(*packed));
      } else {
        ++found.rejected;
      }
    }
  }
  return found;
}

Command Remote::put_command(const Packed& packed) const {
  return {"HSET", hash_name(packed.entry.kernel_key), packed.entry.key, encode(packed, secret_)};
}

}  // namespace kiln::cache
