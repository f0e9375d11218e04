// What a server leans on: limits of the block table, graphs, streams, repeatable bits, and merging.
#include <cmath>
#include <thread>

#include "examples/cuda_graph.h"
#include "tests/conformance/suite.h"

namespace kiln::test {
namespace {

using reference::fill;
using reference::slice;
using reference::Trial;
using reference::write;

TEST_P(Conformance, LengthsAreClampedToTheTable) {
  for (const std::int64_t count : {std::int64_t{1}, std::int64_t{4}, prefilled}) {
    Call call = make_call(standard(Topology::paged, Mask::causal, {{count, 256}, {count, 256}}));
    ASSERT_EQ(call.arguments.block_table.shape[1], 16);
    for (call.arguments.num_splits = 1; call.arguments.num_splits <= 8;
         ++call.arguments.num_splits) {
      fill(call.arguments.cache_lens, 256);
      const Call full = run(call);
      fill(call.arguments.cache_lens, 10000);
      EXPECT_TRUE(matches_reference(full));
      EXPECT_TRUE(identical(run(call).arguments.out, full.arguments.out));
    }
    fill(call.arguments.cache_lens, -5);
    EXPECT_TRUE(all_near(run(call).arguments.out, 0));
  }
}

TEST_P(Conformance, NothingIsAppendedPastTheTable) {
  Workload workload = standard(Topology::paged, Mask::causal, {{20, 64}, {3, 64}});
  workload.append = true;
  const Call call = make_call(workload);
  fill(call.arguments.k, 0.5);
  fill(call.arguments.v, 1);
  fill(call.arguments.cache_lens, 62);
  EXPECT_TRUE(matches_reference(run(call)));
}

TEST_P(Conformance, ABadPageSpoilsOnlyItsOwnSequence) {
  for (const std::int64_t count : {std::int64_t{1}, prefilled}) {
    Workload workload = standard(Topology::paged, Mask::causal, {{count, 60}, {count, 60}});
    workload.append = true;
    workload.index_dtype = DType::int64;
    const Call call = make_call(workload), good = run(call);
    for (const double page : {-1.0, double(call.arguments.k.shape[0]), 0x1p32 + 1}) {
      write(call.arguments.block_table, {1, 0}, page);
      write(call.arguments.block_table, {1, 3}, page);
      const Call bad = run(call);
      EXPECT_TRUE(identical(queries(bad, bad.arguments.out, 0, count),
                            queries(good, good.arguments.out, 0, count)));
    }
  }
}

/// The results mean nothing. But no input may change, and the kernel must serve the next call.
TEST_P(Conformance, GarbageLengthsStayInBounds) {
  constexpr std::array<double, 7> garbage{-0x1p63, 0x1p62, 45, -1, 0x1p31, 3, 0x1p32 + 7};
  for (const Topology topology : {Topology::varlen, Topology::paged}) {
    Workload workload = standard(topology, Mask::causal, {{30, 720}, {1, 90}, {20, 20}});
    workload.index_dtype = DType::int64;
    workload.layout = reference::Layout::sliced;
    for (std::size_t next = 0; next < 40;) {
      workload.indirect = !workload.indirect;
      Call call = make_call(workload);
      const Arguments& a = call.arguments;
      for (const Tensor& indices : {a.cu_seqlens_q, a.cu_seqlens_k, a.cache_lens, a.table_starts}) {
        reference::generate(indices,
                            [&](const Index&) { return garbage[next++ % garbage.size()]; });
      }
      next += topology == Topology::paged ? 1 : 0;
      const Trial trial(kernel_for(GetParam(), call.shape, call.dtype), call);
      trial.launch();
      Call after = call;
      trial.download(after);
      fill(after.arguments.out, NAN);
      fill(after.arguments.lse, NAN);
      fill(a.out, NAN);
      fill(a.lse, NAN);
      EXPECT_TRUE(std::ranges::equal(after.blocks(), call.blocks()));
    }
    EXPECT_TRUE(is_right(workload));
  }
}

TEST_P(Conformance, SpeculativeDecodeAndMixedBatches) {
  Workload workload = standard(Topology::paged, Mask::causal,
                               {{16, 700}, {1, 1}, {130, 300}, {0, 40}, {5, 1030}, {17, 17}});
  workload.append = true;
  EXPECT_TRUE(is_right(workload));
  workload.sequences = {{16, 700}, {4, 900}};
  EXPECT_TRUE(is_right(workload));
  // A chunk so long that, on Hopper, the decodes leave it some of the processors.
  workload.sequences = {{1, 2000}, {290, 330}, {1, 70}};
  EXPECT_TRUE(is_right(workload));
}

/// More sequences than lanes, with shares that hold many of them, one, or a part of one.
TEST_P(Conformance, RaggedDecodesAreBalanced) {
  std::vector<Lengths> sequences(150);
  for (int s = 0; s < 150; ++s) sequences[s] = {s % 9 == 4 ? 0 : 1, s * 37 % 140};
  sequences[70].kv = 30000;
  sequences[71].kv = 9000;
  sequences[100] = {prefilled, 200};
  EXPECT_TRUE(is_right(standard(Topology::paged, Mask::causal, sequences)));
}

TEST_P(Conformance, FewDenseQueriesAreDecoded) {
  Backend backend = GetParam();
  backend.decodes_dense = true;
  const auto cases = std::to_array<std::pair<int, Lengths>>(
      {{1, {1, 3000}}, {3, {4, 700}}, {2, {16, 400}}, {40, {1, 260}}, {2, {5, 2}}, {2, {1, 0}}});
  for (const auto& [batch, lengths] : cases) {
    Call call = make_call(standard(Topology::dense, Mask::causal, std::vector(batch, lengths)));
    for (const int splits : {0, 5}) {
      call.arguments.num_splits = splits;
      EXPECT_TRUE(matches_reference(test::run(backend, call))) << batch << " x " << lengths.q;
    }
  }
}

TEST_P(Conformance, ADenseDecodeIsCutOnlyIfItHasAWorkspace) {
  Backend backend = GetParam();
  backend.decodes_dense = true;
  Call call = make_call(standard(Topology::dense, Mask::causal, {{2, 2000}, {2, 2000}}));
  const Kernel kernel = kernel_for(backend, call.shape, call.dtype);
  const Trial trial(kernel, call);
  Arguments bare = trial.arguments();
  EXPECT_GT(bare.workspace.size, 0);
  EXPECT_LE(bare.workspace.size, kernel.workspace_size({.batch = 2, .q_tokens = 4}));
  bare.workspace = {};
  kernel.launch(bare);
  trial.download(call);
  EXPECT_TRUE(matches_reference(call));
}

/// bf16 has the range of fp32, and must keep it beside an FP8 cache.
TEST_P(Conformance, QueriesOfAnySizeMeetAnFp8Cache) {
  for (const double size : {0x1p-60, 0x1p60}) {
    Workload workload = standard(Topology::paged, Mask::causal, {{1, 300}, {prefilled, 90}});
    workload.dtype = DType::bf16;
    workload.shape.kv_dtype = DType::fp8;
    Call call = make_call(workload);
    const Tensor& q = call.arguments.q;
    reference::generate(q, [&](const Index& i) { return size * reference::read(q, i); });
    call.arguments.scale = 0.1 / size;
    EXPECT_TRUE(matches_reference(run(call)));
  }
}

TEST_P(Conformance, AGraphCapturedAtOneKeyReplaysAtMany) {
  for (const std::int64_t count : {std::int64_t{1}, prefilled}) {
    Call call = make_call(standard(Topology::paged, Mask::causal, {{count, 8192}}));
    const Kernel kernel = kernel_for(GetParam(), call.shape, call.dtype);
    const example::Handle stream = example::make_stream(kernel.context()->device());
    fill(call.arguments.cache_lens, 1);
    const Trial trial(kernel, call);
    const auto replay = example::capture(stream, [&] { trial.launch(stream.get()); });
    for (const double keys : {1, 8192, 300}) {
      fill(call.arguments.cache_lens, keys);
      trial.upload(call, stream.get());
      replay();
      trial.download(call, stream.get());
      EXPECT_TRUE(matches_reference(call)) << keys << " keys";
    }
  }
}

TEST_P(Conformance, TwoStreamsShareAKernelAndRepeatItsBits) {
  const std::int64_t tokens = GetParam().slow ? 30 : 1500;
  Workload workload = standard(Topology::paged, Mask::causal, {{tokens, tokens}, {1, 900}});
  workload.shape.q_heads = GetParam().slow ? 4 : 16;
  workload.shape.kv_heads = workload.shape.q_heads / 2;
  const Kernel kernel = kernel_for(GetParam(), workload.shape, workload.dtype);
  const int launches = GetParam().slow || GetParam().name == "cpu" ? 2 : 50;
  std::vector<std::jthread> threads;
  for (workload.seed = 0; workload.seed < 2; ++workload.seed) {
    Call call = make_call(workload);
    threads.emplace_back([&, call, alone = run(call)]() mutable {
      const example::Handle stream = example::make_stream(kernel.context()->device());
      const Trial trial(kernel, call);
      for (int i = 0; i < launches; ++i) trial.launch(stream.get());
      trial.download(call, stream.get());
      EXPECT_TRUE(identical(call.arguments.out, alone.arguments.out));
    });
  }
}

TEST_P(Conformance, BatchInvariantBitsIgnoreTheRestOfTheBatch) {
  for (const std::int64_t count : {1, 4, 40}) {
    Call call = make_call(
        standard(Topology::paged, Mask::causal, {{count, 1300}, {1, 9000}, {30, 30}, {2, 600}}));
    Arguments& a = call.arguments;
    a.batch_invariant = true;
    const Call together = run(call);
    EXPECT_TRUE(matches_reference(together));

    for (Tensor* rows : {&a.q, &a.out, &a.lse}) *rows = slice(*rows, 0, 0, count);
    a.cu_seqlens_q = slice(a.cu_seqlens_q, 0, 0, 2);
    a.cache_lens = slice(a.cache_lens, 0, 0, 1);
    a.block_table = slice(slice(a.block_table, 0, 0, 1), 1, 0, 82);
    const Call alone = run(call);
    EXPECT_TRUE(identical(alone.arguments.out, slice(together.arguments.out, 0, 0, count)));
    EXPECT_TRUE(identical(alone.arguments.lse, slice(together.arguments.lse, 0, 0, count)));
  }
}

/// A tile's spare rows may hold the next sequence's queries, whose weights overflow here.
TEST_P(Conformance, TheNextSequencesQueriesChangeNoBit) {
  Call call = make_call(standard(Topology::varlen, Mask::full, {{prefilled, 400}, {20, 1}}));
  const Call calm = run(call);
  reference::fill(slice(call.arguments.q, 0, prefilled, 20), 500);
  const Call loud = run(call);
  EXPECT_TRUE(identical(slice(loud.arguments.out, 0, 0, prefilled),
                        slice(calm.arguments.out, 0, 0, prefilled)));
  EXPECT_TRUE(identical(slice(loud.arguments.lse, 0, 0, prefilled),
                        slice(calm.arguments.lse, 0, 0, prefilled)));
}

/// `run` sees to it that such rows keep their NaN, or are zero.
TEST_P(Conformance, PaddedRowsAreLeftAloneOrZeroed) {
  for (const Topology topology : {Topology::varlen, Topology::paged}) {
    for (const std::int64_t count : {std::int64_t{0}, std::int64_t{1}, prefilled}) {
      Workload workload = standard(topology, Mask::causal, {{count, 40}, {0, 5}, {count, 300}});
      workload.padding = 5;
      Call call = make_call(workload);
      if (count > 0) write(call.arguments.cu_seqlens_q, {0}, 1);
      for (const ZeroPadding zeroed : {ZeroPadding{}, {.out = true}, {.lse = true}}) {
        call.arguments.zero_padding = zeroed;
        EXPECT_TRUE(matches_reference(run(call))) << count << " queries";
      }
    }
  }
}

TEST_P(Conformance, TheResultMayOverwriteTheQueries) {
  for (const Topology topology : topologies) {
    Workload workload = standard(topology, Mask::causal, {{150, 170}});
    if (topology != Topology::dense) workload.sequences = {{3, 600}, {150, 170}, {prefilled, 30}};
    Call call = make_call(workload);
    const Call apart = run(call);
    call.arguments.out = call.arguments.q;
    EXPECT_TRUE(identical(run(call).arguments.out, apart.arguments.out));
  }
}

/// As in MLA. Where the new rows disagree, the values are what is stored.
TEST_P(Conformance, ValuesMayBeAppendedWithinTheirKeys) {
  Workload workload = standard(Topology::paged, Mask::causal, {{prefilled, 40}, {1, 30}});
  workload.append = true;
  Call call = make_call(workload);
  call.arguments.v = call.arguments.k;
  Call result = run(call);
  result.arguments.k_new = result.arguments.v_new;
  EXPECT_TRUE(matches_reference(result));
}

TEST_P(Conformance, MergeTakesEitherInfinityForAnEmptySide) {
  const MergeKernel merge =
      runtime().get_merge_kernel(DType::fp16, {.target = GetParam().options.target});
  struct Case {
    double lse_a, lse_b, out, lse;
  };
  constexpr double inf = INFINITY;
  for (const auto [lse_a, lse_b, out, lse] : {Case{inf, 2, 5, 2},
                                              {2, inf, 3, 2},
                                              {inf, -inf, 0, -inf},
                                              {2.4e38, 3e38, 5, 3e38},
                                              {-3e38, -3e38, 4, -3e38}}) {
    Call one = make_call(standard(Topology::dense, Mask::full, {{2, 2}})), other = one;
    fill(one.arguments.out, std::isinf(lse_a) ? NAN : 3);
    fill(one.arguments.lse, lse_a);
    fill(other.arguments.out, std::isinf(lse_b) ? NAN : 5);
    fill(other.arguments.lse, lse_b);
    const Kernel kernel = kernel_for(GetParam(), one.shape, one.dtype);
    const Trial first(kernel, one), second(kernel, other);
    const Arguments &a = first.arguments(), &b = second.arguments();
    merge.launch({a.out, a.lse, b.out, b.lse, a.out, a.lse});
    first.download(one);
    EXPECT_TRUE(all_near(one.arguments.out, out)) << lse_a << " and " << lse_b;
    EXPECT_TRUE(all_near(one.arguments.lse, lse)) << lse_a << " and " << lse_b;
  }
}

TEST_P(Conformance, MergeJoinsResultsOverDisjointKeys) {
  for (const auto& [keys, cut] : {std::pair{90, 33}, {90, 0}, {0, 0}}) {
    Call call = make_call(standard(Topology::dense, Mask::full, {{9, keys}, {9, keys}}));
    const Kernel kernel = kernel_for(GetParam(), call.shape, call.dtype);
    const Trial first(kernel, call), second(kernel, call);
    const auto attend_to = [&](const Trial& trial, std::int64_t begin, std::int64_t end) {
      Arguments a = trial.arguments();
      a.k = slice(a.k, 1, begin, end - begin);
      a.v = slice(a.v, 1, begin, end - begin);
      kernel.launch(a);
      return a;
    };
    const Arguments a = attend_to(first, 0, cut), b = attend_to(second, cut, keys);
    runtime()
        .get_merge_kernel(call.dtype, {.target = GetParam().options.target})
        .launch({a.out, a.lse, b.out, b.lse, a.out, a.lse});
    first.download(call);
    EXPECT_TRUE(matches_reference(call)) << keys << " keys, cut at " << cut;
  }
}

}  // namespace
}  // namespace kiln::test
