// What the tests of the cache share.
#pragma once

#include <sys/types.h>

#include "cache/sqlite.h"
#include "tests/host/support.h"

namespace kiln::test {

class CacheTest : public HostTest {
 protected:
  std::vector<CacheEntry> entries(const CacheFilter& filter = {},
                                  const CacheOrder& order = {}) const;
  Words keys(const CacheFilter& filter = {}, const CacheOrder& order = {}) const;

  /// The connection holds any lock that the statements take.
  cache::Database sql(const std::string& statements) const;

  const fs::path file = cache_dir / "cache.db";
};

/// One binary, which no other number has.
inline Shape numbered(int number) { return {.q_heads = 1, .head_dim = number}; }

/// Bytes that do not compress.
std::string noise(std::size_t size);

struct DatabaseWork {
  int pages_read = 0;
  int most_changes = 0;  ///< Rows, by one connection.
};

/// Of the connections that `work` opens and closes, on one thread at a time.
DatabaseWork database_work(const std::function<void()>& work);

/// A process that runs `body`, and is killed when this goes.
class Child {
 public:
  explicit Child(const std::function<void()>& body);
  ~Child() { end(); }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  /// In the child: stops it, as a debugger or a scheduler might.
  static void stop_here();
  void await_stop() const;
  void signal(int number) const;
  void end() const;

 private:
  mutable pid_t id_;
};

// For a child process.
/// Permissions do not stop root.
void give_up_root();
/// No file can grow, as on a full disk.
void leave_no_room();

}  // namespace kiln::test
