// Which kernels a shape gets, and the reasons for the rest.
#include "tests/host/support.h"

namespace kiln::test {
namespace {

using Dispatching = HostTest;

constexpr Shape paged_d128{
    .topology = Topology::paged, .q_heads = 32, .kv_heads = 2, .head_dim = 128, .page_size = 16};

Words chosen_names(const Dispatch& dispatch) {
  Words names;
  for (const ChosenKernel& kernel : dispatch.chosen) names.push_back(kernel.kernel);
  return names;
}

std::string prefill_reason(const Dispatch& dispatch, std::string_view kernel) {
  for (const RejectedKernel& other : dispatch.rejected) {
    if (other.phase == "prefill" && other.kernel == kernel) return other.reason;
  }
  return {};
}

TEST_F(Dispatching, ReportsWhatGetKernelCompiles) {
  Rig rig(cache_dir);
  const Dispatch dispatch = explain_dispatch(paged, DType::fp16, rig.target->info());
  EXPECT_EQ(chosen_names(dispatch), (Words{"tile", "tile", "merge_splits", "append", "schedule"}));

  const std::vector<BinaryInfo> binaries = rig.get(paged).binaries();
  ASSERT_EQ(binaries.size(), dispatch.chosen.size());
  for (std::size_t i = 0; i < binaries.size(); ++i) {
    EXPECT_TRUE(binaries[i].kernel.starts_with(dispatch.chosen[i].kernel));
    EXPECT_EQ(binaries[i].resources.shared_bytes, dispatch.chosen[i].shared_bytes);
  }
}

TEST_F(Dispatching, GivesAReasonForEachOtherKernel) {
  const TargetInfo target = FakeTarget().facts;
  const Dispatch dispatch = explain_dispatch(dense, DType::fp16, target);
  EXPECT_TRUE(mentions(prefill_reason(dispatch, "hopper"), {"no wgmma"}));
  EXPECT_TRUE(mentions(prefill_reason(dispatch, "cpu"), {"not a CPU"}));
  EXPECT_EQ(prefill_reason(dispatch, "warp"), "tile is preferred");
  EXPECT_EQ(prefill_reason(dispatch, "tile"), "");

  EXPECT_EQ(prefill_reason(explain_dispatch(dense, DType::fp16, target, "warp"), "tile"),
            "warp is forced");
  EXPECT_TRUE(rejects({"hopper", "no wgmma"},
                      [&] { explain_dispatch(dense, DType::fp16, target, "hopper"); }));
}

ChosenKernel forced_prefill(std::string_view kernel) {
  return explain_dispatch(dense, DType::fp16, FakeTarget().facts, kernel).chosen[0];
}

TEST_F(Dispatching, AForcedKernelSetsItsKnobs) {
  const ChosenKernel kernel = forced_prefill("tile:stages=3:keys=32");
  EXPECT_EQ(kernel.keys, 32);
  EXPECT_EQ(std::ranges::find(kernel.knobs, "stages", &Knob::name)->value, 3);
  for (const Knob& knob : forced_prefill("").knobs) {
    EXPECT_EQ(std::ranges::count(knob.choices, knob.value), 1) << knob.name;
  }
}

TEST_F(Dispatching, HopperKeepsABlockOfKeysHoweverFewRegistersAreLeft) {
  const TargetInfo hopper = default_runtime().target({.target = "sm_90"})->info();
  const Variant variant({.mask = "keep[kv_idx] > 0", .parameters = {{"keep", DType::int32, "*"}}});
  for (int dim = 16; dim <= 256; dim += 16) {
    for (const DType dtype : {DType::bf16, DType::fp8}) {
      const Shape shape{.q_heads = 4, .head_dim = dim, .kv_dtype = DType::fp8, .variant = variant};
      EXPECT_GE(explain_dispatch(shape, dtype, hopper, "hopper").chosen[0].keys, 32) << dim;
    }
  }
}

TEST_F(Dispatching, ABadKnobIsNamed) {
  for (const char* text : {"tile:", "tile:keys", "tile:keys=", "tile:keys=32x", "tile:keys= 32",
                           "tile::keys=32", "tile:keys=32:", ":keys=32", "tile:keys=4294967328"}) {
    EXPECT_TRUE(rejects({"cannot read", text}, [&] { forced_prefill(text); }));
  }
  EXPECT_TRUE(rejects({"keys twice"}, [] { forced_prefill("tile:keys=32:keys=32"); }));
  EXPECT_TRUE(rejects({"no knob 'kyes'", "keys"}, [] { forced_prefill("tile:kyes=32"); }));
  EXPECT_TRUE(rejects({"no knob 'keys'", "none"}, [] { forced_prefill("warp:keys=32"); }));
  EXPECT_TRUE(rejects({"set to -1", "32, "}, [] { forced_prefill("tile:keys=-1"); }));
}

TEST_F(Dispatching, KnobsThatDoNotFitAreRefused) {
  TargetInfo target = FakeTarget().facts;
  target.shared_memory = 48 << 10;
  EXPECT_TRUE(rejects({"shared memory"}, [&] {
    explain_dispatch(dense, DType::fp16, target, "tile:keys=128:stages=3");
  }));
}

TargetInfo iluvatar_with(MatrixUnit unit) {
  return {.name = "iluvatar", .lanes = 64, .shared_memory = 128 << 10, .matrix_unit = unit};
}

TEST_F(Dispatching, IluvatarKeepsPagedPrefillAtD128OnTheWarpKernel) {
  for (const MatrixUnit unit : {MatrixUnit::none, MatrixUnit::warp, MatrixUnit::warpgroup}) {
    const TargetInfo target = iluvatar_with(unit);
    const Dispatch dispatch = explain_dispatch(paged_d128, DType::fp16, target);
    EXPECT_EQ(dispatch.chosen[0].kernel, "warp");
    EXPECT_TRUE(mentions(prefill_reason(dispatch, "tile"), {"Iluvatar", "wrong results"}));
    EXPECT_TRUE(rejects({"wrong results"},
                        [&] { explain_dispatch(paged_d128, DType::fp16, target, "tile"); }));
  }
}

TEST_F(Dispatching, TheIluvatarRuleSparesOtherShapesAndDecode) {
  const auto chosen = [](const Shape& shape) {
    return chosen_names(explain_dispatch(shape, DType::fp16, iluvatar_with(MatrixUnit::warp)));
  };
  EXPECT_EQ(chosen(paged_d128)[1], "tile");
  EXPECT_EQ(chosen(paged)[0], "tile");
  EXPECT_EQ(chosen({.q_heads = 32, .head_dim = 128})[0], "tile");
}

TEST_F(Dispatching, TheIluvatarRuleChangesNoOtherTarget) {
  std::vector<TargetInfo> targets{iluvatar_with(MatrixUnit::warp)};
  targets[0].name = "twin";
  for (const auto& target : Runtime().targets()) targets.push_back(target->info());

  for (const TargetInfo& target : targets) {
    if (target.name == "iluvatar") continue;
    const char* fastest = target.lanes == 1                             ? "cpu"
                          : target.matrix_unit == MatrixUnit::warpgroup ? "hopper"
                          : target.matrix_unit == MatrixUnit::none      ? "warp"
                                                                        : "tile";
    const Dispatch dispatch = explain_dispatch(paged_d128, DType::fp16, target);
    EXPECT_EQ(dispatch.chosen[0].kernel, fastest) << target.name;
    for (const RejectedKernel& other : dispatch.rejected) {
      EXPECT_FALSE(mentions(other.reason, {"Iluvatar"})) << target.name;
    }
  }
}

TEST_F(Dispatching, AnUnlistedChipGetsTheKernelsOfItsFamily) {
  struct Chip {
    const char* name;
    int lanes, shared_kib;
    const char *fp16, *bf16;
  };
  const Runtime runtime;
  for (const auto& [name, lanes, shared_kib, fp16, bf16] : {Chip{"sm_61", 32, 48, "warp", "warp"},
                                                            {"sm_70", 32, 96, "warp", "warp"},
                                                            {"sm_88", 32, 99, "tile", "tile"},
                                                            {"sm_107", 32, 227, "tile", "tile"},
                                                            {"sm_110", 32, 227, "tile", "tile"},
                                                            {"sm_130", 32, 99, "tile", "tile"},
                                                            {"gfx906", 64, 64, "warp", "warp"},
                                                            {"gfx908", 64, 64, "tile", "warp"},
                                                            {"gfx950", 64, 160, "tile", "tile"},
                                                            {"gfx1030", 32, 64, "warp", "warp"},
                                                            {"gfx1101", 32, 64, "tile", "tile"},
                                                            {"gfx1102", 32, 64, "tile", "tile"},
                                                            {"gfx1150", 32, 64, "tile", "tile"},
                                                            {"gfx1151", 32, 64, "tile", "tile"},
                                                            {"gfx1200", 32, 64, "tile", "tile"},
                                                            {"gfx1250", 32, 64, "warp", "warp"}}) {
    const TargetInfo& target = runtime.target({name})->info();
    EXPECT_EQ(std::tie(target.name, target.lanes), std::tie(name, lanes));
    EXPECT_EQ(target.shared_memory, shared_kib << 10) << name;
    EXPECT_EQ(explain_dispatch(paged_d128, DType::fp16, target).chosen[0].kernel, fp16) << name;
    EXPECT_EQ(explain_dispatch(paged_d128, DType::bf16, target).chosen[0].kernel, bf16) << name;
  }
}

TEST_F(Dispatching, ANameOfNoFamilyNeverReachesACompiler) {
  const Runtime runtime;
  for (const char* name :
       {"sm_", "sm_35", "sm_91", "sm_999", "sm_0110", "sm_90a", "sm_110 -G", "SM_110", "gfx",
        "gfx803", "gfx999", "gfx9999", "gfx950:xnack-", "gfx950 -O0", "gfx11*", "gfx10300"}) {
    EXPECT_TRUE(rejects({"no target", name, "sm_90"}, [&] { runtime.target({name}); }));
  }
  EXPECT_TRUE(rejects({"no target"}, [&] { runtime.target({std::string("gfx950\0x", 8)}); }));
}

TEST_F(Dispatching, AProgramsOwnTargetMayHaveAnUnlistedChipsName) {
  Rig rig(cache_dir, {}, "gfx1030");
  EXPECT_EQ(rig.runtime.target({"gfx1030"}), rig.target);
}

TEST_F(HostTest, ADenseLaunchRunsThePrefillOrTheDecode) {
  Rig rig(cache_dir);
  const auto last_kernel = [&](std::int64_t queries, const std::string& decode) {
    Arguments a = dense_arguments();
    a.q = a.out = unread_tensor(DType::fp16, {2, queries, 4, 64});
    const Kernel kernel =
        rig.runtime.get_kernel(dense, DType::fp16, {.target = "fake", .decode = decode});
    const int before = rig.device.launches;
    kernel.launch(a);
    EXPECT_EQ(rig.device.launches, before + 1);
    return *rig.device.last_launched;
  };
  // With two heads to a group, a decode's tile holds 8 queries.
  EXPECT_TRUE(mentions(last_kernel(8, ""), {"Phase::decode"}));
  EXPECT_TRUE(mentions(last_kernel(9, ""), {"Phase::prefill"}));
  EXPECT_TRUE(mentions(last_kernel(1, "none"), {"Phase::prefill"}));
  EXPECT_TRUE(rejects({"no decode kernel 'none'"}, [&] {
    rig.runtime.get_kernel(paged, DType::fp16, {.target = "fake", .decode = "none"});
  }));
}

TEST_F(HostTest, VarlenHasNoDecodeToForce) {
  Rig rig(cache_dir);
  rig.on_fake.decode = "tile";
  EXPECT_TRUE(rejects({"'tile'", "varlen topology has none"}, [&] {
    rig.get({.topology = Topology::varlen, .q_heads = 4, .head_dim = 64});
  }));
}

}  // namespace
}  // namespace kiln::test
