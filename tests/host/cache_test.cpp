// The cache when all is well: hits, keys, single flight and inspection.
#include <algorithm>
#include <atomic>
#include <numeric>
#include <set>
#include <thread>

#include "tests/host/cache_support.h"

namespace kiln::test {
namespace {

using namespace std::chrono_literals;

class Caches : public CacheTest {
 protected:
  /// The key of a shape, in a new runtime, after a change to its target.
  std::string key(const std::function<void(FakeTarget&)>& change, const Shape& shape = dense) {
    Rig rig(cache_dir);
    if (change) change(*rig.target);
    return rig.get(shape).binaries()[0].key;
  }

  /// Of five binaries. Throws if there was a warning, or a launch ran the wrong one.
  int compiles_for_two_shapes() const {
    Rig rig(cache_dir);
    rig.compiler.stamp = "stamp";
    rig.compiler.while_compiling = [](const Source&) { std::this_thread::sleep_for(30ms); };
    rig.get(paged);
    if (rig.launched_code() != code) throw std::runtime_error("wrong");
    if (!rig.warnings.empty()) throw std::runtime_error(rig.warnings[0]);
    return rig.compiler.compiles;
  }

  const std::string code = Rig(root / "reference").launched_code();
};

TEST_F(Caches, ASecondRuntimeCompilesNothing) {
  Rig first(cache_dir), second(cache_dir);
  EXPECT_EQ(first.launched_code(), code);
  EXPECT_EQ(second.launched_code(), code);
  EXPECT_EQ(second.compiler.compiles, 0);
  EXPECT_EQ(first.runtime.stats().compiles, 1);
  EXPECT_EQ(second.runtime.stats().disk_hits, 1);
  const BinaryInfo hit = second.get().binaries()[0];
  EXPECT_FALSE(hit.compiled);
  EXPECT_EQ(hit.resources.registers, 40);
  EXPECT_EQ(hit.resources.shared_bytes, first.get().binaries()[0].resources.shared_bytes);
}

TEST_F(Caches, ASecondProcessCompilesNothing) {
  const auto body = [&] { return compiles_for_two_shapes(); };
  EXPECT_EQ(in_processes(1, body), std::vector{6});
  EXPECT_EQ(in_processes(1, body), std::vector{0});
}

TEST_F(Caches, ColdProcessesCompileEachBinaryOnce) {
  const std::vector<int> compiles = in_processes(16, [&] { return compiles_for_two_shapes(); });
  EXPECT_EQ(std::ranges::count(compiles, -1), 0);
  EXPECT_EQ(std::reduce(compiles.begin(), compiles.end()), 6);
  for (const auto& file : fs::directory_iterator(cache_dir)) {
    EXPECT_NE(file.path().extension(), ".lock");
  }
}

TEST_F(Caches, TheWaitForAStuckRivalIsBounded) {
  Rig stuck(cache_dir), waiter(cache_dir, {.compile_timeout = 20ms});
  stuck.compiler.while_compiling = [&](const Source&) { waiter.get(); };
  stuck.get();
  EXPECT_EQ(waiter.compiler.compiles, 1);
  EXPECT_EQ(entries().size(), 1);
}

TEST_F(Caches, TheKeyChangesWithAllThatChangesTheCode) {
  const std::set keys{
      key(nullptr),
      key(nullptr, {.q_heads = 4, .head_dim = 128}),
      key(nullptr, {.q_heads = 4, .head_dim = 64, .mask = Mask::causal}),
      key([](FakeTarget& target) { target.facts.headers[1].text = "// 2\n"; }),
      key([](FakeTarget& target) { target.facts.headers.push_back({"common/params.h", ""}); }),
      key([](FakeTarget& target) { target.tool.flags = {"-O3"}; }),
      key([](FakeTarget& target) { target.tool.flags = {"-O", "3"}; }),
      key([](FakeTarget& target) { target.tool.release = "fake 1.1"; }),
      Rig(cache_dir, {}, "other").get().binaries()[0].key};
  EXPECT_EQ(keys.size(), 9);
  EXPECT_EQ(entries().size(), 9);
}

TEST_F(Caches, TheKeyHoldsNothingElse) {
  const std::set keys{key(nullptr),
                      key(nullptr, {.q_heads = 32, .kv_heads = 8, .head_dim = 64}),
                      key(nullptr, {.q_heads = 71, .kv_heads = 1, .head_dim = 64}),
                      key([](FakeTarget& target) { target.facts.headers[2].text = "// 2\n"; }),
                      key([](FakeTarget& target) { target.tool.stamp = "reinstalled"; }),
                      Rig(root / "elsewhere").get().binaries()[0].key};
  EXPECT_EQ(keys.size(), 1);
}

TEST_F(Caches, ACompilerIsAskedItsVersionOncePerFingerprint) {
  const auto queries = [&](const char* stamp) {
    Rig rig(cache_dir);
    rig.compiler.stamp = stamp;
    rig.get();
    return rig.compiler.version_queries.load();
  };
  EXPECT_EQ(queries("old"), 1);
  EXPECT_EQ(queries("old"), 0);
  EXPECT_EQ(queries("new"), 1);
}

TEST_F(Caches, ACompilerIsAskedItsVersionOnceThoughTheCacheCannotKeepIt) {
  write_file(cache_dir, "not a directory");
  Rig rig(cache_dir);
  rig.compiler.stamp = "old";
  rig.get(dense);
  rig.get(paged);
  EXPECT_EQ(rig.compiler.version_queries, 1);
}

TEST_F(Caches, AHostWithNoCompilerTakesTheNewestEntryThatLoads) {
  for (const char* release : {"fake 1", "fake 2", "fake 3"}) {
    key([&](FakeTarget& target) { target.tool.release = release; });
  }
  Rig rig(cache_dir);
  rig.compiler.release = "";
  rig.device.refused = "fake 3";
  EXPECT_TRUE(rig.launched_code().starts_with("fake 2"));
  EXPECT_TRUE(fails(ErrorCode::unavailable, {"install the fake"}, [&] { rig.get(paged); }));
}

TEST_F(Caches, WithCompilingOffAnyToolchainServesAndNoCompilerIsAsked) {
  Rig(cache_dir).get();
  Rig rig(cache_dir, {.no_compile = true});
  rig.compiler.release = "fake 2.0";
  rig.compiler.stamp = "never seen";
  EXPECT_EQ(rig.launched_code(), code);
  EXPECT_TRUE(fails(ErrorCode::not_cached, {}, [&] { rig.get(dense, DType::bf16); }));
  EXPECT_EQ(rig.compiler.version_queries + rig.compiler.compiles, 0);
}

TEST_F(Caches, WithCompilingOffTheKnownToolchainIsPreferred) {
  Rig(cache_dir).get();
  key([](FakeTarget& target) { target.tool.release = "fake 2.0"; });
  EXPECT_EQ(Rig(cache_dir, {.no_compile = true}).launched_code(), code);
}

TEST_F(Caches, AMissNamesWhatDiffersFromTheNearestEntry) {
  const auto miss = [&](const std::function<void(FakeTarget&)>& change,
                        const Shape& shape = dense) {
    fs::remove_all(cache_dir);
    key(nullptr, {.q_heads = 4, .head_dim = 256, .mask = Mask::window, .softcap = true});
    const std::string nearest = key(nullptr);
    key(nullptr, {.q_heads = 4, .head_dim = 32, .mask = Mask::window, .alibi = true});
    Rig rig(cache_dir);
    change(*rig.target);
    rig.on_fake.target = rig.target->facts.name;
    rig.get(shape);
    const std::string line = rig.log.substr(0, rig.log.find('\n'));
    EXPECT_TRUE(mentions(line, {"miss ", nearest + ", differs in "}));
    return line.substr(line.find("differs in ") + 11);
  };
  EXPECT_EQ(miss([](FakeTarget& target) { target.tool.release = "fake 2"; }),
            "toolchain (fake 2 here, fake 1.0 there)");
  EXPECT_EQ(miss([](FakeTarget& target) { target.facts.name = "other"; }),
            "target (other here, fake there)");
  EXPECT_EQ(miss([](FakeTarget& target) { target.tool.flags = {"-O3", "-g"}; }),
            "options (-O3 -g here, -O2 there)");
  EXPECT_TRUE(miss([](FakeTarget& target) {
                target.facts.headers[1].text = "// 2\n";
              }).starts_with("header fake/inner.h ("));
  EXPECT_TRUE(miss([](FakeTarget&) {}, {.q_heads = 4, .head_dim = 64, .sinks = true})
                  .starts_with("Config::sinks ("));

  Rig first(root / "new");
  first.get();
  EXPECT_TRUE(mentions(first.log, {"no entry of this kernel"}));
}

TEST_F(Caches, AHitAmongAHundredThousandEntriesReadsAtMostTwiceOneAmongAThousand) {
  Rig rig(cache_dir, {.memo_capacity = 0});
  rig.get();
  const auto pages_with_more = [&](int count) {
    sql("CREATE TEMP TABLE one AS SELECT * FROM entries LIMIT 1")
        .run(R"sql(
          WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT ?)
          INSERT INTO entries SELECT hex(randomblob(16)), n, toolchain, target, kernel, shape,
            0, 0, 0, 0, 0, 0, created, last_used, 0, '', 0 FROM numbers, one)sql",
             count);
    return database_work([&] { rig.get(); }).pages_read;
  };
  const int few = pages_with_more(999);
  EXPECT_GT(few, 0);
  EXPECT_LE(pages_with_more(99'000), 2 * few);
  EXPECT_EQ(rig.runtime.stats().disk_hits, 2);
}

TEST_F(Caches, InspectionShowsWhatWasStored) {
  for (int i = 0; i < 3; ++i) Rig(cache_dir).get();
  Rig(cache_dir).get(dense, DType::bf16);

  const std::vector<CacheEntry> all = entries();
  ASSERT_EQ(all.size(), 2);
  const CacheEntry& entry = all[0];
  EXPECT_EQ(entry.key.size(), 32);
  EXPECT_EQ((Words{entry.toolchain, entry.target, entry.kernel, entry.shape}),
            (Words{"fake 1.0", "fake", "tile_prefill", describe(dense, DType::fp16)}));
  EXPECT_EQ(entry.size, code.size());
  EXPECT_LT(entry.stored_size, entry.size);
  EXPECT_EQ(entry.resources.spill_bytes, 8);
  EXPECT_EQ(entry.hits, 2);
  EXPECT_GT(entry.created, 0);
  EXPECT_GE(entry.last_used, entry.created);

  const Cache cache(cache_dir);
  EXPECT_EQ(cache.read(entry).binary, code);
  EXPECT_EQ("fake 1.0\n" + cache.read(entry).source, code);

  const CacheStats stats = cache.stats();
  EXPECT_EQ(stats.entries, 2);
  EXPECT_EQ(stats.size, entry.size + all[1].size);
  EXPECT_EQ(stats.file_size, fs::file_size(cache_dir / "cache.db"));
  EXPECT_EQ(stats.hits, 2);
  EXPECT_EQ(stats.misses, 2);
  EXPECT_DOUBLE_EQ(stats.compile_seconds, entry.compile_seconds + all[1].compile_seconds);
  EXPECT_DOUBLE_EQ(stats.saved_seconds, 2 * entry.compile_seconds);
}

TEST_F(Caches, FindTakesAUniquePrefixInAnyCase) {
  // Of 17 keys, two must share their first digit.
  Words keys;
  for (int dim = 1; dim <= 17; ++dim) keys.push_back(key(nullptr, {.q_heads = 1, .head_dim = dim}));
  std::ranges::sort(keys);
  const std::string twin = *std::ranges::adjacent_find(keys, {}, [](auto& key) { return key[0]; });

  const Cache cache(cache_dir);
  std::string upper = twin.substr(0, 12);
  for (char& digit : upper) digit = char(std::toupper(digit));
  EXPECT_EQ(cache.find(twin).key, twin);
  EXPECT_EQ(cache.find(upper).key, twin);
  EXPECT_TRUE(rejects({"ambiguous", twin}, [&] { cache.find(twin.substr(0, 1)); }));
  EXPECT_TRUE(rejects({"no key"}, [&] { cache.find(twin + "0"); }));
  for (const char* text : {"", "%"}) EXPECT_TRUE(rejects({"not a key"}, [&] { cache.find(text); }));
}

TEST_F(Caches, InspectingAMissingCacheCreatesNothing) {
  EXPECT_TRUE(entries().empty());
  EXPECT_EQ(Cache(cache_dir).stats().entries, 0);
  EXPECT_TRUE(rejects({"no key"}, [&] { Cache(cache_dir).find("a"); }));
  EXPECT_FALSE(fs::exists(cache_dir));
}

}  // namespace
}  // namespace kiln::test
