// Choosing entries, removing them, and the cap.
#include <pwd.h>

#include <algorithm>

#include "base/units.h"
#include "cache/store.h"
#include "tests/host/cache_support.h"

namespace kiln::test {
namespace {

using By = CacheOrder::By;

class CacheUpkeep : public CacheTest {
 protected:
  static constexpr std::int64_t entry_size = 100'000;

  /// Its key.
  std::string use(int number, std::int64_t cap = 0) const {
    Rig rig(cache_dir, {.cache_size = cap});
    rig.compiler.padding = noise(entry_size);
    return rig.get(numbered(number)).binaries()[0].key;
  }

  /// Of the database and its log.
  std::int64_t bytes_on_disk() const {
    std::error_code none;
    const auto log = fs::file_size(cache_dir / "cache.db-wal", none);
    return std::int64_t(fs::file_size(file) + (none ? 0 : log));
  }
};

TEST_F(CacheUpkeep, FiltersCombine) {
  const std::string big = use(8), other = Rig(cache_dir, {}, "other").get().binaries()[0].key;
  const std::string decode = Rig(cache_dir).get(paged).binaries()[1].key;
  sql("UPDATE entries SET last_used = 1000 WHERE key = '" + big + "'");
  EXPECT_EQ(keys({.targets = {"other", "absent"}}), Words{other});
  EXPECT_EQ(keys({.kernel = "DECODE"}), Words{decode});
  EXPECT_EQ(keys({.targets = {"fake"}, .shape = "dense"}), Words{big});
  EXPECT_EQ(keys({.keys = {other, decode}, .shape = "paged"}), Words{decode});
  EXPECT_EQ(keys({.used_before = 1001}), Words{big});
  EXPECT_EQ(keys({.toolchain = "1.0", .used_since = 1001}).size(), 6);
  EXPECT_EQ(keys({.kernel = "%"}), Words{});
}

TEST_F(CacheUpkeep, ListsInEachOrder) {
  const std::string a = use(1), b = Rig(cache_dir).get().binaries()[0].key, c = use(100);
  for (const int number : {1, 1, 100}) use(number);
  EXPECT_EQ(keys(), (Words{a, b, c}));
  EXPECT_EQ(keys({}, {.by = By::used}), (Words{b, a, c}));
  EXPECT_EQ(keys({}, {.by = By::hits, .reverse = true, .limit = 2}), (Words{a, c}));
  EXPECT_EQ(keys({}, {.by = By::size})[0], b);
  EXPECT_TRUE(std::ranges::is_sorted(keys({}, {.by = By::key})));
  EXPECT_TRUE(
      std::ranges::is_sorted(entries({}, {.by = By::time}), {}, &CacheEntry::compile_seconds));
}

TEST_F(CacheUpkeep, TheCapEvictsTheLeastRecentlyUsed) {
  constexpr std::int64_t room_for_three = 3 * entry_size + 90'000;
  const Words first{use(1, room_for_three), use(2, room_for_three), use(3, room_for_three)};
  use(1);
  const std::string fourth = use(4, room_for_three);
  EXPECT_EQ(keys(), (Words{first[0], first[2], fourth}));
  EXPECT_LE(bytes_on_disk(), room_for_three);
  const CacheStats stats = Cache(cache_dir).stats();
  EXPECT_EQ((std::array{stats.evictions, stats.misses, stats.hits}), (std::array{1L, 4L, 1L}));
}

TEST_F(CacheUpkeep, AnEntryThatCannotFitEvictsNothingAndStillGivesTheKernel) {
  const std::string small = Rig(cache_dir).get().binaries()[0].key;
  EXPECT_EQ(use(1, entry_size), use(1, entry_size));
  EXPECT_EQ(keys(), Words{small});
}

TEST_F(CacheUpkeep, RemovingManyIsLinearAndInShortTransactions) {
  const std::vector<std::function<void()>> removals{
      [&] { Cache(cache_dir).remove({}); }, [&] { Cache(cache_dir).prune(100'000); },
      [&] { Rig(cache_dir, {.cache_size = 100'000}).get(); }};
  for (const auto& remove : removals) {
    fs::remove_all(cache_dir);
    Cache(cache_dir).check_writable();
    {
      cache::Database database =
          sql("PRAGMA auto_vacuum = INCREMENTAL; BEGIN");  // As 0.1.0 left it.
      for (int i = 0; i < 1500; ++i) {
        cache::Store(database).put(
            cache::pack({.kernel_key = std::to_string(i)}, {noise(4000), ""}));
      }
      database.run("COMMIT");
    }
    const DatabaseWork work = database_work(remove);
    EXPECT_LE(bytes_on_disk(), 100'000);
    EXPECT_LE(work.most_changes, 1100) << "rows, of the 3,000";
    EXPECT_EQ(sql("").number("PRAGMA auto_vacuum"), 1) << "the incremental kind is quadratic";
    EXPECT_TRUE(Cache(cache_dir).verify().sound);
  }
}

TEST_F(CacheUpkeep, SpaceComesBackThoughAnotherConnectionKeepsTheLog) {
  Words all;
  for (int i = 1; i <= 12; ++i) all.push_back(use(i));
  const auto bystander = sql("SELECT count(*) FROM entries");
  const Cache cache(cache_dir);
  const std::int64_t full = bytes_on_disk();

  EXPECT_EQ(cache.remove({.keys = {all[0], all[5]}}), 2);
  EXPECT_LT(bytes_on_disk(), full - 19 * entry_size / 10);
  EXPECT_EQ(cache.prune(), 0);
  EXPECT_EQ(cache.prune(6 * entry_size), 5);
  EXPECT_LE(bytes_on_disk(), 6 * entry_size);
  use(13, 3 * entry_size);
  EXPECT_LE(cache.stats().entries, 2);
  EXPECT_LE(bytes_on_disk(), 3 * entry_size + 50'000);  // The log has the count of a miss.
  EXPECT_EQ(cache.remove({}), 2);
  EXPECT_LT(bytes_on_disk(), entry_size);
  EXPECT_EQ(cache.stats().file_size, bytes_on_disk());
  EXPECT_TRUE(cache.verify().sound);
}

TEST_F(CacheUpkeep, SpaceComesBackWhereNoLogCanBeMade) {
  const Words all{use(1), use(2), use(3)};
  // As on a full disk, the database can be changed, but the log's index cannot be made.
  fs::create_symlink(root / "absent/index", cache_dir / "cache.db-shm");
  EXPECT_EQ(Cache(cache_dir).prune(2 * entry_size), 2);
  fs::remove(cache_dir / "cache.db-shm");
  EXPECT_LE(bytes_on_disk(), 2 * entry_size);
  EXPECT_EQ(keys(), Words{all[2]});
  EXPECT_EQ(Cache(cache_dir).verify().checked, 1);
  EXPECT_EQ(read_file(file).at(18), 2) << "the write-ahead log is not back";
}

TEST_F(CacheUpkeep, UpkeepOfAMissingCacheCreatesNothing) {
  const Cache cache(cache_dir);
  EXPECT_EQ(cache.remove({}) + cache.prune(1) + cache.repair().checked, 0);
  EXPECT_FALSE(fs::exists(cache_dir));
}

TEST_F(CacheUpkeep, SizesAreReadAsPeopleWriteThem) {
  const auto cap = [&](const char* text) {
    set_variable("KILN_CACHE_SIZE", text);
    return *Runtime().options().cache_size;
  };
  EXPECT_EQ(cap(""), 4'000'000'000);
  EXPECT_EQ(cap("0"), 0);
  EXPECT_EQ(cap("123456"), 123456);
  for (const char* text : {"4", "4096", "50k"}) {
    EXPECT_TRUE(rejects({"KILN_CACHE_SIZE", "holds no kernel", "4G"}, [&] { cap(text); }));
  }
  for (const char* text : {"10G", "10g", "10GB", " 10 gb\r\n", "1e10", "0.01T"}) {
    EXPECT_EQ(cap(text), 10'000'000'000) << text;
  }
  for (const char* text : {"512MiB", "512Mi", "0.5 GiB"}) EXPECT_EQ(cap(text), 512 << 20) << text;
  for (const char* text : {"-1G", "G", "1,5G", "10 gigs", "nan", "inf", "1e30T", "1G1"}) {
    EXPECT_TRUE(rejects({"KILN_CACHE_SIZE", text}, [&] { cap(text); }));
  }
}

TEST_F(CacheUpkeep, ASwitchIsNeverGuessedAt) {
  const auto shared = [&](const char* text) {
    set_variable("KILN_CACHE_SHARED", text);
    return Runtime().options().cache_shared;
  };
  for (const char* text : {"1", "TRUE", "yes\r"}) EXPECT_EQ(shared(text), true) << text;
  for (const char* text : {"", "0 ", "Off"}) EXPECT_EQ(shared(text), false) << text;
  for (const char* text : {"n", "disabled"}) {
    EXPECT_TRUE(rejects({"KILN_CACHE_SHARED", text}, [&] { shared(text); }));
  }
}

TEST_F(CacheUpkeep, AProgramCanIgnoreTheEnvironment) {
  set_variable("KILN_REMOTE", "redis://127.0.0.1:1");
  set_variable("KILN_BUNDLES", "some.kiln");
  set_variable("KILN_CACHE_SIZE", "nonsense");
  const Runtime runtime({.read_environment = false});
  EXPECT_EQ(runtime.options().remote, "");
  EXPECT_TRUE(runtime.options().bundles.empty());
  EXPECT_EQ(runtime.options().cache_size, RuntimeOptions::default_cache_size);
}

TEST_F(CacheUpkeep, EachPathMayStartAtHome) {
  set_variable("HOME", root);
  for (const char* variable : {"KILN_CACHE_DIR", "KILN_RECORD", "KILN_NVRTC", "KILN_HIPRTC",
                               "KILN_CLANG", "KILN_COREX", "KILN_REMOTE_CA"}) {
    set_variable(variable, "~/a");
  }
  set_variable("KILN_BUNDLES", "~/a:~root/b:/c/~");
  const RuntimeOptions o = Runtime({.worker = "~/a"}).options();
  for (const auto& path :
       {o.cache_dir, o.record, o.nvrtc, o.hiprtc, o.clang, o.corex, o.remote_ca, o.worker}) {
    EXPECT_EQ(path, root / "a");
  }
  EXPECT_EQ(o.bundles,
            (std::vector<fs::path>{root / "a", fs::path(getpwnam("root")->pw_dir) / "b", "/c/~"}));
  set_variable("KILN_CACHE_DIR", "");
  set_variable("XDG_CACHE_HOME", "~/x");
  EXPECT_EQ(Runtime().options().cache_dir, root / "x/kiln");

  const auto start = [](const char* directory) {
    return [=] { Runtime({.cache_dir = directory}); };
  };
  EXPECT_TRUE(rejects({"~no-such-user/a", "no such user"}, start("~no-such-user/a")));
  EXPECT_TRUE(rejects({"$HOME/a", "shell"}, start("$HOME/a")));
  set_variable("HOME", "");
  EXPECT_TRUE(rejects({"HOME is not set"}, start("~")));
}

TEST_F(CacheUpkeep, DurationsNeedAUnit) {
  EXPECT_EQ(parse_duration("age", "1.5h"), std::chrono::minutes(90));
  EXPECT_EQ(parse_duration("age", "250 ms"), std::chrono::milliseconds(250));
  EXPECT_TRUE(rejects({"age", "30d"}, [] { parse_duration("age", "30"); }));
}

}  // namespace
}  // namespace kiln::test
