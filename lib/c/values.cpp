#include "lib/c/values.h"

#include <algorithm>
#include <array>

#include "lib/c/boundary.h"

namespace kiln::c {
namespace {

/// A C enumeration. Its constants are frozen, and count from 1 in the order of `values`.
template <class Enum, std::size_t Count>
struct Constants {
  const char* prefix;
  std::array<Enum, Count> values;

  bool has(std::int32_t constant) const { return constant >= 1 && constant <= int(Count); }

  std::optional<Enum> read(const char* field, std::int32_t constant) const {
    if (constant == 0) return std::nullopt;
    if (!has(constant)) reject("{} is {}; use one of the {} constants", field, constant, prefix);
    return values[constant - 1];
  }

  /// For a member of a tensor, which has no default.
  Enum require(const char* tensor, const char* member, std::int32_t constant) const {
    if (has(constant)) return values[constant - 1];
    refuse(tensor, "has {} {}; use one of the {} constants", member, constant, prefix);
  }
};

constexpr Constants dtypes{
    "KILN_DTYPE_*", std::array{DType::fp32, DType::fp16, DType::bf16, DType::fp8, DType::int32,
                               DType::int64, DType::boolean, DType::uint8, DType::fp8_e5m2,
                               DType::fp8_e4m3fnuz, DType::int8, DType::fp4, DType::ue8m0}};
constexpr Constants device_kinds{
    "KILN_DEVICE_*",
    std::array{DeviceKind::cpu, DeviceKind::cuda, DeviceKind::hip, DeviceKind::external}};

constexpr auto constants_of(DType /*kind*/) { return dtypes; }
constexpr auto constants_of(Topology /*kind*/) {
  return Constants{"KILN_TOPOLOGY_*",
                   std::array{Topology::dense, Topology::varlen, Topology::paged}};
}
constexpr auto constants_of(Mask /*kind*/) {
  return Constants{"KILN_MASK_*", std::array{Mask::full, Mask::causal, Mask::window}};
}
constexpr auto constants_of(Rope /*kind*/) {
  return Constants{"KILN_ROPE_*", std::array{Rope::none, Rope::neox, Rope::interleaved}};
}
constexpr auto constants_of(Sparse /*kind*/) {
  return Constants{"KILN_SPARSE_*",
                   std::array{Sparse::none, Sparse::keys, Sparse::slots, Sparse::blocks}};
}

void check_rank(const char* field, int rank) {
  static_assert(KILN_MAX_RANK <= Tensor::max_rank);
  if (rank < 1 || rank > KILN_MAX_RANK) {
    refuse(field, "has rank {}; it must be from 1 to {}", rank, int{KILN_MAX_RANK});
  }
}

}  // namespace

std::optional<bool> to_switch(const char* field, kiln_switch value) {
  if (value == KILN_DEFAULT) return std::nullopt;
  if (value != KILN_ON && value != KILN_OFF) {
    reject("{} is {}; use KILN_ON, KILN_OFF or KILN_DEFAULT", field, value);
  }
  return value == KILN_ON;
}

template <class Enum>
std::optional<Enum> to_enum(const char* field, std::int32_t value) {
  return constants_of(Enum{}).read(field, value);
}
template std::optional<DType> to_enum(const char*, std::int32_t);
template std::optional<Topology> to_enum(const char*, std::int32_t);
template std::optional<Mask> to_enum(const char*, std::int32_t);
template std::optional<Rope> to_enum(const char*, std::int32_t);
template std::optional<Sparse> to_enum(const char*, std::int32_t);

std::optional<Device> to_device(kiln_device device) {
  if (const auto kind = device_kinds.read("device.kind", device.kind)) {
    return Device{*kind, device.index};
  }
  if (device.index != 0) reject("device.index is {}, but device.kind is not set", device.index);
  return std::nullopt;
}

kiln_device from_device(Device device) {
  const auto& kinds = device_kinds.values;
  return {kiln_device_kind(std::ranges::find(kinds, device.kind) - kinds.begin() + 1),
          device.index};
}

std::vector<std::filesystem::path> to_paths(const char* field, const char* const* paths,
                                            std::size_t count) {
  std::vector<std::filesystem::path> all;
  for (const char* path : to_span(field, paths, count)) {
    if (path == nullptr) reject("{}[{}] is null", field, all.size());
    all.emplace_back(path);
  }
  return all;
}

Tensor to_tensor(const char* field, const kiln_tensor& tensor) {
  if (tensor.rank == 0 && tensor.data == nullptr) return {};
  check_rank(field, tensor.rank);
  const DType dtype = dtypes.require(field, "dtype", tensor.dtype);
  const DeviceKind kind = device_kinds.require(field, "device.kind", tensor.device.kind);
  Tensor view{tensor.data, dtype, {kind, tensor.device.index}, tensor.rank};
  std::copy_n(tensor.shape, tensor.rank, view.shape.begin());
  std::copy_n(tensor.strides, tensor.rank, view.strides.begin());
  return view;
}

}  // namespace kiln::c

kiln_status kiln_tensor_fill_strides(kiln_tensor* tensor) {
  using namespace kiln::c;
  return guard([&] {
    kiln_tensor& t = deref("tensor", tensor);
    check_rank("tensor", t.rank);
    // Trailing axes of extent 1 change no stride.
    const auto extent = [&](int axis) { return axis < t.rank ? t.shape[axis] : 1; };
    const auto packed =
        kiln::Tensor::contiguous(nullptr, {}, {}, {extent(0), extent(1), extent(2), extent(3)});
    std::copy_n(packed.strides.begin(), t.rank, t.strides);
  });
}
