#pragma once

#include "cache/redis/client.h"
#include "tests/host/cache_support.h"

namespace kiln::test {

/// Starts a real `redis-server` on a free loopback port, and names it in `KILN_REMOTE`.
class RemoteTest : public CacheTest {
 protected:
  static constexpr const char* password = "p@ss:w/rd";

  RemoteTest();

  cache::Reply redis(const cache::Command& command) const;
  /// The directory of another machine, which is new.
  fs::path new_host() { return root / ("host" + std::to_string(++hosts_)); }

  cache::Address address{.password = password, .host = "127.0.0.1"};
  std::optional<Child> server;

 private:
  int hosts_ = 0;
};

}  // namespace kiln::test
