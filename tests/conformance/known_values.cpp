// Inputs whose right results are known without a reference. Each is a kind of fault that attention
// libraries have shipped.
#include <cmath>

#include "tests/conformance/suite.h"

namespace kiln::test {
namespace {

using reference::fill;

/// Calls `visit(call)` for one sequence on each topology, once as a decode and once as a prefill.
template <class Visit>
void on_every_path(Mask mask, std::int64_t keys, Visit visit, bool sinks = false) {
  for (const Topology topology : topologies) {
    for (const std::int64_t count : {std::int64_t{1}, prefilled}) {
      SCOPED_TRACE(testing::Message() << name(topology) << ", " << count << " queries");
      Workload workload = standard(topology, mask, {{count, keys}});
      workload.shape.sinks = sinks;
      Call call = make_call(workload);
      visit(call);
    }
  }
}

TEST_P(Conformance, OneKeyInEightSplitsGivesItsValue) {
  Call call = make_call(standard(Topology::paged, Mask::causal, {{1, 1}}));
  set_keys(call, call.arguments.v, [](auto) { return 2.5; });
  call.arguments.num_splits = 8;
  EXPECT_TRUE(all_near(run(call).arguments.out, 2.5));
}

TEST_P(Conformance, SequencesWithNoKeysGiveZeros) {
  for (const Topology topology : topologies) {
    for (const std::int64_t count : {std::int64_t{1}, prefilled}) {
      std::vector<Lengths> sequences{{count, 0}, {count, 2}, {count, 0}, {count, 2}};
      if (topology == Topology::dense) sequences.resize(1);
      const Call result = run(make_call(standard(topology, Mask::full, sequences)));
      EXPECT_TRUE(matches_reference(result));
      EXPECT_TRUE(all_near(queries(result, result.arguments.out, 0, count), 0));
      EXPECT_TRUE(all_near(queries(result, result.arguments.lse, 0, count), -INFINITY));
    }
  }
}

TEST_P(Conformance, SequencesWithNoQueriesAreSkipped) {
  for (const Topology topology : topologies) {
    EXPECT_TRUE(is_right(standard(topology, Mask::causal, {{0, 5}, {0, 5}})));
    EXPECT_TRUE(is_right(standard(topology, Mask::causal, {})));
    if (topology == Topology::dense) continue;
    EXPECT_TRUE(is_right(standard(topology, Mask::causal, {{0, 3}, {0, 0}, {0, 9}, {1, 4}})));
  }
}

TEST_P(Conformance, CausalRowsBeforeTheFirstKeyAreZero) {
  for (const Topology topology : topologies) {
    for (const std::int64_t count : {5, 300}) {
      const Call result = run(make_call(standard(topology, Mask::causal, {{count, 2}})));
      EXPECT_TRUE(all_near(queries(result, result.arguments.out, 0, count - 2), 0));
      EXPECT_TRUE(matches_reference(result));
    }
  }
}

/// `make_call` leaves NaN past the last key and left of every window.
TEST_P(Conformance, UnseenNanChangesNoBit) {
  on_every_path(Mask::window, 300, [](Call& call) {
    const Call with_nan = run(call);
    int replaced = 0;
    for (const Tensor& keys : {call.arguments.k, call.arguments.v}) {
      reference::generate(keys, [&](const Index& index) {
        const double value = reference::read(keys, index);
        replaced += int(std::isnan(value));
        return std::isnan(value) ? 0 : value;
      });
    }
    ASSERT_GT(replaced, 0);
    EXPECT_TRUE(matches_reference(with_nan));
    EXPECT_TRUE(identical(with_nan.arguments.out, run(call).arguments.out));
  });
}

TEST_P(Conformance, VeryNegativeLogitsGiveTheMeanOfV) {
  on_every_path(Mask::full, 41, [](Call& call) {
    fill(call.arguments.q, 32);
    set_keys(call, call.arguments.k, [](auto) { return -32; });
    set_keys(call, call.arguments.v, [](auto key) { return key; });
    EXPECT_TRUE(all_near(run(call).arguments.out, 20));
  });
}

TEST_P(Conformance, SumsDoNotOverflowFp16) {
  on_every_path(Mask::full, 1024, [](Call& call) {
    fill(call.arguments.q, 0);
    set_keys(call, call.arguments.v, [](auto) { return 100; });
    EXPECT_TRUE(all_near(run(call).arguments.out, 100));
  });
}

TEST_P(Conformance, WindowsAreInclusive) {
  for (const Topology topology : topologies) {
    for (const std::int64_t count : {std::int64_t{8}, prefilled}) {
      Workload workload = standard(topology, Mask::window, {{count, count}});
      workload.window = {3, 0};
      const Call call = make_call(workload);
      fill(call.arguments.q, 0);
      set_keys(call, call.arguments.v, [](auto key) { return key; });
      const Call result = run(call);
      EXPECT_TRUE(all_near(queries(result, result.arguments.out, 7, 1), 5.5));
    }
  }
}

TEST_P(Conformance, ASinkCountsOnceHoweverKeysAreSplit) {
  const auto check = [](Call& call) {
    fill(call.arguments.q, 0);
    fill(call.arguments.sinks, std::log(100));
    set_keys(call, call.arguments.v, [](auto) { return 1; });
    for (const int splits : {1, 2, 16}) {
      call.arguments.num_splits = splits;
      const Call result = run(call);
      EXPECT_TRUE(all_near(result.arguments.out, 0.75)) << splits << " splits";
      EXPECT_TRUE(all_near(result.arguments.lse, std::log(400))) << splits << " splits";
    }
  };
  on_every_path(Mask::full, 300, check, /*sinks=*/true);
}

TEST_P(Conformance, AHugeSinkTakesAllTheWeight) {
  const auto check = [](Call& call) {
    for (const double sink : {2.4e38, double(INFINITY)}) {
      fill(call.arguments.sinks, sink);
      for (const int splits : {1, 2}) {
        call.arguments.num_splits = splits;
        const Call result = run(call);
        EXPECT_TRUE(all_near(result.arguments.out, 0)) << sink << ", " << splits << " splits";
        EXPECT_TRUE(all_near(result.arguments.lse, sink)) << sink << ", " << splits << " splits";
      }
    }
  };
  on_every_path(Mask::full, 300, check, /*sinks=*/true);
}

TEST_P(Conformance, LseIsANaturalLog) {
  on_every_path(Mask::full, 8, [](Call& call) {
    fill(call.arguments.q, 0);
    EXPECT_TRUE(all_near(run(call).arguments.lse, std::log(8)));
  });
}

TEST_P(Conformance, ScalesOfAnySignAreApplied) {
  on_every_path(Mask::causal, 150, [](Call& call) {
    for (const float scale : {0.0F, -0.1F, 0.5F}) {
      call.arguments.scale = scale;
      EXPECT_TRUE(matches_reference(run(call))) << "scale " << scale;
    }
  });
}

TEST_P(Conformance, AHugeSoftcapChangesNothing) {
  Workload workload = standard(Topology::dense, Mask::full, {{prefilled, 150}});
  workload.shape.softcap = true;
  workload.softcap = 1e9F;
  EXPECT_TRUE(is_right(workload));
}

/// Each of the others weighs 2^-15 of the first key, which is subnormal in fp16.
TEST_P(Conformance, ManyLightKeysCountBesideAHeavyOne) {
  on_every_path(Mask::full, 1025, [](Call& call) {
    fill(call.arguments.q, 1);
    call.arguments.scale = std::log(2) / 128;
    call.arguments.num_splits = 1;
    set_keys(call, call.arguments.k, [](auto key) { return key == 0 ? 15 : 0; });
    set_keys(call, call.arguments.v, [](auto key) { return key == 0 ? 0 : 1; });
    EXPECT_TRUE(all_near(run(call).arguments.out, 1.0 / 33));
  });
}

/// FP8 weights have few binades to spare, whether one key takes the total or many share it.
TEST_P(Conformance, LightKeysCountInNativeFp8) {
  constexpr int light = 1024;
  for (const auto& [heavy, binades] : {std::pair{1, 15.0}, {256, 12.0}}) {
    Workload workload = standard(Topology::dense, Mask::full, {{prefilled, light + heavy}});
    workload.dtype = DType::fp8;
    Call call = make_call(workload);
    fill(call.arguments.q, 1);
    call.arguments.scale = binades * std::log(2) / 128;
    call.arguments.q_scale = call.arguments.k_scale = call.arguments.v_scale = {};
    set_keys(call, call.arguments.k, [](auto key) { return key < light ? 0 : 1; });
    set_keys(call, call.arguments.v, [](auto key) { return key < light ? 1 : 0; });
    EXPECT_TRUE(all_near(run(call).arguments.out, light / (light + heavy * std::exp2(binades))))
        << heavy << " heavy keys";
  }
}

/// Kernels weigh a block against the maximum of earlier ones, and go back if a weight overflows.
/// These overflow FP8 alone, then fp16 too, come near bf16's limit and pass it, overflow fp32, and
/// at last dwarf the rounding of a logit.
TEST_P(Conformance, OneKeyMayOutweighTheRestByAnyAmount) {
  const auto check = [](Call& call) {
    fill(call.arguments.q, 1);
    for (const auto& [heavy, binades] :
         {std::pair{3, 5.0}, {250, 17.0}, {200, 59.0}, {201, 61.0}, {499, 200.0}, {130, 1e10}}) {
      call.arguments.scale = binades * std::log(2) / 128;
      set_keys(call, call.arguments.k, [at = heavy](auto key) { return key == at ? 1 : 0; });
      set_keys(call, call.arguments.v, [at = heavy](auto key) { return key == at ? 3 : 0; });
      const Call result = run(call);
      if (call.dtype == DType::fp8) {
        EXPECT_TRUE(matches_reference(result)) << binades << " binades";
      } else {
        EXPECT_TRUE(all_near(result.arguments.out, 3 / (1 + 499 * std::exp2(-binades))))
            << binades << " binades";
      }
    }
  };
  on_every_path(Mask::full, 500, check);
  for (const DType dtype : {DType::fp8, DType::bf16}) {
    Workload other = standard(Topology::dense, Mask::full, {{prefilled, 500}});
    other.dtype = dtype;
    Call call = make_call(other);
    check(call);
  }
}

/// A weight of 2^59 is not retried, and its product with the largest value allowed must still fit.
/// On Hopper weights start at 2^-32, and their products with the least must not sink.
TEST_P(Conformance, LargeAndSmallValuesSurviveAnOptimisticWeight) {
  Workload workload = standard(Topology::dense, Mask::full, {{prefilled, 500}});
  workload.dtype = DType::bf16;
  Call call = make_call(workload);
  fill(call.arguments.q, 1);
  call.arguments.num_splits = 1;
  set_keys(call, call.arguments.k, [](auto key) { return key == 250 ? 1 : 0; });
  // Just short of a retry, in each kernel; and with every weight at its least.
  for (const auto& [rise, value] : {std::pair{59, 0x1p46}, {91, 0x1p46}, {0, 0x1.02p-80}}) {
    call.arguments.scale = rise * std::log(2) / 128;
    set_keys(call, call.arguments.v, [value = value](auto) { return value; });
    EXPECT_TRUE(all_near(run(call).arguments.out, value)) << "rise " << rise;
  }
}

/// Logits that climb, and that fall, by far more than a kernel's running maximum may lag.
TEST_P(Conformance, DriftingLogitsAreRescaled) {
  on_every_path(Mask::full, 700, [](Call& call) {
    fill(call.arguments.q, 1);
    for (const double slope : {0.01, -0.01}) {
      set_keys(call, call.arguments.k, [&](auto key) { return slope * double(key); });
      EXPECT_TRUE(matches_reference(run(call))) << "slope " << slope;
    }
  });
}

}  // namespace
}  // namespace kiln::test
