// The suite runs on the best instruction set that the host has. Vector widths differ on the others.
#include <cmath>
#include <numeric>
#include <set>

#include "base/environment.h"
#include "tests/conformance/suite.h"

namespace kiln::test {
namespace {

/// Best first.
std::vector<std::string> present_sets() {
  std::vector<std::string> sets;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512bf16")) sets.emplace_back("avx512bf16");
  if (__builtin_cpu_supports("avx512bw")) sets.emplace_back("avx512");
  if (__builtin_cpu_supports("avx2")) sets.emplace_back("avx2");
#endif
  sets.emplace_back("generic");
  return sets;
}

Call run_on(const std::string& isa, Call call) {
  const reference::Trial trial(
      Runtime({.cpu_isa = isa}).get_kernel(call.shape, call.dtype, {.target = "cpu"}), call);
  trial.launch();
  trial.download(call);
  return call;
}

class CpuInstructionSet : public testing::TestWithParam<std::string> {};

/// Odd dims and lengths leave half a word of bf16, and ten heads leave a decode part of a group.
TEST_P(CpuInstructionSet, MatchesTheReference) {
  for (const DType dtype : {DType::fp16, DType::bf16}) {
    Workload workload =
        standard(Topology::paged, Mask::causal, {{75, 291}, {1, 300}, {3, 20}, {11, 135}});
    workload.dtype = dtype;
    workload.shape.q_heads = 20;
    workload.shape.kv_heads = 10;
    workload.shape.head_dim = 77;
    workload.shape.softcap = dtype == DType::fp16;
    EXPECT_TRUE(matches_reference(run_on(GetParam(), make_call(workload))));
  }
}

/// A vector is half a word of FP4, a whole one, or two. bf16 holds these values, and so multiplies
/// them.
TEST_P(CpuInstructionSet, ReadsAndAppendsFp4) {
  Workload workload = standard(Topology::paged, Mask::causal, {{40, 90}, {1, 300}, {5, 77}});
  workload.dtype = DType::bf16;
  workload.shape.kv_dtype = DType::fp4;
  workload.shape.scale_dtype = DType::fp8;
  workload.shape.scale_group = 16;
  workload.append = true;
  EXPECT_TRUE(matches_reference(run_on(GetParam(), make_call(workload))));
}

/// More heads than a thread takes, and more rows than it holds.
TEST_P(CpuInstructionSet, DecodesAnyCountOfHeadsTogether) {
  Workload workload =
      standard(Topology::paged, Mask::causal, {{1, 300}, {8, 37}, {15, 21}, {2, 5}});
  workload.shape.q_heads = workload.shape.kv_heads = 41;
  workload.shape.head_dim = 77;
  workload.dtype = DType::bf16;
  for (const int splits : {0, 1}) {
    workload.num_splits = splits;
    EXPECT_TRUE(matches_reference(run_on(GetParam(), make_call(workload)))) << splits << " splits";
  }
}

/// With one key, the output is its value. The counts are of one narrow panel, two, and wide ones.
void expect_every_value(const std::string& isa, DType format) {
  for (const std::int64_t count : {1, 3, 40}) {
    Workload workload = standard(Topology::dense, Mask::full, {{count, 1}});
    workload.dtype = DType::bf16;
    workload.shape.kv_dtype = format;
    Call call = make_call(workload);
    call.arguments.v_scale = {1};
    auto* const codes = static_cast<std::uint8_t*>(call.arguments.v.data);
    std::iota(codes, codes + 256, 0);
    const Call result = run_on(isa, call);
    reference::for_each_index(result.arguments.out, [&](const Index& i) {
      const double wanted = reference::read(call.arguments.v, {0, 0, i[2] / 2, i[3]});
      const double got = reference::read(result.arguments.out, i);
      ASSERT_TRUE(got == wanted || (std::isnan(got) && std::isnan(wanted)))
          << got << ", " << wanted;
    });
  }
}

TEST_P(CpuInstructionSet, ReadsEveryFp8Value) { expect_every_value(GetParam(), DType::fp8); }

INSTANTIATE_TEST_SUITE_P(, CpuInstructionSet, testing::ValuesIn(present_sets()),
                         [](const auto& test) { return test.param; });

/// With BF16 dot products, each format has a table of its own.
TEST(CpuInstructionSets, TheBestReadsEveryValueOfTheOtherFp8Formats) {
  for (const DType format : {DType::fp8_e5m2, DType::fp8_e4m3fnuz}) {
    expect_every_value(present_sets().front(), format);
  }
}

TEST(CpuInstructionSets, RowsOfOneValueKeepTheirAccuracy) {
  Workload workload = standard(Topology::dense, Mask::full, {{200, 101}});
  workload.dtype = DType::bf16;
  workload.shape.v_head_dim = 1;
  EXPECT_TRUE(matches_reference(run_on(present_sets().front(), make_call(workload))));
}

TEST(CpuInstructionSets, TheBestIsChosenAndEachHasItsOwnKey) {
  const auto options = [](const std::string& isa) {
    return Runtime({.cpu_isa = isa}).target({.target = "cpu"})->compiler().options();
  };
  const std::vector<std::string> sets = present_sets();
  if (environment("KILN_CPU_ISA").empty()) {
    EXPECT_EQ(options(""), options(sets.front()));
  }
  std::set<std::vector<std::string>> distinct;
  for (const std::string& isa : sets) distinct.insert(options(isa));
  EXPECT_EQ(distinct.size(), sets.size());
}

}  // namespace
}  // namespace kiln::test
