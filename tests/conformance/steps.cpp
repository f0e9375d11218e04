// A server's whole step: tiles that are cut along their keys, schedules, and shared prefixes.
#include <cmath>

#include "examples/cuda_graph.h"
#include "reference/sweep.h"
#include "tests/conformance/suite.h"

namespace kiln::test {
namespace {

using reference::Trial;

/// Sequences 0, 2, 3 and 5 share 1040 keys, and the last two of them 1040 more. 1 and 4 share
/// others.
Workload nested_prefixes() {
  Workload workload = standard(Topology::paged, Mask::causal,
                               {{1, 1100},
                                {2, 1300},
                                {1, 1041},
                                {3, 2100},
                                {1, 1290},
                                {1, 2200},
                                {0, 9},
                                {1, 50},
                                {40, 90}});
  workload.prefixes = {{}, {}, {0, 1040}, {0, 1040}, {1, 1280}, {3, 2080}, {}, {}, {}};
  workload.scheduled = true;
  return workload;
}

class Tree final : public reference::VariantMeaning {
 public:
  static Variant variant() {
    return Variant({.mask = "kv_idx < kv_len - q_len || sees[b][q_idx][kv_idx - (kv_len - q_len)]",
                    .parameters = {{"sees", DType::boolean, "bq*"}}});
  }

  reference::Keys bounds(const Call& /*call*/, const reference::Sequence& sequence,
                         std::int64_t /*token*/) const override {
    return {0, sequence.kv_len};
  }

  void rescore(const Call& call, const reference::Sequence& sequence, std::int64_t token,
               std::int64_t /*head*/, std::int64_t first_key,
               std::span<double> scores) const override {
    const auto& sees = std::get<Tensor>(call.arguments.variant.front().value);
    for (std::int64_t draft = first_key - sequence.position(0); double& score : scores) {
      if (draft >= 0 && reference::read(sees, {sequence.index, token, draft}) == 0)
        score = -INFINITY;
      ++draft;
    }
  }
};

void set_lengths(const Call& call, const std::vector<Lengths>& sequences) {
  std::int64_t row = 0;
  for (std::int64_t s = 0; s < std::ssize(sequences); ++s) {
    reference::write(call.arguments.cache_lens, {s}, double(sequences[s].kv));
    reference::write(call.arguments.cu_seqlens_q, {s + 1}, double(row += sequences[s].q));
  }
}

TEST_P(Conformance, RandomStepsMatchTheReference) {
  Backend backend = GetParam();
  backend.decodes_dense = true;
  const bool quick = backend.slow || backend.name == "cpu";
  for (int seed = 0; seed < (quick ? 4 : 24); ++seed) {
    const Topology topology = seed % 4 < 2 ? Topology::paged : topologies[seed % 2];
    Workload workload =
        reference::draw_step(standard(topology, Mask::causal, {}), seed, quick ? 40 : 400);
    workload.shape.q_heads = seed % 3 == 0 ? 6 : 4;
    workload.append = seed % 2 == 0;
    EXPECT_TRUE(matches_reference(test::run(backend, make_call(workload)), 600)) << "seed " << seed;
  }
}

/// Two tiles of equal height, and a few whose last is low.
TEST_P(Conformance, TurnsOfEveryHeightAreCut) {
  Backend backend = GetParam();
  backend.decodes_dense = true;
  for (const std::int64_t queries : {100, 140, 201}) {
    Workload workload = standard(topologies[queries % 3], Mask::causal, {{queries, 900}});
    workload.shape.kv_heads = 1;
    workload.shape.q_heads = queries == 140 ? 3 : 2;
    EXPECT_TRUE(matches_reference(test::run(backend, make_call(workload)))) << queries;
  }
}

TEST_P(Conformance, AShortTurnIsCutOnlyIfItHasAWorkspace) {
  Backend backend = GetParam();
  backend.decodes_dense = true;
  for (const Topology topology : {Topology::dense, Topology::varlen}) {
    Workload workload = standard(topology, Mask::causal, {{prefilled, 3000}});
    workload.shape.q_heads = workload.shape.kv_heads = 1;
    Call call = make_call(workload);
    const Call cut = test::run(backend, call);
    EXPECT_TRUE(matches_reference(cut));

    const Kernel kernel = kernel_for(backend, call.shape, call.dtype);
    const Trial trial(kernel, call);
    Arguments bare = trial.arguments();
    EXPECT_LE(bare.workspace.size, kernel.workspace_size({.batch = 1, .q_tokens = prefilled}));
    bare.workspace = {};
    kernel.launch(bare);
    trial.download(call);
    EXPECT_TRUE(matches_reference(call));
    if (kernel.context()->processors() > 1) {
      EXPECT_FALSE(identical(call.arguments.out, cut.arguments.out));
    }
  }
}

/// Which kernels run depends on the counts of sequences and queries, and on the schedule.
TEST_P(Conformance, SmallStepsAreWholeWithOrWithoutASchedule) {
  for (const std::vector<Lengths>& sequences :
       std::vector<std::vector<Lengths>>{{{1, 600}},
                                         {{4, 600}},
                                         {{9, 600}},
                                         {{0, 9}, {2, 600}},
                                         {{0, 9}, {16, 600}},
                                         {{17, 600}, {0, 9}, {0, 0}}}) {
    Workload workload = standard(Topology::paged, Mask::causal, sequences);
    for (const bool scheduled : {false, true}) {
      workload.scheduled = scheduled;
      EXPECT_TRUE(is_right(workload)) << sequences.back().q << " queries, scheduled: " << scheduled;
    }
  }
}

TEST_P(Conformance, OffsetsMayBePaddedWithZeros) {
  for (const std::int64_t keys : {100, 900}) {
    std::vector<Lengths> sequences(5, {16, keys});
    sequences.insert(sequences.end(), {{70, keys}, {}, {}, {}, {}, {}, {}, {}});
    Workload workload = standard(Topology::paged, Mask::causal, sequences);
    workload.append = true;
    const Call call = make_call(workload), expected = run(call);
    reference::fill(reference::slice(call.arguments.cu_seqlens_q, 0, 7, 7), 0);
    EXPECT_TRUE(identical(run(call).arguments.out, expected.arguments.out)) << keys;
  }
}

TEST_P(Conformance, NestedPrefixesAreSharedAndRepeatTheirBits) {
  Workload workload = nested_prefixes();
  workload.append = true;
  const Call call = make_call(workload), result = run(call);
  EXPECT_TRUE(matches_reference(result));
  EXPECT_TRUE(identical(run(call).arguments.out, result.arguments.out));
  workload.indirect = true;
  EXPECT_TRUE(identical(run(make_call(workload)).arguments.out, result.arguments.out));
}

/// A row of a shared tile keeps the position, the sequence and the sink of its own query.
TEST_P(Conformance, ATreeOfDraftsFollowsASharedPrefix) {
  Workload workload = nested_prefixes();
  workload.shape.alibi = workload.shape.sinks = true;
  workload.shape.variant = Tree::variant();
  workload.meaning = std::make_shared<Tree>();
  EXPECT_TRUE(is_right(workload));
}

TEST_P(Conformance, AScheduleIsRefilledWithinAGraph) {
  Call call = make_call(nested_prefixes());
  const Kernel kernel = kernel_for(GetParam(), call.shape, call.dtype);
  const example::Handle stream = example::make_stream(kernel.context()->device());
  const Trial trial(kernel, call);
  kernel.context()->synchronize(nullptr);
  const auto replay = example::capture(stream, [&] {
    trial.refill(stream.get());
    trial.launch(stream.get());
  });
  for (const std::vector<Lengths>& sequences :
       {std::vector<Lengths>{{0, 0}, {0, 0}, {0, 0}, {50, 2100}, {}, {}, {}, {}, {}},
        {{9, 1000}, {1, 7}, {9, 800}, {9, 600}, {1, 1290}, {9, 2200}, {}, {2, 50}, {10, 90}}}) {
    set_lengths(call, sequences);
    trial.upload(call, stream.get());
    replay();
    trial.download(call, stream.get());
    EXPECT_TRUE(matches_reference(call));
  }
}

/// Its results mean nothing, but no input may change.
TEST_P(Conformance, AScheduleForOtherLengthsStaysInBounds) {
  Workload workload = nested_prefixes();
  workload.layout = reference::Layout::sliced;
  const Call made_for = make_call(workload);
  const Trial trial(kernel_for(GetParam(), made_for.shape, made_for.dtype), made_for);
  for (const Lengths each : {Lengths{0, 0}, {1, 17}, {50, INT32_MAX}, {-3, 500}}) {
    Call call = made_for;
    set_lengths(call, std::vector(workload.sequences.size(), each));
    trial.upload(call);
    trial.launch();
    Call after = call;
    trial.download(after);
    for (const Call* each_call : {&call, &after}) {
      reference::fill(each_call->arguments.out, NAN);
      reference::fill(each_call->arguments.lse, NAN);
    }
    EXPECT_TRUE(std::ranges::equal(after.blocks(), call.blocks()));
  }
}

}  // namespace
}  // namespace kiln::test
