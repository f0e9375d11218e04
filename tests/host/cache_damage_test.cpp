// Whatever is wrong with the cache, the kernel is right, and there is at most one warning.
#include <algorithm>
#include <random>

#include "tests/host/cache_support.h"

namespace kiln::test {
namespace {

struct Outcome {
  int compiles;
  Words warnings;
};

/// Starts with `dense` in the cache.
class CacheDamage : public CacheTest {
 protected:
  Outcome get_the_right_kernel() const {
    Rig rig(cache_dir);
    EXPECT_EQ(rig.launched_code(), code);
    EXPECT_LE(rig.warnings.size(), 1);
    return {rig.compiler.compiles, rig.warnings};
  }

  void expect_a_miss(const Words& warning) const {
    const Outcome outcome = get_the_right_kernel();
    EXPECT_EQ(outcome.compiles, 1);
    EXPECT_TRUE(mentions(testing::PrintToString(outcome.warnings), warning));
  }

  void expect_a_silent_hit() const {
    const Outcome outcome = get_the_right_kernel();
    EXPECT_EQ(outcome.compiles, 0);
    EXPECT_EQ(outcome.warnings, Words{});
  }

  void expect_one_recompile(const Words& warning) const {
    expect_a_miss(warning);
    expect_a_silent_hit();
  }

  const std::string code = Rig(cache_dir).launched_code();
  const std::string intact = read_file(file);
};

TEST_F(CacheDamage, AFlippedBitInABinary) {
  std::string bytes = intact;
  const std::string zstd_magic = "\x28\xb5\x2f\xfd";
  bytes.at(bytes.rfind(zstd_magic) + 40) ^= 4;
  write_file(file, bytes);
  const Cache cache(cache_dir);
  cache.list([&](const CacheEntry& entry) {
    EXPECT_TRUE(fails(ErrorCode::cache, {entry.key, "damaged"}, [&] { cache.read(entry); }));
  });
  expect_one_recompile({"damaged"});
}

TEST_F(CacheDamage, AFlippedBitAnywhere) {
  constexpr std::size_t format_version_at = 60;
  std::mt19937 random(1);
  for (int trial = 0; trial < 150 && !HasFailure();) {
    // Most of the file is empty space.
    const std::size_t at = random() % intact.size();
    if (intact[at] == 0 || at / 4 == format_version_at / 4) continue;
    std::string bytes = intact;
    bytes[at] = char(bytes[at] ^ 1 << random() % 8);
    SCOPED_TRACE(testing::Message() << "byte " << at << " is " << int(bytes[at]));
    write_file(file, bytes);
    get_the_right_kernel();
    EXPECT_EQ(get_the_right_kernel().compiles, 0);
    ++trial;
  }
}

TEST_F(CacheDamage, ADamagedColumnName) {
  sql("ALTER TABLE payloads RENAME checksum TO checksun");
  expect_one_recompile({"starting a new one"});
}

TEST_F(CacheDamage, DamageThatOnlyAWriteMeets) {
  sql("DELETE FROM entries; DROP TABLE payloads");
  expect_one_recompile({"starting a new one"});
}

TEST_F(CacheDamage, AnErrorAloneDeletesNothing) {
  sql("CREATE TRIGGER trip AFTER INSERT ON entries BEGIN SELECT * FROM absent; END");
  Rig rig(cache_dir);
  rig.get(paged);
  EXPECT_EQ(rig.warnings.size(), 1);
  expect_a_silent_hit();
}

TEST_F(CacheDamage, AnotherEntrysPayload) {
  Rig(cache_dir).get(dense, DType::bf16);
  sql("UPDATE payloads SET (checksum, source, binary) = "
      "(SELECT checksum, source, binary FROM payloads WHERE rowid = 2)");
  expect_one_recompile({"damaged"});
}

TEST_F(CacheDamage, AnotherKernelsEntryIsNotTakenWithoutACompiler) {
  Rig(cache_dir).get(dense, DType::bf16);
  sql("UPDATE entries SET kernel_key = (SELECT kernel_key FROM entries WHERE rowid = 1)");
  Rig rig(cache_dir);
  rig.compiler.release = "";
  EXPECT_EQ(rig.launched_code(), code);
}

TEST_F(CacheDamage, ATruncatedDatabase) {
  for (const std::size_t size : {0UL, 50UL, 4096UL, intact.size() / 2}) {
    SCOPED_TRACE(size);
    write_file(file, intact.substr(0, size));
    expect_one_recompile({});
  }
}

TEST_F(CacheDamage, AnOverwrittenDatabase) {
  write_file(file, std::string(intact.size(), 'x'));
  EXPECT_TRUE(fails(ErrorCode::cache, {cache_dir}, [&] { Cache(cache_dir).stats(); }));
  expect_one_recompile({cache_dir, "starting a new one"});
}

TEST_F(CacheDamage, ABinaryThatTheDriverRefusesIsReplaced) {
  Rig rig(cache_dir);
  rig.device.refused = "fake";
  rig.compiler.while_compiling = [&](const Source&) { rig.device.refused = ""; };
  EXPECT_EQ(rig.launched_code(), code);
  EXPECT_EQ(rig.compiler.compiles, 1);
  ASSERT_EQ(rig.warnings.size(), 1);
  EXPECT_TRUE(mentions(rig.warnings[0], {"refuses"}));
  expect_a_silent_hit();
}

TEST_F(CacheDamage, AFreshBinaryThatTheDriverRefusesIsNotStored) {
  Rig rig(cache_dir);
  rig.device.refused = "fake";
  EXPECT_TRUE(fails(ErrorCode::driver, {"refuses"}, [&] { rig.get(paged); }));
  EXPECT_EQ(Cache(cache_dir).stats().entries, 1);
}

TEST_F(CacheDamage, ANewerFormatIsLeftUntouched) {
  // The second has a table that this SQLite cannot parse, which it reports as corruption.
  for (const char* upgrade :
       {"PRAGMA user_version = 3",
        "PRAGMA writable_schema = ON; UPDATE sqlite_master SET sql = sql || ' NOVEL'"}) {
    sql(upgrade);
    const std::string newer = read_file(file);
    expect_a_miss({"version 3", "KILN_CACHE_DIR"});
    EXPECT_TRUE(fails(ErrorCode::cache, {"version 3"}, [&] { Cache(cache_dir).stats(); }));
    EXPECT_TRUE(read_file(file) == newer);
  }
}

TEST_F(CacheDamage, ADirectoryThatCannotBeWritten) {
  // Permissions would not stop root.
  fs::create_directories(root / "taken/cache.db");
  for (const fs::path& directory : {file, file / "below", root / "taken"}) {
    cache_dir = directory;
    expect_a_miss({directory, "without it"});
    EXPECT_TRUE(fails(ErrorCode::cache, {directory}, [&] { Cache(directory).check_writable(); }));
  }
  EXPECT_TRUE(read_file(file) == intact);
}

TEST_F(CacheDamage, NoHome) {
  for (const char* variable : {"KILN_CACHE_DIR", "XDG_CACHE_HOME", "HOME"}) {
    set_variable(variable, "");
  }
  cache_dir.clear();
  expect_a_miss({"HOME", "set KILN_CACHE_DIR"});
  EXPECT_TRUE(fails(ErrorCode::cache, {"HOME"}, [&] { Cache(cache_dir).stats(); }));
}

TEST_F(CacheDamage, WritesThatFailLoseNoEntry) {
  const auto warnings_with_no_room = [&] {
    leave_no_room();
    Rig rig(cache_dir);
    rig.get(paged);
    return int(rig.warnings.size());
  };
  EXPECT_EQ(in_processes(1, warnings_with_no_room), std::vector{1});
  expect_a_silent_hit();
}

TEST_F(CacheDamage, AWriterThatHoldsItsLockDoesNotStopAHit) {
  const auto writer = sql("BEGIN IMMEDIATE");
  expect_a_silent_hit();
}

TEST_F(CacheDamage, ADatabaseThatAnotherProcessHoldsLocked) {
  const Child holder([&] {
    const auto lock = sql("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE");
    Child::stop_here();
  });
  holder.await_stop();
  expect_a_miss({"locked"});
  holder.end();
  expect_a_silent_hit();
}

TEST_F(CacheDamage, AFullDiskStillServesWhatItHas) {
  const auto compiles_with_no_room = [&] {
    leave_no_room();
    const Outcome outcome = get_the_right_kernel();
    return outcome.compiles + int(outcome.warnings.size()) + int(HasFailure());
  };
  EXPECT_EQ(in_processes(1, compiles_with_no_room), std::vector{0});
}

TEST_F(CacheDamage, AReadOnlyDirectoryServesWhatItHasAndWarnsOnceOfTheRest) {
  fs::permissions(root, fs::perms(0555));
  fs::permissions(cache_dir, fs::perms(0555));
  fs::permissions(file, fs::perms(0444));
  const auto body = [&] {
    give_up_root();
    expect_a_silent_hit();
    EXPECT_EQ(entries().size(), 1);
    for (const fs::path& directory : {cache_dir, root / "home/.cache/kiln"}) {
      Rig rig(directory);
      rig.get(paged);
      EXPECT_EQ(rig.warnings.size(), 1);
    }
    return int(HasFailure());
  };
  EXPECT_EQ(in_processes(1, body), std::vector{0});
  for (const fs::path& directory : {root, cache_dir}) fs::permissions(directory, fs::perms(0700));
}

TEST_F(CacheDamage, ProcessesThatMeetACorruptDatabaseTogetherCompileOnce) {
  write_file(file, std::string(intact.size(), 'x'));
  const std::vector<int> compiles =
      in_processes(8, [&] { return get_the_right_kernel().compiles; });
  EXPECT_EQ(std::ranges::count(compiles, 0), 7);
  EXPECT_EQ(std::ranges::count(compiles, 1), 1);
}

TEST_F(CacheDamage, VerifyFindsAChangeToAnySealedColumn) {
  for (const std::string change :
       {"entries SET shape = 'x'", "entries SET target = 'x'", "entries SET registers = 1",
        "entries SET revision = 1", "payloads SET source = ''", "payloads SET key = 'x'"}) {
    write_file(file, intact);
    sql("UPDATE " + change);
    EXPECT_EQ(Cache(cache_dir).verify().damaged, keys()) << change;
  }
}

TEST_F(CacheDamage, RepairRemovesWhatIsDamagedAndNothingElse) {
  const Words damaged = keys();
  Rig(cache_dir).get(paged);
  sql("UPDATE payloads SET source = '' WHERE rowid = 1");
  const Cache cache(cache_dir);
  EXPECT_EQ(cache.repair().damaged, damaged);
  const CacheVerdict after = cache.verify();
  EXPECT_TRUE(after.sound && after.damaged.empty());
  EXPECT_EQ(after.checked, 5);

  fs::resize_file(file, 5000);
  EXPECT_FALSE(cache.verify().sound);
  EXPECT_EQ(fs::file_size(file), 5000);
  EXPECT_FALSE(cache.repair().sound);
  EXPECT_TRUE(cache.verify().sound);
}

}  // namespace
}  // namespace kiln::test
