#include "tests/host/cache_server.h"

#include <netinet/in.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/file.h"
#include "base/poll.h"

namespace kiln::test {
namespace {

int free_port() {
  const File probe(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in place{};
  place.sin_family = AF_INET;
  place.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* any = reinterpret_cast<sockaddr*>(&place);
  socklen_t size = sizeof(place);
  if (bind(probe.descriptor(), any, size) != 0 ||
      getsockname(probe.descriptor(), any, &size) != 0) {
    throw std::runtime_error("no free port: " + system_message());
  }
  return ntohs(place.sin_port);
}

}  // namespace

RemoteTest::RemoteTest() {
  address.port = free_port();
  set_variable("KILN_REMOTE", fmt::format("redis://:{}@127.0.0.1:{}", password, address.port));
  set_variable("KILN_REMOTE_TIMEOUT", "20s");
  const fs::path log = root / "redis.log";
  server.emplace([&] {
    execlp("redis-server", "redis-server", "--bind", "127.0.0.1", "--port",
           std::to_string(address.port).c_str(), "--requirepass", password, "--save", "", "--dir",
           root.c_str(), "--logfile", log.c_str(), nullptr);
  });
  const auto ready = [&] { return bool(mentions(read_file(log), {"Ready to accept"})); };
  if (!poll_until(ready, std::chrono::seconds(20))) {
    throw std::runtime_error("redis-server did not start: " + read_file(log));
  }
}

cache::Reply RemoteTest::redis(const cache::Command& command) const {
  return cache::ask_redis(address, {command}, std::chrono::seconds(20))[0];
}

}  // namespace kiln::test
