// Models' shapes, awkward ones, and sizes at the limits of a grid or of 32 bits.
#include <cmath>

#include "reference/sweep.h"
#include "tests/conformance/suite.h"

namespace kiln::test {
namespace {

using reference::Layout;
using reference::Trial;

TEST_P(Conformance, SmokeD128PagedPrefill) {
  const Workload workload = standard(Topology::paged, Mask::causal, {{150, 290}, {1, 300}});
  const Kernel kernel = runtime().get_kernel(workload.shape, workload.dtype, GetParam().options);
  EXPECT_TRUE(kernel.binaries().front().kernel.starts_with(GetParam().options.prefill));
  EXPECT_TRUE(is_right(workload));
}

TEST_P(Conformance, SmokeDenseAndVarlen) {
  EXPECT_TRUE(is_right(standard(Topology::dense, Mask::causal, {{140, 270}, {140, 270}})));
  EXPECT_TRUE(is_right(standard(Topology::varlen, Mask::causal, {{140, 140}, {3, 270}, {30, 9}})));
}

TEST_P(Conformance, ChatGlm3AndMiniCpm4) {
  const std::vector<Lengths> minicpm4(GetParam().slow ? 2 : 16,
                                      GetParam().slow ? Lengths{40, 40} : Lengths{1024, 1024});
  for (const std::vector<Lengths>& sequences : {{{13, 13}}, minicpm4}) {
    Workload workload = standard(Topology::paged, Mask::causal, sequences);
    workload.shape.q_heads = 32;
    workload.shape.page_size = 256;
    const Call result = run(make_call(workload));
    EXPECT_TRUE(matches_reference(result, 2000));
    for (const reference::Sequence& sequence : sequences_of(result)) {
      for (std::int64_t token = 0; token < sequence.q_len; token += 1 + token / 16) {
        const std::int64_t head = token % 32;
        const auto wanted = attend(result, sequence, token, head).out;
        const auto got =
            reference::read_row(result.arguments.out, query_index(result, sequence, token, head));
        for (int d = 0; d < 128; ++d)
          ASSERT_NEAR(got[d], wanted[d], 2e-3 + 2e-3 * std::abs(wanted[d]));
      }
    }
  }
}

TEST_P(Conformance, TallDecodeTilesTakeManyQueries) {
  if (GetParam().options.decode != "tile") GTEST_SKIP() << "only the tile kernel has this knob";
  Workload workload = standard(Topology::paged, Mask::causal, {{16, 300}, {1, 40}, {7, 520}});
  workload.shape.q_heads = 10;
  Backend tall = GetParam();
  for (const char* decode : {"tile:rows=32", "tile:rows=64"}) {
    tall.options.decode = decode;
    EXPECT_TRUE(matches_reference(test::run(tall, make_call(workload)))) << decode;
  }
}

TEST_P(Conformance, HeadDims) {
  for (const auto& [head_dim, v_head_dim] : std::vector<std::pair<int, int>>{{1, 1},
                                                                             {72, 72},
                                                                             {80, 80},
                                                                             {96, 96},
                                                                             {100, 100},
                                                                             {192, 128},
                                                                             {264, 264},
                                                                             {512, 512},
                                                                             {576, 512},
                                                                             {576, 576}}) {
    Workload workload = standard(Topology::paged, Mask::causal, {{35, 140}, {2, 150}});
    workload.shape.head_dim = head_dim;
    workload.shape.v_head_dim = v_head_dim;
    if (skips(GetParam(), workload)) continue;
    EXPECT_TRUE(is_right(workload));
  }
}

TEST_P(Conformance, RowsOfNoMultipleOf8MayLieAtAnyAddress) {
  for (const auto& [topology, head_dim, v_head_dim, kv_dtype] :
       {std::tuple{Topology::paged, 100, 100, DType::fp16},
        {Topology::paged, 100, 100, DType::fp8},
        {Topology::dense, 64, 37, DType::fp16},
        {Topology::varlen, 13, 24, DType::fp16}}) {
    Workload workload = standard(topology, Mask::causal, {{35, 340}, {2, 600}});
    if (topology == Topology::dense) workload.sequences = {{35, 340}};
    workload.dtype = DType::fp16;
    workload.shape.head_dim = head_dim;
    workload.shape.v_head_dim = v_head_dim;
    workload.shape.kv_dtype = kv_dtype;
    if (skips(GetParam(), workload)) continue;
    Call call = make_call(workload);
    Arguments& a = call.arguments;
    for (Tensor* rows : {&a.q, &a.k, &a.v, &a.out}) {
      const Tensor packed = *rows;
      std::vector extents(packed.shape.begin(), packed.shape.begin() + packed.rank);
      const std::int64_t dim = extents.back();
      extents.back() = (dim + 2) | 1;
      *rows = reference::slice(call.allocate(packed.dtype, extents), packed.rank - 1, 1, dim);
      reference::generate(*rows, [&](const Index& i) { return read(packed, i); });
    }
    EXPECT_TRUE(matches_reference(run(call))) << head_dim;
  }
}

/// Each way in which keys and values can reach a matrix unit, at a head dim that needs padding.
TEST_P(Conformance, PaddingNeverReadsStaleMemory) {
  // Leaves NaN in the shared memory of every multiprocessor. The emulator sees to that itself.
  Workload wide = standard(Topology::dense, Mask::full, {{300, 300}});
  wide.shape.q_heads = GetParam().slow ? 0 : 256;
  const auto spoil = [&] {
    if (wide.shape.q_heads == 0) return;
    Call call = make_call(wide);
    for (Call::Block& block : call.blocks()) std::ranges::fill(block, std::byte{0xff});
    run(call);
  };

  using enum DType;
  for (const auto& [dtype, kv_dtype] : {std::pair{bf16, bf16}, {bf16, fp8}, {fp8, fp8}}) {
    for (const int page_size : {0, 3}) {
      Workload workload = standard(page_size == 0 ? Topology::varlen : Topology::paged,
                                   Mask::causal, {{35, 270}, {1, 90}});
      workload.dtype = dtype;
      workload.shape.kv_dtype = kv_dtype;
      workload.shape.head_dim = kv_dtype == fp8 ? 80 : 72;
      workload.shape.page_size = page_size;
      spoil();
      EXPECT_TRUE(is_right(workload));
    }
  }
}

TEST_P(Conformance, HeadCounts) {
  for (const auto& [q_heads, kv_heads] : {std::pair{28, 4}, {71, 1}}) {
    for (const Topology topology : topologies) {
      Workload workload = standard(topology, Mask::causal, {{19, 40}});
      if (topology != Topology::dense) workload.sequences.push_back({3, 140});
      workload.shape.q_heads = q_heads;
      workload.shape.kv_heads = kv_heads;
      EXPECT_TRUE(is_right(workload));
    }
  }
}

TEST_P(Conformance, PageSizes) {
  for (const int page_size : {1, 3, 528, int(whole_sequence)}) {
    Workload workload = standard(Topology::paged, Mask::causal, {{35, 600}, {1, 1100}});
    workload.shape.page_size = page_size;
    workload.append = true;
    EXPECT_TRUE(is_right(workload));
  }
}

TEST_P(Conformance, OneKernelTakesEveryLayout) {
  for (const Topology topology : topologies) {
    Workload workload = standard(topology, Mask::causal, {{40, 70}, {40, 70}});
    if (topology == Topology::paged) workload.sequences.push_back({1, 50});
    for (const Layout layout : {Layout::contiguous, Layout::heads_first, Layout::sliced}) {
      workload.layout = layout;
      EXPECT_TRUE(is_right(workload)) << "layout " << int(layout);
    }
  }
}

/// A stride of 0, as where every sequence of a batch shares one prefix.
TEST_P(Conformance, KeysMayBeBroadcast) {
  Call call = make_call(standard(Topology::dense, Mask::causal, {{40, 70}, {40, 70}}));
  for (const int axis : {0, 2}) {
    call.arguments.k.strides[axis] = call.arguments.v.strides[axis] = 0;
    EXPECT_TRUE(matches_reference(run(call))) << "axis " << axis;
  }
}

/// One key, repeated by a stride of 0. With q = 0, the LSE counts the keys that a row sees.
TEST_P(Conformance, WindowsHoldAtTheLongestSequence) {
  Call call = make_call(standard(Topology::dense, Mask::window, {{prefilled, 1}}));
  Arguments& a = call.arguments;
  reference::fill(a.q, 0);
  a.k.shape[1] = a.v.shape[1] = INT32_MAX;
  a.k.strides[1] = a.v.strides[1] = 0;
  a.window = {300, 0};
  const Call result = run(call);
  reference::for_each_index(a.lse, [&](const Index& index) {
    ASSERT_NEAR(reference::read(result.arguments.lse, index), std::log(301), 1e-4);
  });
}

/// The most blocks on y: 65535 on a real chip.
std::int64_t limit_of(const Backend& backend) {
  return runtime().target(backend.options)->info().grid.blocks[1];
}

/// At the limit, one past it, and twice it. A slow back end has time for only one such size.
std::vector<std::int64_t> token_counts(const Backend& backend) {
  const std::int64_t limit = limit_of(backend);
  if (backend.slow && limit == 65535)
    return {backend.options.decode == "warp" ? 2 * limit + 1 : limit + 1};
  return {limit, limit + 1, 2 * limit + 1};
}

/// On a GPU, the back end that forces the block kernel prefills as the warp one does, so it need
/// only decode.
bool repeats_another(const Backend& backend, Topology topology) {
  return backend.name == "gpu_block" && topology != Topology::paged;
}

TEST_P(Conformance, HugeCountsOfOneTokenSequences) {
  for (const std::int64_t tokens : token_counts(GetParam())) {
    for (const Topology topology : topologies) {
      if (repeats_another(GetParam(), topology)) continue;
      EXPECT_TRUE(is_right(reference::many_sequences(topology, tokens))) << tokens << " tokens";
    }
  }
}

TEST_P(Conformance, HugeCountsOfTokensInFewSequences) {
  for (const std::int64_t tokens : token_counts(GetParam())) {
    for (const Topology topology : {Topology::varlen, Topology::paged}) {
      if (repeats_another(GetParam(), topology)) continue;
      EXPECT_TRUE(is_right(reference::many_tokens(topology, tokens))) << tokens << " tokens";
    }
  }
  EXPECT_TRUE(is_right(reference::many_tokens(Topology::dense, limit_of(GetParam()) + 1)));
}

TEST_P(Conformance, HugeCountsOfHeads) {
  for (const Topology topology : {Topology::dense, Topology::paged}) {
    if (repeats_another(GetParam(), topology)) continue;
    for (const int group : {1, 4}) {
      EXPECT_TRUE(is_right(reference::many_heads(topology, limit_of(GetParam()) + 1, group)));
    }
  }
}

/// Spreads the first axis of the chosen tensors over one allocation, so that the last slice lies
/// past 2^32 elements and the others on either side of 2^31 and 2^32 bytes.
TEST_P(Conformance, OffsetsPast32BitsGiveTheSameBits) {
  for (const Topology topology : {Topology::dense, Topology::paged}) {
    Workload workload = standard(topology, Mask::causal, std::vector<Lengths>(6, {prefilled, 30}));
    if (topology == Topology::paged) workload.sequences = {{prefilled, 40}, {1, 30}};
    workload.append = true;
    const Call call = make_call(workload), near = run(call);
    const Kernel kernel = kernel_for(GetParam(), call.shape, call.dtype);
    const Trial trial(kernel, call);

    constexpr std::int64_t stride = 840 << 20, room = 1 << 20, bytes = 2;
    static_assert(5 * stride > 1LL << 32);
    const Buffer far(kernel.context(), (5 * stride + 4 * room) * bytes);
    Arguments spread = trial.arguments();
    std::vector<Tensor Arguments::*> moved{&Arguments::k, &Arguments::v};
    if (topology == Topology::dense) moved.insert(moved.end(), {&Arguments::q, &Arguments::out});
    const auto copy = [&](const Tensor& to, const Tensor& from) {
      ASSERT_EQ(from.shape[0], 6);
      for (std::int64_t i = 0; i < 6; ++i) {
        kernel.context()->copy(reference::address(to, {i}), reference::address(from, {i}),
                               std::min(to.strides[0], from.strides[0]) * bytes, nullptr);
      }
    };
    for (std::size_t i = 0; i < moved.size(); ++i) {
      Tensor& tensor = spread.*moved[i];
      tensor.data = static_cast<char*>(far.data()) + i * room * bytes;
      tensor.strides[0] = stride;
      copy(tensor, call.arguments.*moved[i]);
    }

    kernel.launch(spread);
    Call result = call;
    trial.download(result);
    if (topology == Topology::dense) copy(result.arguments.out, spread.out);
    EXPECT_TRUE(identical(result.arguments.out, near.arguments.out));
  }
}

}  // namespace
}  // namespace kiln::test
