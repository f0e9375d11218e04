// What only a CUDA driver can show.
#include "examples/cuda_graph.h"
#include "tests/conformance/suite.h"

namespace kiln::test {
namespace {

class CudaContexts : public testing::Test {
 protected:
  void SetUp() override {
    if (runtime().target()->info().device_kind != DeviceKind::cuda) GTEST_SKIP() << "needs a GPU";
  }

  Call call = make_call(standard(Topology::paged, Mask::causal, {{40, 300}, {1, 300}}));
};

TEST_F(CudaContexts, BlocksRunInClusters) {
  if (runtime().target()->info().max_cluster < 4) GTEST_SKIP() << "needs sm_90 or later";
  struct Ranks {
    GridMap grid;
    void* out;
  };
  const CustomKernel kernel = get_custom_kernel({.name = "Rank",
                                                 .source = R"(
      template <class Config>
      struct Rank {
        struct Arguments { kiln::GridMap grid; int* out; };
        KILN_FN static void run(const Arguments& a, kiln::GridIndex block, void*) {
          asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(a.out[block.x]));
        }
      };)",
                                                 .argument_bytes = sizeof(Ranks),
                                                 .cluster = 4});
  std::array<int, 8> ranks{};
  const Buffer out(kernel.context(), sizeof(ranks));
  kernel.launch(Ranks{{}, out.data()}, {.extent = {8, 1, 1}});
  out.download(ranks.data());
  EXPECT_EQ(ranks, (std::array{0, 1, 2, 3, 0, 1, 2, 3}));
}

/// Under PDL, a launch starts while the kernel before it still runs. Here that one is slow to write
/// the inputs, which until then are zeros.
TEST_F(CudaContexts, ALaunchWaitsForItsInputs) {
  struct Copy {
    GridMap grid;
    void* to;
    const void* from;
    std::int64_t words;
  };
  const CustomKernel late = get_custom_kernel({.name = "Late",
                                               .source = R"(
      template <class Config>
      struct Late {
        struct Arguments { kiln::GridMap grid; int* to; const int* from; long long words; };
        KILN_FN static void run(const Arguments& a, kiln::GridIndex, void*) {
          for (const long long start = clock64(); clock64() - start < 400000;) {}
          for (long long i = threadIdx.x; i < a.words; i += Config::threads) {
            a.to[i] = a.from != nullptr ? a.from[i] : 0;
          }
        }
      };)",
                                               .argument_bytes = sizeof(Copy),
                                               .warps = 8});
  const auto rewrite = [&](const Tensor& tensor) {
    const std::int64_t bytes = tensor.shape[0] * tensor.strides[0] * size_of(tensor.dtype);
    Buffer kept(late.context(), bytes);
    late.launch(Copy{{}, kept.data(), tensor.data, bytes / 4}, {});
    late.launch(Copy{{}, tensor.data, nullptr, bytes / 4}, {});
    late.launch(Copy{{}, tensor.data, kept.data(), bytes / 4}, {});
    return kept;
  };

  for (const std::vector<Lengths>& sequences :
       {std::vector<Lengths>{{1, 3000}}, {{1, 900}, {1, 2000}}, {{40, 3000}, {1, 700}}}) {
    for (const bool scheduled : {false, true}) {
      Workload workload = standard(Topology::paged, Mask::causal, sequences);
      workload.scheduled = scheduled;
      call = make_call(workload);
      const reference::Trial trial(get_kernel(call.shape, call.dtype), call);
      const Arguments& a = trial.arguments();
      for (const Tensor* input : {&a.q, &a.k, &a.v, &a.cache_lens, &a.block_table}) {
        const Buffer kept = rewrite(*input);
        trial.launch();
        Call result = call;
        trial.download(result);
        EXPECT_TRUE(matches_reference(result));
      }
    }
  }
}

TEST_F(CudaContexts, AKernelBelongsToItsContext) {
  const Kernel primary = get_kernel(call.shape, call.dtype);
  void* context = nullptr;
  example::cuda("cuCtxCreate_v2", &context, 0, primary.context()->device().index);
  const Kernel own = get_kernel(call.shape, call.dtype);
  EXPECT_NE(own.context(), primary.context());
  const reference::Trial stale(own, call), lasting(primary, call);
  stale.launch();
  lasting.launch();
  example::cuda("cuCtxDestroy_v2", context);

  EXPECT_THROW(stale.launch(), Error);
  lasting.download(call);
  EXPECT_TRUE(matches_reference(call));
}

TEST_F(CudaContexts, CheckedKernelsCanBeCaptured) {
  const Kernel kernel = Runtime({.check = true}).get_kernel(call.shape, call.dtype);
  const example::Handle stream = example::make_stream(kernel.context()->device());
  const reference::Trial trial(kernel, call);
  example::capture(stream, [&] { trial.launch(stream.get()); })();
  trial.download(call, stream.get());
  EXPECT_TRUE(matches_reference(call));
}

}  // namespace
}  // namespace kiln::test
