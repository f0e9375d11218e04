// Where the cache lives: who can write there, on which file system, and in which format.
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <numeric>

#include "base/digest.h"
#include "cache/entry.h"
#include "tests/host/cache_support.h"

namespace {

std::uint32_t pretended_file_system = 0;

}  // namespace

// This replaces the C library's for the whole process, libkiln included.
extern "C" [[gnu::visibility("default")]] int statfs(const char* file,
                                                     struct statfs* buf) noexcept {
  const long result = syscall(SYS_statfs, file, buf);
  if (pretended_file_system != 0) buf->f_type = pretended_file_system;
  return int(result);
}

namespace kiln::test {
namespace {

class CacheDirectory : public CacheTest {
 protected:
  ~CacheDirectory() override { pretended_file_system = 0; }

  /// By the file's header.
  bool has_write_ahead_log() const { return read_file(file).at(18) == 2; }

  void expect_refusal(const Words& warning) const {
    const std::string before = read_file(file);
    Rig rig(cache_dir);
    rig.get();
    EXPECT_EQ(rig.compiler.compiles, 1);
    ASSERT_EQ(rig.warnings.size(), 1);
    EXPECT_TRUE(mentions(rig.warnings[0], warning));
    EXPECT_TRUE(
        fails(ErrorCode::cache, warning, [&] { Cache(cache_dir).export_bundle(root / "b"); }));
    EXPECT_TRUE(read_file(file) == before);
    EXPECT_FALSE(Rig(cache_dir, {.cache_shared = true}).get().binaries()[0].compiled);
  }

  /// As the first format had them: one entry, with three hits.
  void write_format_1(const CacheEntry& e, const CacheContent& content) const {
    fs::create_directory(cache_dir);
    fs::permissions(cache_dir, fs::perms::owner_all);
    cache::Database old = sql(R"sql(PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
  CREATE TABLE entries (
    key TEXT PRIMARY KEY, kernel_key TEXT NOT NULL, toolchain TEXT NOT NULL, target TEXT NOT NULL,
    kernel TEXT NOT NULL, shape TEXT NOT NULL, size INTEGER NOT NULL, stored_size INTEGER NOT NULL,
    registers INTEGER NOT NULL, spill_bytes INTEGER NOT NULL, shared_bytes INTEGER NOT NULL,
    compile_seconds REAL NOT NULL, created INTEGER NOT NULL, last_used INTEGER NOT NULL,
    hits INTEGER NOT NULL);
  CREATE INDEX entries_by_kernel ON entries (kernel_key);
  CREATE TABLE payloads (
    key TEXT PRIMARY KEY, checksum TEXT NOT NULL, source TEXT NOT NULL, binary BLOB NOT NULL);
  CREATE TABLE toolchains (fingerprint TEXT PRIMARY KEY, version TEXT NOT NULL);
  PRAGMA user_version = 1)sql");
    const std::string frame = cache::pack(e, content).compressed;
    old.run("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, 40, 8, 0, 0.5, 1000, 2000, 3)",
            e.key, e.kernel_key, e.toolchain, e.target, e.kernel, e.shape, e.size, e.stored_size);
    old.run("INSERT INTO payloads VALUES (?, ?, ?, ?)", e.key,
            digest({e.key, content.source, frame}), content.source, cache::Blob{frame});
  }

  CacheEntry write_format_1() const {
    const Cache model(root / "model");
    CacheEntry entry = model.find(Rig(root / "model").get().binaries()[0].key);
    write_format_1(entry, model.read(entry));
    return entry;
  }
};

TEST_F(CacheDirectory, IsPrivate) {
  for (const fs::path& directory : {root / "new/plain", root / "new/slash/"}) {
    Cache(directory).check_writable();
    EXPECT_EQ(fs::status(directory).permissions(), fs::perms(0700)) << directory;
    EXPECT_EQ(fs::status(directory / "cache.db").permissions(), fs::perms(0600));
  }
}

TEST_F(CacheDirectory, ThatOthersCanWriteToIsUsedOnlyIfThatIsAskedFor) {
  Rig(cache_dir).get();
  for (const auto& [path, mode] : {std::pair{cache_dir, 0770}, {cache_dir, 01777}, {file, 0666}}) {
    const fs::perms former = fs::status(path).permissions();
    fs::permissions(path, fs::perms(mode));
    expect_refusal({"other users can write to " + path.string(), "KILN_CACHE_SHARED"});
    fs::permissions(path, former);
  }
  // Only root can give a directory away.
  if (chown(cache_dir.c_str(), geteuid() + 1, -1) == 0) expect_refusal({"another user owns"});
}

TEST_F(CacheDirectory, ThatIsSharedCanBeWrittenByEachUser) {
  set_variable("KILN_CACHE_SHARED", "1");
  fs::create_directory(cache_dir);
  fs::permissions(root, fs::perms(0755));
  fs::permissions(cache_dir, fs::perms::all);
  Rig(cache_dir).get();
  const auto another_user = [&] {
    give_up_root();
    return int(Rig(cache_dir).get(paged).binaries().size());
  };
  EXPECT_EQ(in_processes(1, another_user), std::vector{5});
  EXPECT_EQ(entries().size(), 6);
}

TEST_F(CacheDirectory, KeepsAnotherProgramsDatabaseAsItIs) {
  const auto expect_untouched = [&] {
    const std::string before = read_file(file);
    Rig rig(cache_dir);
    rig.get();
    ASSERT_EQ(rig.warnings.size(), 1);
    EXPECT_TRUE(mentions(rig.warnings[0], {"not Kiln's", "KILN_CACHE_DIR"}));
    const Cache cache(cache_dir);
    EXPECT_TRUE(fails(ErrorCode::cache, {"not Kiln's"}, [&] { cache.repair(); }));
    EXPECT_TRUE(fails(ErrorCode::cache, {"not Kiln's"}, [&] { cache.remove({}); }));
    EXPECT_TRUE(read_file(file) == before);
    fs::remove(file);
  };
  write_file(file, "not even a database");
  fs::permissions(cache_dir, fs::perms::owner_all);
  fs::permissions(file, fs::perms(0600));
  expect_untouched();
  // The second time, Kiln has used the directory before.
  for (int round = 0; round < 2; ++round) {
    for (const std::string setting : {"user_version = 0", "user_version = 1", "user_version = 2",
                                      "journal_mode = WAL", "auto_vacuum = INCREMENTAL"}) {
      SCOPED_TRACE(setting);
      sql("PRAGMA " + setting + "; CREATE TABLE entries (key, value)");
      expect_untouched();
    }
    Cache(cache_dir).check_writable();
    fs::remove(file);
  }
}

TEST_F(CacheDirectory, KeepsAnotherProgramsLockFiles) {
  Cache(cache_dir).check_writable();
  fs::remove(file);
  const fs::path full = cache_dir / "database.lock",
                 empty = cache_dir / (std::string(32, 'x') + ".lock");
  write_file(full, "1234");
  write_file(empty, "");
  Rig(cache_dir).get();
  Cache(cache_dir).prune();
  EXPECT_TRUE(fs::exists(full) && fs::exists(empty));
}

TEST_F(CacheDirectory, OnANetworkHasNoWriteAheadLog) {
  for (const std::uint32_t nfs_lustre_gpfs_cifs :
       {0x6969U, 0x0bd00bd0U, 0x47504653U, 0xff534d42U}) {
    fs::remove_all(cache_dir);
    pretended_file_system = nfs_lustre_gpfs_cifs;
    const std::vector<int> compiles = in_processes(4, [&] {
      Rig rig(cache_dir);
      rig.get(paged);
      return rig.compiler.compiles + 10 * int(rig.warnings.size());
    });
    EXPECT_EQ(std::reduce(compiles.begin(), compiles.end()), 5);
    EXPECT_FALSE(has_write_ahead_log());
  }
}

TEST_F(CacheDirectory, ThatIsMovedToANetworkLosesItsLogAndKeepsItsEntries) {
  Rig(cache_dir).get();
  ASSERT_TRUE(has_write_ahead_log());
  pretended_file_system = 0x6969;
  // With this in its way, SQLite could not map the log's index.
  fs::create_directory(cache_dir / "cache.db-shm");
  EXPECT_FALSE(Rig(cache_dir).get().binaries()[0].compiled);
  EXPECT_FALSE(has_write_ahead_log());
}

TEST_F(CacheDirectory, OfTheFirstFormatIsMigratedOnce) {
  const CacheEntry old = write_format_1();
  const auto compiles = [&] {
    Rig rig(cache_dir);
    rig.get();
    return rig.compiler.compiles + int(rig.warnings.size());
  };
  EXPECT_EQ(in_processes(4, compiles), std::vector(4, 0));
  EXPECT_EQ(sql("").number("PRAGMA user_version"), 2);
  const Cache cache(cache_dir);
  const CacheVerdict verdict = cache.verify();
  EXPECT_TRUE(verdict.sound && verdict.damaged.empty());
  EXPECT_EQ(cache.find(old.key).created, 1000);
  EXPECT_GT(cache.stats().hits, 3);
  EXPECT_EQ(cache.stats().misses, 1);
}

TEST_F(CacheDirectory, MigrationDoesNotMakeADamagedEntryLookSound) {
  const CacheEntry old = write_format_1();
  sql("UPDATE payloads SET source = 'edited'");
  EXPECT_EQ(Cache(cache_dir).verify().damaged, Words{old.key});
}

}  // namespace
}  // namespace kiln::test
