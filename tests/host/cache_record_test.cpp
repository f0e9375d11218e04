// Tuning records, in every tier.
#include "cache/tiers.h"
#include "tests/host/cache_server.h"

namespace kiln::test {
namespace {

class Records : public RemoteTest {
 protected:
  /// The tiers of a runtime that has these options.
  struct Host : Rig {
    using Rig::Rig;
    cache::Tiers tiers{runtime.options()};
  };

  void put(const fs::path& directory, const char* text) const {
    Host(directory).tiers.put_record(name, text);
  }

  std::string find(const fs::path& directory, RuntimeOptions options = {}) const {
    return Host(directory, std::move(options)).tiers.find_record(name.key).value_or("nothing");
  }

  void go_offline() { set_variable("KILN_REMOTE", ""); }

  const cache::RecordName name{"0123", "sm_90", "dense d128", "H200"};
};

TEST_F(Records, ALaterOneReplacesAnEarlier) {
  go_offline();
  put(cache_dir, "1");
  put(cache_dir, "2");
  EXPECT_EQ(find(cache_dir), "2");
  ASSERT_EQ(entries().size(), 1);
  const CacheEntry entry = entries()[0];
  EXPECT_TRUE(entry.is_record());
  EXPECT_EQ((Words{entry.kernel, entry.target, entry.shape, entry.device}),
            (Words{"tuning", name.target, name.shape, name.device}));
  EXPECT_EQ(Cache(cache_dir).stats().hits, 0);
}

TEST_F(Records, AMissLeavesNoTrace) {
  Rig(cache_dir).get();
  server->end();
  Host host(cache_dir, {.bundles = {root / "absent"}});
  EXPECT_FALSE(host.tiers.find_record(name.key));
  EXPECT_EQ(host.log, "");
  EXPECT_EQ(Cache(cache_dir).stats().misses, 1);
}

TEST_F(Records, TheNewestWinsAcrossBundlesAndImports) {
  go_offline();
  const fs::path other = new_host(), older = root / "older", newer = root / "newer";
  put(other, "1");
  Cache(other).export_bundle(older);
  put(cache_dir, "2");
  put(other, "3");
  Cache(other).export_bundle(newer);
  EXPECT_EQ(find(cache_dir, {.bundles = {older}}), "2");
  EXPECT_EQ(find(cache_dir, {.bundles = {older, newer}}), "3");
  EXPECT_EQ(Cache(cache_dir).import_bundle(older).copied, 0);
  EXPECT_EQ(Cache(cache_dir).import_bundle(newer).copied, 1);
  EXPECT_EQ(find(cache_dir), "3");
}

TEST_F(Records, TheNewestWinsAcrossMachines) {
  const fs::path other = new_host();
  put(cache_dir, "1");
  put(other, "2");
  EXPECT_EQ(Cache(cache_dir).push().copied, 0);
  EXPECT_EQ(Cache(new_host()).pull().copied, 1);
  EXPECT_EQ(find(new_host(), {.remote_secret = "secret"}), "nothing");
  EXPECT_EQ(find(cache_dir), "2");
  go_offline();
  EXPECT_EQ(find(cache_dir), "2");
}

TEST_F(Records, OneFromAClockThatIsAheadIsStillReplaced) {
  go_offline();
  put(cache_dir, "1");
  CacheEntry future = entries()[0];
  future.revision *= 2;
  cache::Database database = sql("");
  cache::Store(database).put(cache::pack(future, {"", "2"}));
  put(cache_dir, "3");
  EXPECT_EQ(find(cache_dir), "3");
}

TEST_F(Records, AreEvictedLast) {
  go_offline();
  put(cache_dir, "1");
  Rig rig(cache_dir, {.cache_size = 150'000});
  rig.compiler.padding = noise(60'000);
  for (int i = 1; i <= 3; ++i) rig.get(numbered(i));
  EXPECT_EQ(entries().size(), 2);
  EXPECT_EQ(find(cache_dir), "1");
}

}  // namespace
}  // namespace kiln::test
