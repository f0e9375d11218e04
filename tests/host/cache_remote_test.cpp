// The remote tier, on a real server.
#include <csignal>

#include "base/fail.h"
#include "base/poll.h"
#include "cache/store.h"
#include "tests/host/cache_server.h"

namespace kiln::test {
namespace {

using namespace std::chrono_literals;

class RemoteTier : public RemoteTest {
 protected:
  /// Compiles `dense` on another machine, and returns the entry that the server then has.
  CacheEntry publish(const std::string& secret = "", DType dtype = DType::fp16) {
    const fs::path host = new_host();
    const std::string key =
        Rig(host, {.remote_secret = secret}).get(dense, dtype).binaries()[0].key;
    return Cache(host).find(key);
  }

  std::string message(const CacheEntry& entry) const {
    return redis({"HGET", "kiln:2:" + entry.kernel_key, entry.key}).at(0);
  }

  void replace(const CacheEntry& entry, const std::string& bytes) const {
    redis({"HSET", "kiln:2:" + entry.kernel_key, entry.key, bytes});
  }

  void expect_never_taken(const std::string& secret, const Words& warning) {
    const fs::path host = new_host();
    Rig rig(host, {.remote_secret = secret, .no_compile = true});
    EXPECT_TRUE(fails(ErrorCode::not_cached, {}, [&] { rig.get(); }));
    EXPECT_EQ(Cache(host).stats().entries, 0);
    ASSERT_EQ(rig.warnings.size(), 1);
    EXPECT_TRUE(mentions(rig.warnings[0], warning));
  }

  int connections() const {
    const std::string info = redis({"INFO", "stats"}).at(0), name = "total_connections_received:";
    return std::stoi(info.substr(info.find(name) + name.size()));
  }
};

TEST_F(RemoteTier, WritesBehindAndReadsThrough) {
  const std::string code = Rig(new_host()).launched_code();
  Rig(new_host()).get(paged);
  Rig rig(cache_dir);
  EXPECT_EQ(rig.launched_code(), code);
  rig.get(paged);
  EXPECT_EQ(rig.runtime.stats().remote_hits, 6);
  EXPECT_EQ(rig.compiler.compiles, 0);
  EXPECT_GT(Cache(cache_dir).stats().remote_hits, 0);

  const int before = connections();
  Rig again(cache_dir);
  again.get(paged);
  EXPECT_EQ(again.runtime.stats().disk_hits, 5);
  EXPECT_EQ(connections(), before + 1);
}

TEST_F(RemoteTier, ATuningReachesAColdHostAtOnceAndAWarmOneByAPull) {
  const auto runs_tuned = [](const fs::path& host) {
    return mentions(Rig(host).launched_code(), {" keys = 32;"});
  };
  EXPECT_FALSE(runs_tuned(cache_dir));
  {
    Rig tuner(new_host());
    tuner.runtime.set_tuning(dense, DType::fp16, {.prefill = "tile:keys=32"}, tuner.on_fake);
  }
  EXPECT_FALSE(runs_tuned(cache_dir));
  Cache(Rig(cache_dir).runtime.options()).pull();
  EXPECT_TRUE(runs_tuned(cache_dir));
  EXPECT_TRUE(runs_tuned(new_host()));
}

TEST_F(RemoteTier, AnotherToolchainsEntryServesOnlyAHostWithNoCompiler) {
  publish();
  for (const std::string release : {"", "fake 2.0"}) {
    Rig rig(new_host());
    rig.compiler.release = release;
    EXPECT_TRUE(rig.launched_code().starts_with(release.empty() ? "fake 1.0" : release));
  }
}

TEST_F(RemoteTier, OnlyWhatTheSecretSignedIsTaken) {
  const CacheEntry entry = publish();
  expect_never_taken("secret", {"HMAC"});
  publish("another");
  expect_never_taken("secret", {"HMAC"});
  EXPECT_EQ(Cache(RuntimeOptions{.remote_secret = "secret"}).pull().rejected, 1);
  EXPECT_EQ(keys(), Words{});

  publish("secret");
  for (const char* secret : {"secret", ""}) {
    EXPECT_FALSE(Rig(new_host(), {.remote_secret = secret}).get().binaries()[0].compiled);
  }

  // A forger can put the checksum right, but not the HMAC.
  const std::string genuine = message(entry);
  const std::string forged = cache::encode(cache::pack(entry, {"", "evil"}), "");
  replace(entry, forged.substr(0, forged.size() - 32) + genuine.substr(genuine.size() - 32));
  expect_never_taken("secret", {"HMAC"});
}

TEST_F(RemoteTier, TheHmacCoversEveryByte) {
  const std::string genuine = message(publish("secret"));
  ASSERT_TRUE(cache::decode(genuine, "secret"));
  for (std::size_t at = 0; at < genuine.size(); ++at) {
    std::string bytes = genuine;
    bytes[at] ^= 1;
    EXPECT_FALSE(cache::decode(bytes, "secret")) << at;
    EXPECT_FALSE(cache::decode(genuine.substr(0, at), "")) << at;
  }
}

TEST_F(RemoteTier, ASignedEntryInAnothersPlaceIsNotTaken) {
  const CacheEntry entry = publish("secret");
  replace(entry, message(publish("secret", DType::bf16)));
  expect_never_taken("secret", {"damaged"});
}

TEST_F(RemoteTier, ADamagedEntryIsCompiledOnceForTheFleet) {
  const CacheEntry entry = publish();
  std::string bytes = message(entry);
  bytes[bytes.size() - 100] ^= 1;
  replace(entry, bytes);
  expect_never_taken("", {"damaged"});
  EXPECT_TRUE(Rig(new_host()).get().binaries()[0].compiled);
  EXPECT_FALSE(Rig(new_host()).get().binaries()[0].compiled);
}

TEST_F(RemoteTier, PushAndPullCopyWhatIsMissing) {
  const auto counts = [](const CacheTransfer& done) {
    return std::pair(done.copied, done.present);
  };
  const Cache here(cache_dir), there(new_host());
  here.check_writable();
  cache::Database database = sql("BEGIN");
  for (int i = 0; i < 300; ++i) {  // More than a batch.
    const std::string name = fmt::format("d{} ", i);
    cache::Store(database).put(
        cache::pack({.kernel_key = name, .target = "fake", .shape = name}, {}));
  }
  database.run("COMMIT");
  EXPECT_EQ(counts(here.push({.shape = "d20 "})), std::pair(1L, 0L));
  EXPECT_EQ(counts(here.push()), std::pair(299L, 1L));
  EXPECT_EQ(counts(there.pull({.targets = {"fake"}, .shape = "d21 "})), std::pair(1L, 0L));
  EXPECT_EQ(counts(there.pull()), std::pair(299L, 1L));
  EXPECT_EQ(there.verify().damaged, Words{});
  EXPECT_EQ(Cache(RuntimeOptions{.remote_secret = "new"}).push().copied, 300);
}

TEST_F(RemoteTier, AWrongPasswordIsTriedOnceAndNeverShown) {
  set_variable("KILN_REMOTE", fmt::format("redis://me:hunter2@127.0.0.1:{}", address.port));
  set_variable("KILN_REMOTE_SECRET", "hunter2");
  const int before = connections();
  {
    Rig rig(cache_dir);
    for (int i = 1; i <= 10; ++i) rig.get(numbered(i));
    const std::lock_guard lock(rig.mutex);
    ASSERT_EQ(rig.warnings.size(), 1);
    EXPECT_TRUE(mentions(rig.warnings[0], {"refuses the password", address.shown()}));
    EXPECT_FALSE(mentions(rig.log, {"hunter2"}));
  }
  EXPECT_EQ(connections(), before + 3) << "a read, a write, and this count";
}

TEST_F(RemoteTier, AUserAndADatabase) {
  redis({"ACL", "SETUSER", "ci", "on", ">a b", "~kiln:*", "+@all"});
  set_variable("KILN_REMOTE", fmt::format("valkey://ci:a%20b@127.0.0.1:{}/3", address.port));
  publish();
  EXPECT_EQ(redis({"KEYS", "*"}), Words{});
  address.database = 3;
  EXPECT_EQ(redis({"KEYS", "*"}).size(), 1);
}

TEST_F(RemoteTier, AServerThatRefusesWritesIsStillRead) {
  publish();
  redis({"CONFIG", "SET", "maxmemory", "1"});
  Rig rig(cache_dir);
  rig.get(numbered(1));
  const auto warned = [&] {
    const std::lock_guard lock(rig.mutex);
    return bool(mentions(rig.log, {"OOM", "kiln cache push"}));
  };
  ASSERT_TRUE(poll_until(warned, 30s));
  EXPECT_FALSE(rig.get().binaries()[0].compiled);
}

TEST_F(RemoteTier, AServerThatHangsIsGivenUpAndLaterTriedAgain) {
  publish();
  server->signal(SIGSTOP);
  server->await_stop();
  Rig rig(cache_dir, {.remote_timeout = 20ms, .no_compile = true});
  const auto misses = [&] { return bool(fails(ErrorCode::not_cached, {}, [&] { rig.get(); })); };
  EXPECT_TRUE(misses());
  server->signal(SIGCONT);
  EXPECT_TRUE(poll_until([&] { return !misses(); }, 30s));
  ASSERT_EQ(rig.warnings.size(), 1);
  EXPECT_TRUE(mentions(rig.warnings[0], {"answer in"}));
}

TEST_F(RemoteTier, AServerThatIsDown) {
  server->end();
  EXPECT_TRUE(
      fails(ErrorCode::cache, {address.shown(), "refused"}, [&] { Cache(cache_dir).push(); }));
  Rig rig(cache_dir);
  rig.get(paged);
  const std::lock_guard lock(rig.mutex);
  EXPECT_EQ(rig.warnings.size(), 1);
}

TEST_F(RemoteTier, AWriteIsNotWaitedForAndAForkedChildSendsItsOwn) {
  {
    Rig rig(cache_dir);
    // Reads go on, and writes wait.
    redis({"CLIENT", "PAUSE", "100000", "WRITE"});
    rig.get(numbered(1));
    EXPECT_EQ(redis({"KEYS", "*"}), Words{});
    const auto child = [&] {
      redis({"CLIENT", "UNPAUSE"});
      rig.get(numbered(2));
      std::exit(int(rig.warnings.size()));  // The runtime is never destroyed.
      return 0;
    };
    EXPECT_EQ(in_processes(1, child), std::vector{0});
  }
  EXPECT_EQ(redis({"KEYS", "*"}).size(), 2);
}

TEST_F(RemoteTier, APrewarmWaitsForItsWrites) {
  Rig rig(cache_dir, {.remote_timeout = 30s});
  redis({"CLIENT", "PAUSE", "500", "WRITE"});
  rig.runtime.prewarm({{paged, DType::fp16, "fake"}});
  EXPECT_EQ(redis({"KEYS", "*"}).size(), 5);
}

TEST_F(RemoteTier, APrewarmFailsUntilItsWritesSucceed) {
  Rig rig(cache_dir);
  const auto prewarm = [&] { rig.runtime.prewarm({{paged, DType::fp16, "fake"}}); };
  redis({"CONFIG", "SET", "maxmemory", "1"});
  EXPECT_TRUE(fails(ErrorCode::cache, {"lacks 5 new entries", "OOM", "kiln cache push"}, prewarm));
  EXPECT_EQ(entries().size(), 5);
  redis({"CONFIG", "SET", "maxmemory", "0"});
  prewarm();
  EXPECT_EQ(redis({"KEYS", "*"}).size(), 5);
}

TEST_F(RemoteTier, APrewarmFailsIfThereIsNoServerToWriteTo) {
  server->end();
  for (const auto& [url, fault] : {std::pair{address.shown(), "refused"}, {"x", "KILN_REMOTE"}}) {
    Rig rig(new_host(), {.remote = url});
    EXPECT_TRUE(fails(ErrorCode::cache, {"remote tier lacks", fault},
                      [&] { rig.runtime.prewarm(dense, DType::fp16, rig.on_fake); }));
  }
}

TEST_F(RemoteTier, ABadUrlIsOneWarning) {
  Rig rig(cache_dir, {.remote = address.shown() + "x"});
  rig.get(paged);
  ASSERT_EQ(rig.warnings.size(), 1);
  EXPECT_TRUE(mentions(rig.warnings[0], {"KILN_REMOTE", "database"}));
}

TEST(RemoteUrl, HasDefaultsAndEscapes) {
  const auto parts = [](const char* url) {
    const cache::Address address = cache::Address::parse(url);
    return Words{address.shown(), address.user, address.password};
  };
  EXPECT_EQ(parts("redis://cache"), (Words{"redis://cache:6379/0", "", ""}));
  EXPECT_EQ(parts(" REDIS://pw@Cache:7/\n"), (Words{"redis://cache:7/0", "", "pw"}));
  EXPECT_EQ(parts("valkey://me:1%40%2@[::1]:7/2"), (Words{"redis://[::1]:7/2", "me", "1@%2"}));
  EXPECT_EQ(parts("valkeys://cache"), (Words{"rediss://cache:6379/0", "", ""}));
}

TEST(RemoteUrl, ThatIsBadIsNotQuoted) {
  for (const char* url : {"hunter2", "http://:hunter2@a", "rediss:/:hunter2@a", "redis://:hunter2",
                          "redis://a:hunter2", "redis://a?password=hunter2", "redis://a/hunter2",
                          "redis://:hunter2@a:0", "redis://:hunter2@a:65536"}) {
    const auto parse = [&] { cache::Address::parse(url); };
    EXPECT_TRUE(rejects({"KILN_REMOTE"}, parse)) << url;
    EXPECT_FALSE(rejects({"hunter2"}, parse));
  }
}

}  // namespace
}  // namespace kiln::test
