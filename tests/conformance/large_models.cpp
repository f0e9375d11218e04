// Latent, wide and sparse attention: what the random cases of sweep.cpp would not show.
#include <cmath>

#include "tests/conformance/suite.h"

namespace kiln::test {
namespace {

Workload pooled(std::int64_t queries, std::int64_t entries) {
  return {.shape = {.topology = Topology::paged,
                    .q_heads = 20,
                    .kv_heads = 1,
                    .head_dim = 320,
                    .v_head_dim = 256,
                    .page_size = 16,
                    .sinks = true,
                    .sparse = Sparse::slots},
          .dtype = DType::fp16,
          .sequences = {{queries, 2 * entries}},
          .latent = true,
          .lists = {.entries = entries}};
}

/// On Hopper, each rise of the maximum must reach the warpgroup that has the other columns.
TEST_P(Conformance, AWideRowFollowsItsMaximumAndCanReportIt) {
  Workload workload = pooled(3, 330);
  workload.lists.untidy = workload.lists.lengths = true;
  workload.num_splits = 1;
  Call call = make_call(workload);
  Arguments& a = call.arguments;
  a.scale = 0.5F;
  EXPECT_TRUE(matches_reference(run(call)));

  a.max_logits = call.allocate(DType::fp32, {3, 20});
  const reference::Trial trial(kernel_for(GetParam(), call.shape, call.dtype), call);
  trial.launch();
  trial.download(call);
  EXPECT_TRUE(matches_reference(call));

  // At a scale so large, the LSE is the greatest logit.
  constexpr float steep = 0x1p20F;
  reference::fill(a.sinks, -INFINITY);
  *a.scale *= steep;
  const auto sequences = sequences_of(call);
  reference::for_each_index(a.max_logits, [&](const Index& i) {
    const double wanted = attend(call, sequences[i[0]], 0, i[1]).lse / steep;
    const double got = reference::read(a.max_logits, i);
    EXPECT_TRUE(got == wanted || std::abs(got - wanted) < 1e-3) << got << " for " << wanted;
  });
}

TEST_P(Conformance, AListIsCutForFewQueriesWithinItsWorkspace) {
  const Call call = make_call(pooled(1, 2000));
  EXPECT_TRUE(matches_reference(run(call)));
  const Kernel kernel = kernel_for(GetParam(), call.shape, call.dtype);
  const std::size_t needed = kernel.workspace_size_for(reference::Trial(kernel, call).arguments());
  EXPECT_TRUE(needed > 0 || GetParam().name == "cpu");  // Which may have but one thread.
  EXPECT_LE(needed, kernel.workspace_size({.batch = 1, .q_tokens = 1}));
}

TEST_P(Conformance, TheCutListsOfOneSequenceAreAllMerged) {
  Workload workload = standard(Topology::paged, Mask::full, {{2, 4000}});
  workload.shape.sparse = Sparse::keys;
  workload.shape.index_block = 128;
  workload.lists = {.entries = 24};
  workload.num_splits = 3;
  EXPECT_TRUE(is_right(workload));
}

TEST_P(Conformance, AListsBitsCanIgnoreTheOtherQueries) {
  Workload workload = pooled(9, 300);
  workload.batch_invariant = true;
  Call call = make_call(workload);
  const Call all = run(call);
  Arguments& a = call.arguments;
  for (Tensor* rows : {&a.q, &a.out, &a.lse, &a.key_indices})
    *rows = reference::slice(*rows, 0, 4, 1);
  EXPECT_TRUE(identical(run(call).arguments.out, reference::slice(all.arguments.out, 0, 4, 1)));
}

/// Hopper's loader gives notice of a short tile sooner than of a long one.
TEST_P(Conformance, AListMayBeFarLongerThanTheOneBefore) {
  Workload workload = standard(Topology::paged, Mask::full, {{24, 1200}});
  workload.shape.sparse = Sparse::keys;
  workload.shape.index_block = 128;
  workload.lists = {.entries = 9, .untidy = true};
  workload.batch_invariant = true;
  EXPECT_TRUE(is_right(workload));
}

/// Documents of 100 tokens, in blocks of 64.
TEST_P(Conformance, AMapListsJustTheBlocksThatAMaskLeaves) {
  Workload workload = standard(Topology::dense, Mask::causal, {{256, 256}});
  workload.shape.head_dim = 64;
  workload.shape.variant = Variant({.mask = "q_idx / 100 == kv_idx / 100"});
  workload.shape.sparse = Sparse::blocks;
  workload.shape.index_block = 64;
  workload.lists = {.query_block = 64, .mapped = true};
  const Call call = run(make_call(workload));
  using Lists = std::vector<std::vector<double>>;
  const auto listed = [](const Tensor& entries, const Tensor& lengths) {
    Lists rows;
    for (std::int64_t row = 0; row < 4; ++row) {
      rows.push_back(reference::read_row(entries, {0, 0, row}));
      rows.back().resize(std::size_t(reference::read(lengths, {0, 0, row})));
    }
    return rows;
  };
  EXPECT_EQ(listed(call.arguments.key_indices, call.arguments.index_lens),
            (Lists{{}, {0, 1}, {1}, {1, 2, 3}}));
  EXPECT_EQ(listed(call.arguments.extra_indices, call.arguments.extra_lens),
            (Lists{{0}, {}, {2}, {}}));
}

}  // namespace
}  // namespace kiln::test
