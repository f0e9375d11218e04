#include "tests/conformance/suite.h"

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "base/environment.h"
#include "tests/borrowed_target.h"
#include "tests/conformance/hopper.h"
#include "tests/emulator/target.h"

namespace kiln::test {
namespace {

using reference::read;

struct MatrixEmulator {
  const char* name;
  int lanes, shared_memory;
  emulator::Family family;
};

constexpr auto matrix_emulators = std::to_array<MatrixEmulator>({
    {"emulator32", 32, 99 << 10, emulator::Family::nvidia},
    {"emulator_cdna", 64, 64 << 10, emulator::Family::cdna},
    {"emulator_rdna3", 32, 64 << 10, emulator::Family::rdna3},
    {"emulator_rdna4", 32, 64 << 10, emulator::Family::rdna4},
});

Backend forced(const std::string& family, const std::string& target, const std::string& prefill,
               const std::string& decode) {
  return {family + "_" + (prefill == "hopper" ? prefill : decode),
          {.target = target, .prefill = prefill, .decode = decode},
          target.starts_with("emulator") || !environment("KILN_TEST_SLOW").empty()};
}

/// Names a GPU that claims less shared memory than it has, and so runs the tilings of smaller
/// chips.
std::string smaller(const std::shared_ptr<Target>& real, int kib) {
  static std::set<int> added;
  TargetInfo info = real->info();
  info.name = fmt::format("{}_{}k", info.name, kib);
  info.shared_memory = kib << 10;
  info.matrix_unit = std::min(info.matrix_unit, MatrixUnit::warp);
  if (added.insert(kib).second) runtime().add_target(std::make_shared<BorrowedTarget>(info, real));
  return info.name;
}

KernelOptions options_for(const Backend& backend, const Shape& shape) {
  KernelOptions options = backend.options;
  if (!shape_has_decode(shape) || (shape.topology == Topology::dense && !backend.decodes_dense)) {
    options.decode = no_decode;
  }
  return options;
}

template <class Accept>
testing::AssertionResult each_element(const Tensor& tensor, Accept accept) {
  auto result = testing::AssertionSuccess();
  reference::for_each_index(tensor, [&](const Index& index) {
    if (!result || accept(index)) return;
    result = testing::AssertionFailure()
             << "element " << testing::PrintToString(index) << " is " << read(tensor, index);
  });
  return result;
}

}  // namespace

Runtime& runtime() {
  static Runtime& made = []() -> Runtime& {
    Runtime& fresh = default_runtime();
    const auto cpu = fresh.target({.target = "cpu"});
    for (const auto& [name, lanes, shared_memory, family] : matrix_emulators) {
      const bool nvidia = family == emulator::Family::nvidia;
      // Short y and z make most launches fold, and bring the tests at the limits within reach.
      fresh.add_target(emulator::make_target({.name = name,
                                              .lanes = lanes,
                                              .shared_memory = shared_memory,
                                              .matrix_unit = MatrixUnit::warp,
                                              .grid = {{INT32_MAX, 63, 63}, INT64_MAX},
                                              .tall_tiles = nvidia,
                                              .loads_codes = nvidia,
                                              .short_tiles = nvidia},
                                             cpu, family));
    }
    fresh.add_target(
        emulator::make_target({.name = "emulator64",
                               .lanes = 64,
                               .shared_memory = 64 << 10,
                               .grid = {{INT32_MAX, 63, 63}, GridLimits::hip().threads}},
                              cpu));
    return fresh;
  }();
  return made;
}

std::vector<Backend> backends() {
  if (const auto hopper = emulated_hopper()) return {*hopper};
  std::vector<Backend> all{{"cpu", {.target = "cpu"}}};
  // One template is both `warp` and `block`, so each count of lanes takes one of them.
  all.push_back(forced("emulator32", "emulator32", "tile", "tile"));
  all.push_back(forced("emulator32", "emulator32", "warp", "warp"));
  all.push_back(forced("emulator64", "emulator64", "warp", "block"));
  // These differ from those two in the tile kernel alone.
  for (const char* name : {"emulator_cdna", "emulator_rdna3", "emulator_rdna4"}) {
    all.push_back(forced(name, name, "tile", "tile"));
  }
  if (const auto target = runtime().target(); target->info().device_kind != DeviceKind::cpu) {
    const TargetInfo& info = target->info();
    if (info.matrix_unit == MatrixUnit::warpgroup)
      all.push_back(forced("gpu", info.name, "hopper", "tile"));
    if (info.matrix_unit != MatrixUnit::none)
      all.push_back(forced("gpu", info.name, "tile", "tile"));
    all.push_back(forced("gpu", info.name, "warp", "block"));
    all.push_back(forced("gpu", info.name, "warp", "warp"));
    for (const int kib : {64, 99}) {
      if (kib << 10 >= info.shared_memory) continue;
      all.push_back(
          forced("gpu" + std::to_string(kib) + "k", smaller(target, kib), "tile", "tile"));
    }
  }
  return all;
}

Kernel kernel_for(const Backend& backend, const Shape& shape, DType dtype) {
  return runtime().get_kernel(shape, dtype, options_for(backend, shape));
}

bool skips(const Backend& backend, const Workload& workload) {
  const Shape shape = normalize(workload.shape, workload.dtype);
  const KernelOptions options = options_for(backend, shape);
  try {
    explain_dispatch(shape, workload.dtype, runtime().target(options)->info(), options.prefill,
                     options.decode);
    return false;
  } catch (const Error& error) {
    const bool awkward = workload.dtype == DType::fp32 ||
                         (shape.head_dim | shape.v_head_dim) % 16 != 0 ||
                         std::max(shape.head_dim, shape.v_head_dim) > 256;
    EXPECT_TRUE(awkward) << error.what();
    [&] { GTEST_SKIP() << error.what(); }();
    return true;
  }
}

Call run(const Backend& backend, const Call& call) {
  const reference::Trial trial(kernel_for(backend, call.shape, call.dtype), call);
  trial.launch();
  Call after = call;
  trial.download(after);
  EXPECT_EQ(stray_write(call, after), "") << describe(call.shape, call.dtype);
  return after;
}

testing::AssertionResult matches_reference(const Call& result, std::int64_t max_rows) {
  const reference::Errors errors = compare(result, max_rows);
  if (errors.acceptable()) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << describe(result.shape, result.dtype) << ": " << errors.text();
}

testing::AssertionResult identical(const Tensor& one, const Tensor& other, bool nan_is_nan) {
  if (one.shape != other.shape) return testing::AssertionFailure() << "the shapes differ";
  return each_element(one, [&](const Index& i) {
    const double a = read(one, i), b = read(other, i);
    return a == b || (nan_is_nan && std::isnan(a) && std::isnan(b));
  });
}

testing::AssertionResult all_near(const Tensor& tensor, double value) {
  const double bound = std::isinf(value) ? 0 : reference::tolerance(tensor.dtype) * std::abs(value);
  return each_element(tensor, [&](const Index& i) {
    return read(tensor, i) == value || std::abs(read(tensor, i) - value) <= bound;
  });
}

Workload standard(Topology topology, Mask mask, std::vector<Lengths> sequences) {
  return {.shape = {.topology = topology,
                    .q_heads = 4,
                    .kv_heads = 2,
                    .head_dim = 128,
                    .page_size = topology == Topology::paged ? 16 : 0,
                    .mask = mask},
          .dtype = DType::fp16,
          .sequences = std::move(sequences)};
}

void set_keys(const Call& call, const Tensor& tensor,
              const std::function<double(std::int64_t)>& value) {
  const reference::Sequence sequence = sequences_of(call).front();
  for (auto key = visible_keys(call, sequence, 0).begin; key < sequence.kv_len; ++key) {
    const Index index = key_index(call, sequence, key, 0);
    Tensor rows = reference::slice(tensor, 0, index[0], 1);
    if (tensor.rank == 4) rows = reference::slice(rows, 1, index[1], 1);
    reference::fill(rows, value(key));
  }
}

Tensor queries(const Call& call, const Tensor& tensor, std::int64_t first, std::int64_t count) {
  if (call.shape.topology != Topology::dense) return reference::slice(tensor, 0, first, count);
  return reference::slice(reference::slice(tensor, 0, 0, 1), 1, first, count);
}

INSTANTIATE_TEST_SUITE_P(, Conformance, testing::ValuesIn(backends()),
                         [](const auto& test) { return test.param.name; });

}  // namespace kiln::test
