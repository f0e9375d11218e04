#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "kiln/export.h"

namespace kiln {

enum class DType : std::uint8_t {
  fp32,
  fp16,
  bf16,
  fp8,           ///< e4m3fn.
  int32,         ///< For lengths and block tables,
  int64,         ///< likewise.
  boolean,       ///< A byte, for variants,
  uint8,         ///< likewise.
  fp8_e5m2,      ///< For k and v alone,
  fp8_e4m3fnuz,  ///< likewise. AMD's MI300 has this one.
  int8,          ///< For k and v with scales for each token,
  fp4,           ///< likewise. An element is a byte of two e2m1 values, the first in its low half.
  ue8m0,         ///< For such scales: the exponent of an fp32, alone.
};

/// In any of its formats.
constexpr bool is_fp8(DType dtype) {
  return dtype == DType::fp8 || dtype == DType::fp8_e5m2 || dtype == DType::fp8_e4m3fnuz;
}

constexpr std::size_t size_of(DType dtype) {
  if (is_fp8(dtype)) return 1;
  switch (dtype) {
    case DType::boolean:
    case DType::uint8:
    case DType::int8:
    case DType::fp4:
    case DType::ue8m0: return 1;
    case DType::fp16:
    case DType::bf16: return 2;
    case DType::int64: return 8;
    default: return 4;
  }
}

KILN_API std::string_view name(DType dtype);

/// Takes Kiln's names and the usual long ones ("bfloat16", "torch.half"), in any case.
KILN_API DType parse_dtype(std::string_view text);

/// Iluvatar's GPUs are `cuda`, as they are to its frameworks. AMD's are `hip`. `external` is for
/// any other chip, whose target a program adds, and names in `KernelOptions`.
enum class DeviceKind : std::uint8_t { cpu, cuda, hip, external };

struct Device {
  DeviceKind kind = DeviceKind::cpu;
  int index = 0;

  bool operator==(const Device&) const = default;
};

/// "cpu", "cuda:0", "hip:0" or "external:0".
KILN_API std::string to_string(Device device);

/// A `cudaStream_t` or `hipStream_t`, or null for the default stream. CPU launches ignore it, and
/// return when done.
using Stream = void*;

/// A view of memory that the caller owns. A default `Tensor`, of rank 0, means "not given".
struct KILN_API Tensor {
  static constexpr int max_rank = 4;

  void* data = nullptr;
  DType dtype = DType::fp32;
  Device device{};
  int rank = 0;
  std::array<std::int64_t, max_rank> shape{};
  std::array<std::int64_t, max_rank> strides{};  ///< In elements.

  /// A row-major view. Kiln writes only to tensors that its documentation calls outputs.
  static Tensor contiguous(const void* data, DType dtype, Device device,
                           std::initializer_list<std::int64_t> shape);

  explicit operator bool() const { return rank != 0; }

  bool empty() const {
    for (int axis = 0; axis < rank; ++axis) {
      if (shape[axis] == 0) return true;
    }
    return false;
  }
};

}  // namespace kiln
