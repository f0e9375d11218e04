// How a stored tuning reaches `get_kernel` and `prewarm`.
#include "cache/tiers.h"
#include "tests/borrowed_target.h"
#include "tests/host/cache_support.h"

namespace kiln::test {
namespace {

class Tuned : public CacheTest {
 protected:
  void store(const Tuning& tuning, const Shape& shape = dense) const {
    Rig rig(cache_dir);
    rig.runtime.set_tuning(shape, DType::fp16, tuning, rig.on_fake);
  }

  /// Puts another text in place of the one record.
  void replace_record(const std::string& text) const {
    const CacheEntry old = entries({.kernel = "tuning"}).at(0);
    const Rig rig(cache_dir);
    cache::Tiers(rig.runtime.options())
        .put_record({old.kernel_key, old.target, old.shape, old.device}, text);
  }

  static bool runs_tuned(Rig& rig) { return mentions(rig.launched_code(), {" keys = 32;"}); }

  const Tuning short_keys{.prefill = "tile:keys=32"};
};

TEST_F(Tuned, AppliesAtOnceAndInTheNextRuntime) {
  Rig rig(cache_dir);
  EXPECT_FALSE(rig.runtime.tuning(dense, DType::fp16, rig.on_fake));
  EXPECT_FALSE(runs_tuned(rig));
  rig.runtime.set_tuning(dense, DType::fp16, short_keys, rig.on_fake);
  EXPECT_TRUE(runs_tuned(rig));
  EXPECT_EQ(allocations_in([&] { rig.get(); }), 0);

  Rig next(cache_dir);
  EXPECT_EQ(next.runtime.tuning(dense, DType::fp16, next.on_fake), short_keys);
  const Kernel kernel = next.runtime.get_kernel_async(dense, DType::fp16, next.on_fake).get();
  EXPECT_EQ(kernel.binaries()[0].key, rig.get().binaries()[0].key);
  EXPECT_EQ(next.compiler.compiles, 0);
}

TEST_F(Tuned, ALaterOneReplacesItEvenWithTheDefault) {
  store(short_keys);
  store({});
  Rig rig(cache_dir);
  EXPECT_FALSE(runs_tuned(rig));
  EXPECT_EQ(Cache(cache_dir).read(entries({.kernel = "tuning"}).at(0)).binary,
            R"({"version":1,"prefill":"","decode":""})");
}

TEST_F(Tuned, YieldsOnlyInThePhaseThatIsForced) {
  store({"warp", "block"}, paged);
  Rig rig(cache_dir);
  const Kernel kernel =
      rig.runtime.get_kernel(paged, DType::fp16, {.target = "fake", .prefill = "tile"});
  EXPECT_EQ(kernel.binaries()[0].kernel, "tile_prefill");
  EXPECT_EQ(kernel.binaries()[1].kernel, "block_decode");
}

TEST_F(Tuned, SparesOtherShapesAndTypes) {
  store({"warp"});
  Rig rig(cache_dir);
  Shape other = dense;
  other.q_heads *= 2;
  EXPECT_EQ(rig.get(other).binaries()[0].kernel, "tile_prefill");
  EXPECT_EQ(rig.get(dense, DType::bf16).binaries()[0].kernel, "tile_prefill");
  EXPECT_EQ(rig.get(normalize(dense, DType::fp16)).binaries()[0].kernel, "warp_prefill");
}

class OtherModel final : public Context {
 public:
  Device device() const override { return {DeviceKind::cuda, 0}; }
  std::string model() const override { return "another fake"; }
  int processors() const override { return 1; }
  std::shared_ptr<Module> load(const std::string&, const Binary&) override { return nullptr; }
  std::shared_ptr<void> allocate(std::size_t) override { return nullptr; }
  void copy(void*, const void*, std::size_t, Stream) override {}
  void synchronize(Stream) override {}
};

TEST_F(Tuned, SparesOtherModelsOfDevice) {
  store({"warp"});
  const auto fake = std::make_shared<FakeTarget>();
  Runtime runtime;
  runtime.add_target(
      std::make_shared<BorrowedTarget>(fake->facts, fake, std::make_shared<OtherModel>()));
  EXPECT_EQ(runtime.get_kernel(dense, DType::fp16, {"fake"}).binaries()[0].kernel, "tile_prefill");
}

TEST_F(Tuned, OneThatCannotServeIsNotStored) {
  EXPECT_TRUE(rejects({"no knob"}, [&] { store({"tile:kyes=32"}); }));
  EXPECT_TRUE(rejects({"no decode kernel"}, [&] { store({.decode = "hopper"}); }));
  Rig rig(cache_dir);
  EXPECT_TRUE(fails(ErrorCode::unavailable, {"two fake devices"}, [&] {
    rig.runtime.set_tuning(dense, DType::fp16, {}, {"fake", Device{DeviceKind::cuda, 2}});
  }));
  EXPECT_TRUE(entries().empty());
}

TEST_F(Tuned, OneThatCannotBeAppliedGivesTheDefaultAndOneWarning) {
  store(short_keys);
  for (const char* text :
       {R"({"version":2,"prefill":"tile:keys=32","decode":""})",
        R"({"version":1,"prefill":"tile:keys=32:new=1","decode":""})",
        R"({"version":1,"prefill":7,"decode":""})", R"({"version":1,"pre)", "[]"}) {
    replace_record(text);
    Rig rig(cache_dir);
    EXPECT_FALSE(runs_tuned(rig)) << text;
    EXPECT_FALSE(rig.runtime.tuning(dense, DType::fp16, rig.on_fake));
    ASSERT_EQ(rig.warnings.size(), 1) << text;
    EXPECT_TRUE(mentions(rig.warnings[0], {"default", "kiln tune"}));
  }
}

TEST_F(Tuned, AMissingBinaryFallsBackToACachedDefault) {
  store(short_keys);
  const Words tuned = keys({.kernel = "prefill"});
  Rig(cache_dir).runtime.get_kernel(dense, DType::fp16, {.target = "fake", .prefill = "tile"});
  Cache(cache_dir).remove({.keys = tuned});
  Rig server(cache_dir, {.no_compile = true});
  EXPECT_FALSE(runs_tuned(server));
  ASSERT_EQ(server.warnings.size(), 1);
  EXPECT_TRUE(mentions(server.warnings[0], {"kiln prewarm"}));
}

TEST_F(Tuned, TravelsInBundles) {
  store(short_keys);
  Cache(cache_dir).export_bundle(root / "bundle");
  Cache(root / "imported").import_bundle(root / "bundle");
  Rig imported(root / "imported", {.no_compile = true});
  Rig bundled(root / "empty", {.bundles = {root / "bundle"}, .no_compile = true});
  EXPECT_TRUE(runs_tuned(imported));
  EXPECT_TRUE(runs_tuned(bundled));
}

TEST_F(Tuned, PrewarmCompilesItBesideTheDefault) {
  store(short_keys);
  Cache(cache_dir).export_bundle(root / "bundle", {.kernel = "tuning"});
  Cache(cache_dir).remove({.kernel = "prefill"});
  EXPECT_EQ(Rig(cache_dir).runtime.prewarm({{dense, DType::fp16, "fake"}}).compiled, 2);
  Rig server(cache_dir, {.no_compile = true});
  EXPECT_TRUE(runs_tuned(server));

  Rig bundled(root / "other", {.bundles = {root / "bundle"}});
  EXPECT_EQ(bundled.runtime.prewarm(dense, DType::fp16, bundled.options_for(dense)).size(), 2);
}

}  // namespace
}  // namespace kiln::test
