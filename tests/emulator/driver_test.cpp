// The emulated driver must refuse what a real one does: each rule, and the value at its edge.
#include "tests/emulator/hopper/driver.h"

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <functional>

#include "tests/emulator/target.h"

namespace kiln::emulator::cuda {
namespace {

template <class... Args>
Status call(const char* name, Args... args) {
  return reinterpret_cast<Status (*)(Args...)>(dlsym(load_hopper_driver(), name))(args...);
}

testing::AssertionResult refused(Status status, Status wanted, std::string_view rule) {
  const char* text = nullptr;
  call("cuGetErrorString", status, &text);
  const bool named = std::string_view(text).find(rule) != std::string_view::npos;
  return testing::AssertionResult(status == wanted && named)
         << "wanted '" << rule << "', and got " << status << ": " << text;
}

class DriverRules : public testing::Test {
 protected:
  DriverRules() {
    void* context = nullptr;
    call("cuDevicePrimaryCtxRetain", &context, 0);
    call("cuCtxSetCurrent", context);
  }
};

struct Encoding {
  std::size_t map_offset = 0, data_offset = 0;
  int type = 1;  // UINT16
  unsigned rank = 5;
  std::array<std::uint64_t, 6> extents{64, 8, 8, 8, 8, 8}, strides{128, 1024, 0, 16, 16};
  std::array<std::uint32_t, 6> box{64, 8, 1, 1, 1, 1}, steps{1, 1, 1, 1, 1, 1};
  int interleave = 0, swizzle = 3, promotion = 0, fill = 0;
};

Status encode(const std::function<void(Encoding&)>& change) {
  Encoding e;
  change(e);
  alignas(64) std::array<char, 256> map{}, data{};
  return call("cuTensorMapEncodeTiled", &map[e.map_offset], e.type, e.rank, &data[e.data_offset],
              e.extents.data(), e.strides.data(), e.box.data(), e.steps.data(), e.interleave,
              e.swizzle, e.promotion, e.fill);
}

TEST_F(DriverRules, TensorMapsAtTheLimitsAreEncoded) {
  const auto largest = [](Encoding& e) {
    e.map_offset = 64, e.data_offset = 16, e.promotion = 3;
    e.extents[4] = 1ULL << 32, e.strides[3] = (1ULL << 40) - 16, e.box[4] = 256;
  };
  EXPECT_EQ(encode(largest), success);
  EXPECT_EQ(encode([](Encoding& e) { e.rank = 1, e.swizzle = 0, e.box[0] = 8; }), success);
}

TEST_F(DriverRules, EachRuleOfTensorMapsIsKept) {
  using E = Encoding;
  const std::vector<std::pair<const char*, std::function<void(E&)>>> cases{
      {"tensorMap", [](E& e) { e.map_offset = 32; }},
      {"tensorDataType", [](E& e) { e.type = 13; }},
      {"tensorRank", [](E& e) { e.rank = 0; }},
      {"tensorRank", [](E& e) { e.rank = 6; }},
      {"globalAddress", [](E& e) { e.data_offset = 8; }},
      {"globalDim", [](E& e) { e.extents[4] = 0; }},
      {"globalDim", [](E& e) { e.extents[0] = (1ULL << 32) + 1; }},
      {"multiples of 16", [](E& e) { e.strides[3] = 24; }},
      {"under 2^40", [](E& e) { e.strides[0] = 1ULL << 40; }},
      {"under 2^40", [](E& e) { e.strides[1] = std::uint64_t(-16); }},
      {"from 1 to 256", [](E& e) { e.box[2] = 0; }},
      {"from 1 to 256", [](E& e) { e.box[1] = 257; }},
      {"multiple of 16 bytes", [](E& e) { e.box[0] = 60; }},
      {"swizzle's span", [](E& e) { e.box[0] = 72; }},
      {"swizzle's span", [](E& e) { e.swizzle = 2; }},
      {"elementStrides", [](E& e) { e.steps[1] = 0; }},
      {"elementStrides", [](E& e) { e.steps[1] = 9; }},
      {"interleave", [](E& e) { e.interleave = 3; }},
      {"no such swizzle", [](E& e) { e.swizzle = 4; }},
      {"l2Promotion", [](E& e) { e.promotion = 4; }},
      {"no such oobFill", [](E& e) { e.fill = 2; }},
      {"floating point", [](E& e) { e.fill = 1; }},
  };
  for (const auto& [rule, change] : cases)
    EXPECT_TRUE(refused(encode(change), invalid_value, rule));
  call("cuCtxSetCurrent", nullptr);
  EXPECT_TRUE(refused(encode([](E&) {}), invalid_context, "no context"));
}

TEST_F(DriverRules, WhatIsNotEmulatedIsRefused) {
  for (const auto change :
       {+[](Encoding& e) { e.steps[1] = 2; }, +[](Encoding& e) { e.interleave = 1; },
        +[](Encoding& e) { e.swizzle = 2, e.box[0] = 32; },
        +[](Encoding& e) { e.type = 6, e.fill = 1; }}) {
    EXPECT_TRUE(refused(encode(change), not_supported, "not emulated"));
  }
}

/// The kernel has 128 threads. It counts its blocks, and writes the first byte of shared memory.
class LaunchRules : public DriverRules {
 protected:
  void SetUp() override {
    const Source source{"count",
                        R"(
        extern "C" const int count_attributes[]{128, 32, 1, 1, sizeof(int*)};
        extern "C" void count(int** blocks, int, int, int, char* shared) { *shared = 0, ++**blocks; })",
                        {}};
    const Binary binary = Runtime().target({.target = "cpu"})->compiler().compile(source);
    ASSERT_EQ(call("cuModuleLoadData", &module, binary.code.data()), success);
    ASSERT_EQ(call("cuModuleGetFunction", &function, module, "count"), success);
  }
  void TearDown() override {
    if (module != nullptr) call("cuModuleUnload", module);
  }

  Status launch(const LaunchConfig& config) {
    int* argument = &blocks;
    void* parameter = &argument;
    return call("cuLaunchKernelEx", &config, function, &parameter, nullptr);
  }

  static constexpr std::array<unsigned, 3> one{1, 1, 1}, threads{128, 1, 1};
  void *module = nullptr, *function = nullptr;
  int blocks = 0;
};

TEST_F(LaunchRules, SharedMemoryIsAskedForAndKeptTo) {
  const auto allow = [&](int bytes) {
    return call("cuFuncSetAttribute", function, max_dynamic_shared_size_bytes, bytes);
  };
  EXPECT_EQ(launch({one, threads, 48 << 10}), success);
  EXPECT_TRUE(refused(launch({one, threads, (48 << 10) + 1}), invalid_value, "past 48 KiB"));
  EXPECT_TRUE(refused(allow((227 << 10) + 1), invalid_value, "227 KiB"));
  EXPECT_EQ(allow(227 << 10), success);
  EXPECT_EQ(launch({one, threads, 227 << 10}), success);
  EXPECT_EQ(blocks, 2);
  EXPECT_TRUE(refused(launch({one, threads, 0}), illegal_address, "past the launch's"));
}

TEST_F(LaunchRules, GridsAndBlocksHaveLimits) {
  EXPECT_EQ(launch({{1, 65535, 1}, threads, 1}), success);
  EXPECT_TRUE(refused(launch({{1, 65536, 1}, threads, 1}), invalid_value, "65535"));
  EXPECT_TRUE(refused(launch({{1, 1, 65536}, threads, 1}), invalid_value, "65535"));
  EXPECT_TRUE(refused(launch({{1U << 31, 1, 1}, threads, 1}), invalid_value, "2^31"));
  EXPECT_TRUE(refused(launch({{0, 1, 1}, threads, 1}), invalid_value, "empty"));
  EXPECT_TRUE(refused(launch({one, {256, 1, 1}, 1}), invalid_value, "launch bounds"));
  EXPECT_EQ(blocks, 65535);
}

TEST_F(LaunchRules, ClustersDivideTheGridAndAreSmall) {
  const auto in_clusters = [&](unsigned x, unsigned y, unsigned z) {
    const std::array<LaunchAttribute, 2> attributes{
        {{LaunchAttribute::programmatic_stream_serialization, {1}},
         {LaunchAttribute::cluster_dimension, {x, y, z}}}};
    return launch({{16, 2, 3}, threads, 1, nullptr, attributes.data(), 2});
  };
  EXPECT_EQ(in_clusters(4, 2, 1), success);
  for (const auto& [x, y, z] : {std::array{3U, 1U, 1U}, {1, 4, 1}, {1, 1, 2}, {2, 0, 1}}) {
    EXPECT_TRUE(refused(in_clusters(x, y, z), invalid_cluster_size, "divide"));
  }
  EXPECT_TRUE(refused(in_clusters(4, 1, 3), invalid_cluster_size, "up to 8"));
  EXPECT_EQ(call("cuFuncSetAttribute", function, non_portable_cluster_size_allowed, 1), success);
  EXPECT_EQ(in_clusters(16, 1, 1), success);
  EXPECT_TRUE(refused(in_clusters(8, 1, 3), invalid_cluster_size, "or 16"));
  EXPECT_EQ(blocks, 2 * 16 * 2 * 3);
}

}  // namespace
}  // namespace kiln::emulator::cuda
