// The names of the public enumerations, both ways.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <span>

#include "base/fail.h"
#include "base/text.h"
#include "kiln/shape.h"

namespace kiln {
namespace {

using Names = std::span<const std::string_view>;

template <class... Texts>
constexpr auto names(Texts... texts) {
  return std::array{std::string_view(texts)...};
}

constexpr auto dtypes = names("fp32", "fp16", "bf16", "fp8", "int32", "int64", "bool", "uint8",
                              "fp8_e5m2", "fp8_e4m3fnuz", "int8", "fp4", "ue8m0");
constexpr auto topologies = names("dense", "varlen", "paged");
constexpr auto masks = names("full", "causal", "window");
constexpr auto ropes = names("none", "neox", "interleaved");
constexpr auto sparsities = names("none", "keys", "slots", "blocks");
constexpr auto device_kinds = names("cpu", "cuda", "hip", "external");
constexpr auto error_codes = names("invalid_argument", "layout", "unavailable", "compile", "worker",
                                   "driver", "cache", "not_cached");

constexpr auto dtype_aliases = std::to_array<std::pair<std::string_view, DType>>({
    {"float32", DType::fp32},
    {"float", DType::fp32},
    {"f32", DType::fp32},
    {"float16", DType::fp16},
    {"half", DType::fp16},
    {"f16", DType::fp16},
    {"bfloat16", DType::bf16},
    {"float8_e4m3fn", DType::fp8},
    {"fp8_e4m3", DType::fp8},
    {"e4m3", DType::fp8},
    {"float8_e5m2", DType::fp8_e5m2},
    {"e5m2", DType::fp8_e5m2},
    {"float8_e4m3fnuz", DType::fp8_e4m3fnuz},
    {"e4m3fnuz", DType::fp8_e4m3fnuz},
    {"float4_e2m1fn_x2", DType::fp4},
    {"e2m1", DType::fp4},
    {"float8_e8m0fnu", DType::ue8m0},
});

template <class Enum>
std::string_view name_in(Names all, Enum value) {
  return std::size_t(value) < all.size() ? all[std::size_t(value)] : "invalid";
}

template <class Enum>
Enum parse(Names all, std::string_view what, std::string_view text) {
  const auto found = std::ranges::find(all, lowered(text));
  if (found == all.end()) reject("{} is '{}'; use one of {}", what, text, fmt::join(all, ", "));
  return Enum(found - all.begin());
}

}  // namespace

std::string_view name(DType dtype) { return name_in(dtypes, dtype); }
std::string_view name(Topology topology) { return name_in(topologies, topology); }
std::string_view name(Mask mask) { return name_in(masks, mask); }
std::string_view name(Rope rope) { return name_in(ropes, rope); }
std::string_view name(Sparse sparse) { return name_in(sparsities, sparse); }
std::string_view name(ErrorCode code) { return name_in(error_codes, code); }

DType parse_dtype(std::string_view text) {
  std::string bare = lowered(text);
  if (bare.starts_with("torch.")) bare.erase(0, bare.find('.') + 1);
  for (const auto& [alias, dtype] : dtype_aliases) {
    if (bare == alias) return dtype;
  }
  return parse<DType>(dtypes, "dtype", bare);
}

Topology parse_topology(std::string_view text) {
  return parse<Topology>(topologies, "topology", text);
}
Mask parse_mask(std::string_view text) { return parse<Mask>(masks, "mask", text); }
Rope parse_rope(std::string_view text) { return parse<Rope>(ropes, "rope", text); }
Sparse parse_sparse(std::string_view text) { return parse<Sparse>(sparsities, "sparse", text); }

std::string to_string(Device device) {
  if (device == Device{}) return "cpu";
  return fmt::format("{}:{}", name_in(device_kinds, device.kind), device.index);
}

}  // namespace kiln
