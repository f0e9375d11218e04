// The cache among processes that race, stop, die and fork.
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <future>

#include "base/poll.h"
#include "base/text.h"
#include "tests/host/cache_support.h"

namespace kiln::test {
namespace {

using namespace std::chrono_literals;

class CacheProcesses : public CacheTest {
 protected:
  void stop_while_compiling() const {
    Rig rig(cache_dir);
    rig.compiler.while_compiling = [](const Source&) { Child::stop_here(); };
    rig.get();
  }

  /// With no time-out to fall back on.
  int compiles_after_waiting() const {
    Rig rig(cache_dir, {.compile_timeout = std::chrono::milliseconds::max()});
    rig.compiler.while_compiling = [](const Source&) { std::this_thread::sleep_for(100ms); };
    rig.get();
    return rig.compiler.compiles + 10 * int(rig.warnings.size());
  }

  int lock_files() const {
    return int(std::ranges::count(fs::directory_iterator(cache_dir), ".lock",
                                  [](auto& item) { return item.path().extension(); }));
  }
};

TEST_F(CacheProcesses, DifferentKeysCompileAtOnce) {
  // Each compile ends only once the other has begun.
  const auto body = [&] {
    const bool first = fs::create_directory(root / "first");
    bool met = false;
    Rig rig(cache_dir);
    rig.compiler.while_compiling = [&](const Source&) {
      write_file(root / (first ? "a" : "b"), "");
      met = poll_until([&] { return fs::exists(root / (first ? "b" : "a")); }, 30s);
    };
    rig.get(numbered(first ? 1 : 2));
    return int(met);
  };
  EXPECT_EQ(in_processes(2, body), (std::vector{1, 1}));
}

TEST_F(CacheProcesses, AWaiterTakesOverFromAKilledCompiler) {
  const Child holder([&] { stop_while_compiling(); });
  holder.await_stop();
  auto waiter = std::async(std::launch::async, [&] { return compiles_after_waiting(); });
  holder.end();
  EXPECT_EQ(waiter.get(), 1);
  EXPECT_EQ(lock_files(), 0);
}

TEST_F(CacheProcesses, OneOfManyWaitersTakesOverFromAStoppedCompiler) {
  const Child holder([&] { stop_while_compiling(); });
  holder.await_stop();
  std::vector<int> compiles = in_processes(6, [&] { return compiles_after_waiting(); });
  std::ranges::sort(compiles);
  EXPECT_EQ(compiles, (std::vector{0, 0, 0, 0, 0, 1}));
}

TEST_F(CacheProcesses, ASlowCompilerIsNotTakenForAStoppedOne) {
  const auto body = [&] {
    Rig rig(cache_dir);
    rig.compiler.while_compiling = [](const Source&) { std::this_thread::sleep_for(3500ms); };
    rig.get();
    return rig.compiler.compiles.load();
  };
  EXPECT_EQ(std::ranges::count(in_processes(2, body), 0), 1);
}

TEST_F(CacheProcesses, PruneSweepsTheLocksOfTheDeadAlone) {
  const Child holder([&] { stop_while_compiling(); });
  holder.await_stop();
  write_file(cache_dir / "uv.lock", "not Kiln's");
  Cache(cache_dir).prune();
  EXPECT_EQ(lock_files(), 2);
  holder.end();
  Cache(cache_dir).prune();
  EXPECT_EQ(lock_files(), 1);
}

TEST_F(CacheProcesses, KillsDuringWritesLoseNoCommittedEntry) {
  const fs::path journal = root / "committed";
  for (int round = 0; round < 25; ++round) {
    const std::size_t before = read_file(journal).size();
    const Child writer([&] {
      Rig rig(cache_dir);
      rig.compiler.flags = {std::to_string(round)};
      rig.compiler.padding = noise(100'000);
      for (int i = 1;; ++i) {
        const std::string key = rig.get(numbered(i)).binaries()[0].key;
        std::ofstream(journal, std::ios::app) << key + '\n';
      }
    });
    ASSERT_TRUE(poll_until([&] { return read_file(journal).size() > before; }, 30s));
    std::this_thread::sleep_for(round * 400us);
  }
  const CacheVerdict verdict = Cache(cache_dir).verify();
  EXPECT_TRUE(verdict.sound && verdict.damaged.empty());
  const std::string committed = read_file(journal);
  for (const std::string_view key : split(committed, '\n'))
    EXPECT_NO_THROW(Cache(cache_dir).find(key));
}

TEST_F(CacheProcesses, AForkInTheMiddleOfAList) {
  Rig rig(cache_dir);
  rig.get();
  Cache(cache_dir).list([&](const CacheEntry&) {
    const auto child = [&] { return int(rig.get(paged).binaries().size() + rig.warnings.size()); };
    EXPECT_EQ(in_processes(2, child), (std::vector{5, 5}));
  });
  rig.get(paged);
  EXPECT_EQ(rig.compiler.compiles, 1);
  EXPECT_EQ(Cache(cache_dir).verify().checked, 6);
}

TEST_F(CacheProcesses, ForksWhileAnotherThreadHasTheDatabaseOpen) {
  Rig(cache_dir).get();
  const Cache cache(cache_dir);
  constexpr int forks = 10;
  {
    const std::jthread busy([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) cache.verify();
    });
    for (int i = 1; i <= forks; ++i) {
      const auto child = [&] {
        Rig rig(cache_dir);
        rig.get(numbered(i));
        return int(rig.warnings.size());
      };
      EXPECT_EQ(in_processes(1, child), std::vector{0});
    }
  }
  const CacheVerdict verdict = cache.verify();
  EXPECT_TRUE(verdict.sound && verdict.damaged.empty());
  EXPECT_EQ(verdict.checked, 1 + forks);
}

}  // namespace
}  // namespace kiln::test
