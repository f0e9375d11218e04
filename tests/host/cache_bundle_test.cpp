// Export, import, and bundles as a tier.
#include <sys/stat.h>

#include <random>

#include "tests/host/cache_support.h"

namespace kiln::test {
namespace {

/// Starts with a bundle of `dense` and `paged`, and no cache.
class Bundles : public CacheTest {
 protected:
  Bundles() {
    Rig(origin_dir).get(paged);
    fs::create_directory(bundle.parent_path());
    EXPECT_EQ(origin.export_bundle(bundle).copied, 6);
  }

  void change_bundle(const char* statements) const {
    cache::Database(bundle, cache::Database::Mode::write).run_script(statements);
  }

  /// Of a tier, it is one warning and a miss; of an import, an error that changes nothing.
  void expect_refusal(const Words& words) const {
    EXPECT_TRUE(rejects(words, [&] { Cache(cache_dir).import_bundle(bundle); }));
    EXPECT_FALSE(fs::exists(cache_dir));
    Rig rig(cache_dir, {.bundles = {bundle}});
    EXPECT_EQ(rig.launched_code(), code);
    rig.get(paged);
    EXPECT_GE(rig.compiler.compiles, 1);
    ASSERT_EQ(rig.warnings.size(), 1);
    EXPECT_TRUE(mentions(rig.warnings[0], words));
    EXPECT_TRUE(mentions(rig.warnings[0], {bundle}));
    fs::remove_all(cache_dir);
  }

  const fs::path origin_dir = root / "origin", bundle = root / "shipped/a?b #%41.kiln";
  const Cache origin{origin_dir};
  const std::string code = Rig(origin_dir).launched_code();
};

TEST_F(Bundles, ServeAHostWithNoCompilerAndNowhereToWrite) {
  EXPECT_EQ(read_file(bundle).at(18), 1) << "it has a write-ahead log";
  for (const fs::path& path : {bundle, bundle.parent_path(), root})
    fs::permissions(path, fs::perms(0555));
  const auto body = [&] {
    give_up_root();
    Rig rig(cache_dir, {.bundles = {bundle}});
    rig.compiler.release = "";
    rig.get(paged);
    return rig.launched_code() == code && rig.warnings.empty()
               ? int(rig.runtime.stats().bundle_hits)
               : 0;
  };
  EXPECT_EQ(in_processes(1, body), std::vector{6});
  for (const fs::path& path : {root, bundle.parent_path()}) fs::permissions(path, fs::perms(0700));
}

TEST_F(Bundles, AreReadWithNoLockAndNeverWritten) {
  const std::string bytes = read_file(bundle);
  const Child locker([&] {
    cache::Database database(bundle, cache::Database::Mode::write);
    database.run_script("BEGIN EXCLUSIVE");
    Child::stop_here();
  });
  locker.await_stop();
  EXPECT_FALSE(Rig(cache_dir, {.bundles = {bundle}}).get().binaries()[0].compiled);
  EXPECT_TRUE(rejects({"never changes"}, [&] { Cache::of_bundle(bundle).remove({}); }));
  EXPECT_TRUE(read_file(bundle) == bytes);
  EXPECT_EQ(std::distance(fs::directory_iterator(bundle.parent_path()), {}), 1);
}

TEST_F(Bundles, AreLayeredBeforeTheDirectory) {
  EXPECT_EQ(origin.export_bundle(root / "dense", {.shape = "dense"}).copied, 1);
  EXPECT_EQ(origin.export_bundle(root / "decode", {.kernel = "decode"}).copied, 1);
  Rig(cache_dir).get();
  set_variable("KILN_BUNDLES", (root / "dense").string() + "::" + (root / "decode").string() + ":");
  Rig rig(cache_dir);
  rig.get();
  rig.get(paged);
  EXPECT_EQ(rig.runtime.stats().bundle_hits, 2);
  EXPECT_EQ(rig.compiler.compiles, 4);
  EXPECT_EQ(rig.warnings, Words{});
  EXPECT_EQ(Cache(cache_dir).stats().bundle_hits, 2);
}

TEST_F(Bundles, OfAnotherToolchainServeOnlyWhereCompilingIsOff) {
  for (const bool no_compile : {true, false}) {
    Rig rig(cache_dir, {.bundles = {bundle}, .no_compile = no_compile});
    rig.compiler.release = "fake 2.0";
    EXPECT_EQ(rig.launched_code() == code, no_compile);
    EXPECT_EQ(bool(mentions(rig.log, {"differs in toolchain"})), !no_compile);
  }
}

TEST_F(Bundles, AnImportAddsWhatIsMissingAndMendsWhatIsDamaged) {
  const Cache cache(cache_dir);
  Rig(cache_dir).get(paged);
  sql("UPDATE payloads SET source = '' WHERE rowid = 1");
  const CacheTransfer first = cache.import_bundle(bundle);
  EXPECT_EQ(first.copied, 2);
  EXPECT_EQ(first.present, 4);
  EXPECT_EQ(cache.import_bundle(bundle).present, 6);
  EXPECT_EQ(Rig(cache_dir, {.no_compile = true}).launched_code(), code);
  EXPECT_EQ(cache.verify().damaged, Words{});
}

TEST_F(Bundles, ThatAreNotBundles) {
  const std::string bytes = read_file(bundle);
  for (const std::string& other :
       {std::string(), std::string("{}"), noise(9000), read_file(origin_dir / "cache.db"),
        bytes.substr(0, 8192), bytes.substr(0, bytes.size() - 1)}) {
    write_file(bundle, other);
    expect_refusal({});
  }
  fs::remove(bundle);
  expect_refusal({"No such file"});
  mkfifo(bundle.c_str(), 0600);
  expect_refusal({"not a file"});
}

TEST_F(Bundles, OfANewerFormat) {
  change_bundle("PRAGMA user_version = 3");
  expect_refusal({"version 3"});
}

TEST_F(Bundles, WithAViewForATable) {
  change_bundle("ALTER TABLE entries RENAME TO e; CREATE VIEW entries AS SELECT * FROM e");
  expect_refusal({"tables are damaged"});
}

TEST_F(Bundles, WithTheLastEntryDamaged) {
  change_bundle("UPDATE payloads SET source = '' WHERE rowid = 5");
  expect_refusal({"is damaged"});
}

TEST_F(Bundles, AFlippedBitIsRefusedOrHarmless) {
  const std::string intact = read_file(bundle);
  std::mt19937 random(1);
  for (int trial = 0; trial < 60 && !HasFailure();) {
    std::string bytes = intact;
    const std::size_t at = random() % bytes.size();
    if (bytes[at] == 0) continue;  // Most of the file is empty space.
    SCOPED_TRACE(at);
    bytes[at] = char(bytes[at] ^ 1 << random() % 8);
    write_file(bundle, bytes);
    fs::remove_all(cache_dir);
    const bool refused = rejects({}, [&] { Cache(cache_dir).import_bundle(bundle); });
    EXPECT_EQ(entries().size(), refused ? 0 : 6);
    EXPECT_EQ(Rig(cache_dir, {.bundles = {bundle}}).launched_code(), code);
    ++trial;
  }
}

TEST_F(Bundles, AnImportThatDoesNotFitEvictsNothing) {
  Rig large(origin_dir);
  large.compiler.padding = noise(200'000);
  large.get(numbered(1));
  origin.export_bundle(bundle);
  const std::string own = Rig(cache_dir).get(numbered(2)).binaries()[0].key;
  const Cache cache(RuntimeOptions{.cache_size = 200'000});
  EXPECT_TRUE(fails(ErrorCode::cache, {"KILN_CACHE_SIZE"}, [&] { cache.import_bundle(bundle); }));
  EXPECT_EQ(keys(), Words{own});
}

TEST_F(Bundles, AnExportThatFailsLeavesTheFormerFile) {
  const std::string bytes = read_file(bundle);
  const auto fails_with_no_room = [&] {
    leave_no_room();
    return int(
        bool(fails(ErrorCode::unavailable, {bundle}, [&] { origin.export_bundle(bundle); })));
  };
  EXPECT_EQ(in_processes(1, fails_with_no_room), std::vector{1});
  EXPECT_TRUE(read_file(bundle) == bytes);
  EXPECT_EQ(std::distance(fs::directory_iterator(bundle.parent_path()), {}), 1);
  EXPECT_TRUE(rejects({"being exported"}, [&] { origin.export_bundle(origin_dir / "cache.db"); }));
  EXPECT_TRUE(rejects({"not a file"}, [&] { origin.export_bundle(root); }));
}

TEST_F(Bundles, AnExportReplacesOnlyABundle) {
  const std::string whole = read_file(bundle);
  for (const std::string& other : {std::string("{}"), read_file(origin_dir / "cache.db")}) {
    write_file(bundle, other);
    for (const Cache& from : {origin, Cache(root / "none")}) {
      EXPECT_TRUE(rejects({bundle, "not a bundle"}, [&] { from.export_bundle(bundle); }));
    }
    EXPECT_TRUE(read_file(bundle) == other);
  }
  for (const std::string& replaceable : {whole, whole.substr(0, 100), std::string()}) {
    write_file(bundle, replaceable);
    EXPECT_EQ(origin.export_bundle(bundle).copied, 6);
  }
}

TEST_F(Bundles, AnExportLeavesOutWhatIsDamaged) {
  Cache(cache_dir).import_bundle(bundle);
  sql("UPDATE payloads SET source = '' WHERE rowid = 2");
  EXPECT_EQ(Cache(cache_dir).export_bundle(bundle).rejected, 1);
  EXPECT_EQ(Cache::of_bundle(bundle).stats().entries, 5);
  EXPECT_EQ(Cache::of_bundle(bundle).verify().damaged, Words{});
}

}  // namespace
}  // namespace kiln::test
