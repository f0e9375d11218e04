// Without a GPU, this is what can be known of a target's kernels: that they compile, that they use
// the matrix instructions meant, and that they fit the registers.
#include <fmt/format.h>

#include <cstdlib>

#include "base/environment.h"
#include "kiln/cache.h"
#include "tests/borrowed_target.h"
#include "tests/host/support.h"

namespace kiln::test {
namespace {

struct Case {
  const char* target;
  const char* name;
  const char* prefill;      ///< The kernel that must be chosen.
  const char* instruction;  ///< That it must hold.
  Shape shape;
  DType dtype = DType::bf16;
  const char* variant = nullptr;  ///< As JSON.
};

constexpr Shape causal(Topology topology, int head_dim, int page_size = 0,
                       std::optional<DType> kv_dtype = {}) {
  return {.topology = topology,
          .q_heads = 32,
          .kv_heads = 8,
          .head_dim = head_dim,
          .page_size = page_size,
          .mask = Mask::causal,
          .kv_dtype = kv_dtype};
}

constexpr Shape with_window(Shape shape) {
  shape.mask = Mask::window;
  return shape;
}

constexpr Shape with_every_feature(Shape shape) {
  shape = with_window(shape);
  shape.softcap = shape.alibi = shape.sinks = true;
  shape.rope = Rope::neox;
  return shape;
}

constexpr Shape with_fp8_result(Shape shape) {
  shape.out_dtype = DType::fp8;
  return shape;
}

constexpr Shape listing(Shape shape, Sparse sparse, int index_block) {
  shape.sparse = sparse;
  shape.index_block = index_block;
  return shape;
}

constexpr Shape latent_slots(int heads) {
  return {.topology = Topology::paged,
          .q_heads = heads,
          .kv_heads = 1,
          .head_dim = 576,
          .v_head_dim = 512,
          .page_size = 64,
          .sparse = Sparse::slots};
}

constexpr Shape in_deepseek_records(Shape shape) {
  shape.kv_dtype = DType::fp8;
  shape.scale_dtype = DType::fp32;
  shape.scale_group = 128;
  shape.kv_tail = 64;
  return shape;
}

constexpr Shape nvfp4{.topology = Topology::varlen,
                      .q_heads = 32,
                      .kv_heads = 8,
                      .head_dim = 128,
                      .kv_dtype = DType::fp4,
                      .scale_dtype = DType::fp8,
                      .scale_group = 16};
constexpr Shape d64 = causal(Topology::dense, 64), d128 = causal(Topology::dense, 128);
constexpr Shape ragged = causal(Topology::varlen, 128), pages = causal(Topology::paged, 128, 16);
constexpr Shape fp8_pages = causal(Topology::paged, 64, 16, DType::fp8);
constexpr Shape features = with_every_feature(causal(Topology::varlen, 96));
constexpr Shape d64_prefill = causal(Topology::varlen, 64);
constexpr Shape odd = causal(Topology::dense, 100);

constexpr const char* biased = R"json({"score": "score + exp(bias[h][kv_idx - q_pos])",
    "parameters": [{"name": "bias", "dtype": "bf16", "axes": "h*"}]})json";
constexpr const char* documents = R"json({"first_key": "start[q_start + q_idx]",
    "parameters": [{"name": "start", "dtype": "int32", "axes": "*"}]})json";

constexpr const char *hmma_fp16 = "HMMA.16816.F32 ", *hmma_bf16 = "HMMA.16816.F32.BF16";
constexpr const char *mfma_fp16 = "v_mfma_f32_16x16x16_f16",
                     *mfma_bf16 = "v_mfma_f32_16x16x16_bf16";
constexpr const char *wmma_fp16 = "v_wmma_f32_16x16x16_f16",
                     *wmma_bf16 = "v_wmma_f32_16x16x16_bf16";

// Each listed target has a case, as has each family. Each kind of matrix unit has both types, D64
// and D128, and a paged shape.
constexpr auto cases = std::to_array<Case>({
    {"sm_90", "d64", "hopper", "HGMMA", d64},
    {"sm_90", "d128", "hopper", "HGMMA", d128, DType::fp16},
    {"sm_90", "d256", "hopper", "HGMMA", causal(Topology::dense, 256)},
    {"sm_90", "features", "hopper", "HGMMA", features},
    {"sm_90", "pages_of_16", "hopper", "HGMMA", causal(Topology::paged, 64, 16)},
    {"sm_90", "pages_of_1", "hopper", "HGMMA", causal(Topology::paged, 128, 1)},
    {"sm_90", "fp8_cache", "hopper", "HGMMA", causal(Topology::paged, 128, 16, DType::fp8)},
    {"sm_90", "native_fp8", "hopper", "QGMMA", d128, DType::fp8},
    {"sm_90", "native_fp8_d64", "hopper", "QGMMA", d64, DType::fp8},
    {"sm_90", "native_fp8_pages", "hopper", "QGMMA", with_window(fp8_pages), DType::fp8},
    {"sm_90", "variant_score", "hopper", "HGMMA", d128, DType::bf16, biased},
    {"sm_90", "variant_bound", "hopper", "HGMMA", pages, DType::bf16, documents},
    {"sm_90", "e5m2_to_fp8", "hopper", "HGMMA",
     with_fp8_result(causal(Topology::varlen, 128, 0, DType::fp8_e5m2))},
    {"sm_90", "d512", "hopper", "HGMMA", causal(Topology::dense, 512)},
    {"sm_90", "latent_slots", "hopper", "HGMMA", latent_slots(128)},
    {"sm_90", "latent_records", "hopper", "HGMMA", in_deepseek_records(latent_slots(128))},
    {"sm_89", "few_latent_heads", "tile", hmma_bf16, latent_slots(16)},
    {"sm_90", "blocks", "hopper", "HGMMA", listing(d128, Sparse::blocks, 128)},
    {"sm_90", "nvfp4", "hopper", "HGMMA", nvfp4},
    {"sm_90", "fp32", "warp", "FFMA", odd, DType::fp32},

    {"sm_75", "fp8_cache", "tile", "HMMA.1688.F32", fp8_pages, DType::fp16},
    {"sm_75", "d128", "tile", "HMMA.1688.F32", d128, DType::fp16},
    {"sm_80", "varlen", "tile", hmma_bf16, ragged},
    {"sm_80", "pages", "tile", hmma_bf16, pages},
    {"sm_80", "window", "tile", hmma_bf16, with_window(pages)},
    {"sm_80", "variant_score", "tile", hmma_bf16, d128, DType::bf16, biased},
    {"sm_80", "dense_window", "tile", hmma_bf16, with_window(d128)},
    {"sm_86", "d128", "tile", hmma_fp16, d128, DType::fp16},
    {"sm_87", "d64", "tile", hmma_bf16, d64},
    {"sm_88", "d64", "tile", hmma_fp16, d64_prefill, DType::fp16},
    {"sm_89", "fp8_cache", "tile", hmma_fp16, fp8_pages, DType::fp16},
    {"sm_89", "dense_window", "tile", hmma_bf16, with_window(d64)},
    {"sm_100", "d128", "tile", hmma_bf16, d128},
    {"sm_103", "d64", "tile", hmma_fp16, d64, DType::fp16},
    {"sm_110", "d128", "tile", hmma_bf16, d128},
    {"sm_120", "d128", "tile", hmma_bf16, d128},
    {"sm_121", "d64", "tile", hmma_bf16, d64},

    {"gfx908", "d64", "tile", "v_mfma_f32_16x16x16f16", d64_prefill, DType::fp16},
    {"gfx90a", "d64", "tile", "v_mfma_f32_16x16x16f16", d64, DType::fp16},
    {"gfx90a", "varlen", "tile", "v_mfma_f32_16x16x16bf16_1k", ragged},
    {"gfx942", "pages", "tile", mfma_bf16, pages},
    {"gfx942", "fp8_cache", "tile", mfma_fp16, fp8_pages, DType::fp16},
    {"gfx942", "fnuz", "tile", "v_cvt_f32_fp8",
     causal(Topology::varlen, 64, 0, DType::fp8_e4m3fnuz)},
    {"gfx942", "listed_nvfp4", "tile", mfma_bf16, listing(nvfp4, Sparse::keys, 4)},
    {"gfx942", "features", "tile", mfma_bf16, features},
    {"gfx942", "variant_bound", "tile", mfma_bf16, ragged, DType::bf16, documents},
    {"gfx942", "fp32", "warp", "v_fma", odd, DType::fp32},
    {"gfx1030", "d128", "warp", "v_fma", d128},
    {"gfx1100", "d64", "tile", wmma_fp16, d64, DType::fp16},
    {"gfx1100", "pages", "tile", wmma_bf16, pages},
    {"gfx1100", "fp32", "warp", "v_fma", odd, DType::fp32},
    {"gfx1151", "d64", "tile", wmma_bf16, d64_prefill},
    {"gfx1201", "fp8_cache", "tile", wmma_fp16, fp8_pages, DType::fp16},
    {"gfx1201", "variant_score", "tile", wmma_bf16, d64, DType::bf16, biased},
    {"gfx1201", "varlen", "tile", wmma_bf16, ragged},
});

class Compile : public HostTest, public testing::WithParamInterface<int> {
 protected:
  std::string disassemble(const BinaryInfo& binary) const {
    const Cache cache(cache_dir);
    const fs::path code = root / "code", listing = root / "listing";
    write_file(code, cache.read(cache.find(binary.key)).binary);
    const std::string command =
        fmt::format("{} '{}' > '{}'",
                    std::string_view(given.target).starts_with("gfx") ? "llvm-objdump-19 -d"
                                                                      : "nvdisasm -c -ndf",
                    code.string(), listing.string());
    EXPECT_EQ(std::system(command.c_str()), 0) << command << " failed; `./dev test` installs it";
    return read_file(listing);
  }

  const Case& given = cases[GetParam()];
};

TEST_P(Compile, UsesTheMatrixUnitAndSpillsNothing) {
  Shape shape = given.shape;
  if (given.variant != nullptr) shape.variant = Variant::from_json(given.variant);
  KernelOptions options{.target = given.target};
  // A dense decode differs from a paged one only in its addresses, so one shape will do.
  if (shape.topology == Topology::dense && shape != d64) options.decode = no_decode;
  Rig rig(cache_dir);
  const std::vector<BinaryInfo> binaries = rig.runtime.prewarm(shape, given.dtype, options);
  EXPECT_FALSE(mentions(rig.log, {"warning"})) << rig.log;
  EXPECT_EQ(binaries.front().kernel, std::string(given.prefill) + "_prefill");
  for (const BinaryInfo& binary : binaries) {
    EXPECT_GT(binary.resources.registers, 0) << binary.kernel;
    EXPECT_EQ(binary.resources.spill_bytes, 0) << binary.kernel;
    const bool pdl = given.target == std::string_view("sm_90");
    if (!pdl && !binary.kernel.starts_with(given.prefill)) continue;
    const std::string listing = disassemble(binary);
    if (pdl) {
      // Before griddepcontrol.wait, only a plan is read, and that behind a fence.
      const std::size_t wait = listing.find(" ACQBULK");
      EXPECT_LT(std::min(wait, listing.find(" MEMBAR")), listing.find(" LDG")) << binary.kernel;
      for (const char* access : {" LDGSTS", " LD.", " STG", " ST.", " UTMALDG", " ATOM"}) {
        EXPECT_LT(wait, listing.find(access)) << binary.kernel << access;
      }
      EXPECT_EQ(listing.find(".CONSTANT"), std::string::npos) << binary.kernel;
    }
    if (!binary.kernel.starts_with(given.prefill)) continue;
    EXPECT_TRUE(listing.find(given.instruction) != std::string::npos)
        << binary.kernel << " has no " << given.instruction;
    // Where ptxas gives up on overlapping Hopper's products, it waits after each one.
    int waits = 0;
    for (auto at = listing.find("WARPGROUP.DEPBAR"); at != std::string::npos; ++waits) {
      at = listing.find("WARPGROUP.DEPBAR", at + 1);
    }
    EXPECT_LE(waits, 3) << binary.kernel;
  }
}

INSTANTIATE_TEST_SUITE_P(, Compile, testing::Range(0, int(cases.size())), [](const auto& test) {
  return fmt::format("{}_{}", cases[test.param].target, cases[test.param].name);
});

TEST_F(HostTest, TheKernelsWithNoShapeCompileInSilence) {
  Rig rig(cache_dir);
  const PrewarmPlan plan =
      plan_prewarm({}, {.target = {"sm_90", "gfx942", "gfx1100"}, .merge = true, .quantize = true});
  const PrewarmReport report = rig.runtime.prewarm(plan.kernels);
  ASSERT_EQ(report.compiled, 6);
  for (const auto& [target, binary] : report.binaries) {
    EXPECT_EQ(binary.resources.spill_bytes, 0) << binary.kernel << " for " << target;
  }
  EXPECT_FALSE(mentions(rig.log, {"warning"})) << rig.log;
}

TEST_F(HostTest, TheOldestNvrtcCompilesEachKernelInSilence) {
  const std::string library = environment("KILN_TEST_OLDEST_NVRTC");
  ASSERT_FALSE(library.empty()) << "KILN_TEST_OLDEST_NVRTC is not set; `./dev test` sets it";
  Rig rig(cache_dir, {.nvrtc = library});
  EXPECT_TRUE(rig.runtime.target({"sm_90"})->compiler().version().starts_with("nvrtc 12.0."));
  Shape capped = d64_prefill;
  capped.softcap = true;
  for (const auto& [target, shape, kernel] : {std::tuple{"sm_90", d64_prefill, "hopper_prefill"},
                                              {"sm_89", fp8_pages, "tile_prefill"},
                                              {"sm_70", capped, "warp_prefill"},
                                              {"sm_61", capped, "warp_prefill"}}) {
    EXPECT_EQ(rig.runtime.prewarm(shape, DType::bf16, {target}).front().kernel, kernel);
  }
  EXPECT_FALSE(mentions(rig.log, {"warning"})) << rig.log;
}

/// The CUDA builtins that Iluvatar's vendor header may use, with bodies that only have to compile.
constexpr const char* cuda_builtins = R"(
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(threads) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#define memcpy __builtin_memcpy
__device__ struct { unsigned x, y, z; } threadIdx, blockIdx;
__device__ void __syncthreads() {}
__device__ void __threadfence_block() {}
__device__ int __shfl(int x, int, int) { return x; }
__device__ float __shfl_xor(float x, int, int) { return x; }
__device__ float fmaxf(float x, float) { return x; }
__device__ float exp2f(float x) { return x; }
__device__ float log2f(float x) { return x; }
__device__ float tanhf(float x) { return x; }
)";

/// Iluvatar's compiler is not public. Like it, hiprtc is a Clang for 64 lanes.
TEST_F(HostTest, IluvatarsTemplatesCompileWithAStandIn) {
  Runtime runtime({.cache_dir = cache_dir});
  TargetInfo info = runtime.target({.target = "iluvatar"})->info();
  info.name = "stand_in";
  info.headers.push_back({"builtins.h", cuda_builtins});
  info.prelude.insert(info.prelude.begin(), "builtins.h");
  runtime.add_target(std::make_shared<BorrowedTarget>(info, runtime.target({.target = "gfx942"})));
  Shape shape = pages;
  shape.variant = Variant::from_json(biased);
  const std::vector<BinaryInfo> binaries =
      runtime.prewarm(shape, DType::bf16, {.target = "stand_in"});
  ASSERT_EQ(binaries.size(), 5);
  for (const BinaryInfo& binary : binaries)
    EXPECT_GT(binary.resources.registers, 0) << binary.kernel;
}

}  // namespace
}  // namespace kiln::test
