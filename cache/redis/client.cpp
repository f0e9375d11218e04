#include "cache/redis/client.h"

#include <fcntl.h>
#include <hiredis/hiredis.h>
#include <sodium.h>
#include <sys/time.h>

#include <csignal>
#include <future>
#include <memory>
#include <optional>
#include <span>

#include "base/fail.h"

namespace kiln::cache {
namespace {

void flatten(const redisReply& reply, Reply& strings) {
  if (reply.type == REDIS_REPLY_ERROR) fail(ErrorCode::cache, "it says: {}", reply.str);
  if (reply.type == REDIS_REPLY_STRING) strings.emplace_back(reply.str, reply.len);
  for (const redisReply* part : std::span(reply.element, reply.elements)) flatten(*part, strings);
}

class RedisConnection {
 public:
  RedisConnection(const Address& address, std::chrono::milliseconds timeout)
      : timeout_(timeout), context_(nullptr, redisFree) {
    const timeval limit{timeout.count() / 1000, timeout.count() % 1000 * 1000};
    context_.reset(redisConnectWithTimeout(address.host.c_str(), address.port, limit));
    if (!context_) throw std::bad_alloc();
    check(context_->err == 0 ? redisSetTimeout(context_.get(), limit) : REDIS_ERR);
    fcntl(context_->fd, F_SETFD, FD_CLOEXEC);
    if (address.tls) tls_.emplace(context_->fd, address.host, *address.tls, timeout);

    // Each is awaited, so that nothing is done as another user, or in another database.
    if (!address.password.empty()) {
      send(address.user.empty() ? Command{"AUTH", address.password}
                                : Command{"AUTH", address.user, address.password});
      // The server's own words may quote the password.
      if (receive()->type == REDIS_REPLY_ERROR) fail(ErrorCode::cache, "it refuses the password");
    }
    if (address.database != 0) ask({{"SELECT", std::to_string(address.database)}});
  }

  std::vector<Reply> ask(const std::vector<Command>& commands) {
    for (const Command& command : commands) send(command);
    std::vector<Reply> replies(commands.size());
    for (Reply& reply : replies) flatten(*receive(), reply);
    return replies;
  }

 private:
  void send(const Command& command) {
    std::vector<const char*> words;
    std::vector<std::size_t> sizes;
    for (const std::string& word : command) {
      words.push_back(word.data());
      sizes.push_back(word.size());
    }
    char* text = nullptr;
    const auto size = redisFormatCommandArgv(&text, int(words.size()), words.data(), sizes.data());
    if (size < 0) throw std::bad_alloc();
    const std::unique_ptr<char, void (*)(char*)> owner(text, redisFreeCommand);
    tls_ ? tls_->write({text, std::size_t(size)})
         : check(redisAppendFormattedCommand(context_.get(), text, size));
  }

  std::unique_ptr<redisReply, void (*)(void*)> receive() {
    void* reply = nullptr;
    if (!tls_) check(redisGetReply(context_.get(), &reply));
    while (reply == nullptr) {
      check(redisGetReplyFromReader(context_.get(), &reply));
      if (reply != nullptr) break;
      const std::string bytes = tls_->read();
      redisReaderFeed(context_->reader, bytes.data(), bytes.size());  // The reader keeps any error.
    }
    return {static_cast<redisReply*>(reply), freeReplyObject};
  }

  void check(int status) const {
    if (status == REDIS_OK) return;
    if (context_->err == REDIS_ERR_IO && errno == EAGAIN) {
      fail(ErrorCode::cache, "no answer in {} ms", timeout_.count());
    }
    const bool hung_up =
        context_->err == REDIS_ERR_EOF || (context_->err == REDIS_ERR_IO && errno == ECONNRESET);
    fail(ErrorCode::cache, "{}{}", context_->errstr,
         hung_up ? " (a server that wants TLS needs rediss://)" : "");
  }

  std::chrono::milliseconds timeout_;
  std::unique_ptr<redisContext, void (*)(redisContext*)> context_;
  std::optional<TlsStream> tls_;  ///< With it, hiredis only connects, formats and parses.
};

}  // namespace

std::vector<Reply> ask_redis(const Address& address, std::vector<Command> commands,
                             std::chrono::milliseconds timeout) try {
  // On a thread that can be left behind: hiredis sets no limit on looking up a name, or on a reply
  // that trickles, and it raises SIGPIPE if the server has hung up.
  std::packaged_task exchange([address, commands = std::move(commands), timeout] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    return RedisConnection(address, timeout).ask(commands);
  });
  auto replies = exchange.get_future();
  std::thread thread(std::move(exchange));
  if (replies.wait_for(4 * timeout) == std::future_status::timeout) {
    thread.detach();
    fail(ErrorCode::cache, "no whole answer in {} ms", 4 * timeout.count());
  }
  thread.join();
  return replies.get();
} catch (const std::system_error& error) {
  fail(ErrorCode::cache, "cannot start a thread: {}", error.what());
}

std::string hmac(std::string_view message, std::string_view secret) {
  const auto bytes = [](auto text) { return reinterpret_cast<const unsigned char*>(text.data()); };
  std::string code(hmac_size, 0);
  static_assert(hmac_size == crypto_auth_hmacsha256_BYTES);
  crypto_auth_hmacsha256_state state;
  crypto_auth_hmacsha256_init(&state, bytes(secret), secret.size());
  crypto_auth_hmacsha256_update(&state, bytes(message), message.size());
  crypto_auth_hmacsha256_final(&state, reinterpret_cast<unsigned char*>(code.data()));
  return code;
}

bool has_hmac(std::string_view message, std::string_view secret, std::string_view code) {
  return sodium_memcmp(hmac(message, secret).data(), code.data(), hmac_size) == 0;
}

}  // namespace kiln::cache
