#include "tests/host/cache_support.h"

#include <sqlite3.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <random>
#include <utility>

namespace kiln::test {

std::vector<CacheEntry> CacheTest::entries(const CacheFilter& filter,
                                           const CacheOrder& order) const {
  std::vector<CacheEntry> all;
  Cache(cache_dir).list([&](const CacheEntry& entry) { all.push_back(entry); }, filter, order);
  return all;
}

Words CacheTest::keys(const CacheFilter& filter, const CacheOrder& order) const {
  Words all;
  for (const CacheEntry& entry : entries(filter, order)) all.push_back(entry.key);
  return all;
}

cache::Database CacheTest::sql(const std::string& statements) const {
  cache::Database database(file, cache::Database::Mode::create);
  database.run_script(statements.c_str());
  return database;
}

std::string noise(std::size_t size) {
  std::string bytes(size, 0);
  std::ranges::generate(bytes, std::mt19937(1));
  return bytes;
}

DatabaseWork database_work(const std::function<void()>& work) {
  static DatabaseWork done;
  const auto watch = +[](sqlite3* opened, char**, const sqlite3_api_routines*) {
    const auto count = [](unsigned, void*, void* connection, void*) {
      auto* closing = static_cast<sqlite3*>(connection);
      int pages = 0, most = 0;
      sqlite3_db_status(closing, SQLITE_DBSTATUS_CACHE_MISS, &pages, &most, 0);
      done.pages_read += pages;
      done.most_changes = std::max(done.most_changes, sqlite3_total_changes(closing));
      return 0;
    };
    return sqlite3_trace_v2(opened, SQLITE_TRACE_CLOSE, count, nullptr);
  };
  sqlite3_auto_extension(reinterpret_cast<void (*)()>(watch));
  work();
  sqlite3_reset_auto_extension();
  return std::exchange(done, {});
}

Child::Child(const std::function<void()>& body) : id_(fork()) {
  if (id_ < 0) throw std::runtime_error("cannot fork");
  if (id_ != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    body();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
  }
  _exit(0);
}

void Child::stop_here() { raise(SIGSTOP); }

void Child::await_stop() const {
  siginfo_t event{};
  waitid(P_PID, id_, &event, WSTOPPED | WEXITED | WNOWAIT);
  EXPECT_EQ(event.si_code, CLD_STOPPED);
}

void Child::signal(int number) const {
  if (id_ != 0) kill(id_, number);
}

void Child::end() const {
  signal(SIGKILL);
  if (id_ != 0) waitpid(std::exchange(id_, 0), nullptr, 0);
}

void give_up_root() {
  constexpr uid_t nobody = 65534;
  if (geteuid() == 0 && setuid(nobody) != 0) throw std::runtime_error("cannot change user");
}

void leave_no_room() {
  std::signal(SIGXFSZ, SIG_IGN);
  const rlimit none{0, 0};
  setrlimit(RLIMIT_FSIZE, &none);
}

}  // namespace kiln::test
