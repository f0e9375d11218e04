#include "cache/redis.h"

#include <fcntl.h>
#include <hiredis/hiredis.h>
#include <sys/time.h>

#include <csignal>
#include <future>
#include <memory>
#include <span>

#include "lib/base/fail.h"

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
    check(redisAppendCommandArgv(context_.get(), int(words.size()), words.data(), sizes.data()));
  }

  std::unique_ptr<redisReply, void (*)(void*)> receive() {
    void* reply = nullptr;
    check(redisGetReply(context_.get(), &reply));
    return {static_cast<redisReply*>(reply), freeReplyObject};
  }

  void check(int status) const {
    if (status == REDIS_OK) return;
    if (context_->err == REDIS_ERR_IO && errno == EAGAIN) {
      fail(ErrorCode::cache, "no answer in {} ms", timeout_.count());
    }
    fail(ErrorCode::cache, "{}", context_->errstr);
  }

  std::chrono::milliseconds timeout_;
  std::unique_ptr<redisContext, void (*)(redisContext*)> context_;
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

}  // namespace kiln::cache
