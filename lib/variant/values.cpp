#include "lib/variant/values.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "lib/shape/tensor_check.h"

namespace kiln {
namespace {

static_assert(std::extent_v<decltype(device::VariantValues::scalars)> == Variant::max_scalars);
static_assert(std::extent_v<decltype(device::VariantValues::tensors)> == Variant::max_tensors);

const auto& value_of(const VariantParameter& parameter, const Arguments& a) {
  const auto found = std::ranges::find(a.variant, parameter.name, &VariantValue::name);
  if (found == a.variant.end()) refuse(parameter.name.c_str(), "is missing");
  return found->value;
}

void check_value_names(const std::vector<VariantParameter>& parameters, const Arguments& a) {
  for (const VariantValue& given : a.variant) {
    if (std::ranges::count(parameters, given.name, &VariantParameter::name) == 0) {
      std::vector<std::string_view> names(parameters.size());
      std::ranges::transform(parameters, names.begin(), &VariantParameter::name);
      reject("parameters are [{}], and '{}' is none of them", fmt::join(names, ", "), given.name);
    }
    if (std::ranges::count(a.variant, given.name, &VariantValue::name) > 1) {
      reject("{} is given twice", given.name);
    }
  }
}

/// An fp32 as its bits.
std::int64_t scalar_word(const VariantParameter& parameter, const Arguments& a) {
  const char* called = parameter.name.c_str();
  const auto& value = value_of(parameter, a);
  const auto* whole = std::get_if<std::int64_t>(&value);
  const auto* real = std::get_if<double>(&value);
  if (whole == nullptr && real == nullptr) refuse(called, "is a tensor; it must be a number");
  if (parameter.dtype == DType::fp32) {
    return std::bit_cast<std::uint32_t>(real != nullptr ? float(*real) : float(*whole));
  }
  if (real != nullptr) refuse(called, "is {:#}; it must be {}", *real, name(parameter.dtype));
  if ((parameter.dtype == DType::int32 && *whole != int(*whole)) ||
      (parameter.dtype == DType::boolean && *whole != 0 && *whole != 1)) {
    refuse(called, "is {}, which does not fit {}", *whole, name(parameter.dtype));
  }
  return *whole;
}

/// Only a dense call's lengths are known here.
std::int64_t extent_of_axis(char axis, const Shape& shape, const Arguments& a, std::int64_t batch) {
  const bool dense = shape.topology == Topology::dense;
  switch (axis) {
    case 'b': return batch;
    case 'h': return shape.q_heads;
    case 'q': return dense ? a.q.shape[1] : any_extent;
    case 'k': return dense ? a.k.shape[1] : any_extent;
    default: return any_extent;
  }
}

void check_variant_tensor(const VariantParameter& parameter, const Shape& shape, const Arguments& a,
                          std::int64_t batch, Device device) {
  const auto& [label, dtype, axes] = parameter;
  const char* called = label.c_str();
  const auto* tensor = std::get_if<Tensor>(&value_of(parameter, a));
  if (tensor == nullptr) refuse(called, "is a number; it must be a tensor");
  std::array<std::int64_t, Tensor::max_rank> extents{};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    extents[i] = tensor->shape[i] == 1 ? 1 : extent_of_axis(axes[i], shape, a, batch);
  }
  TensorCheck(called, *tensor, device)
      .dtype(dtype)
      .shape(std::span(extents).first(axes.size()), axes.c_str())
      .rows();
  // With no query or no key, the text never runs.
  if (tensor->empty() && !a.q.empty() && !a.k.empty()) {
    refuse(called, "is empty, so there is nothing to read from it");
  }
}

}  // namespace

void check_variant_values(const Shape& shape, const Arguments& a, std::int64_t batch,
                          Device device) {
  if (!shape.variant) {
    if (!a.variant.empty()) refuse("variant", "is given, but it needs Shape::variant");
    return;
  }
  try {
    const std::vector<VariantParameter>& parameters = shape.variant.source().parameters;
    check_value_names(parameters, a);
    for (const VariantParameter& parameter : parameters) {
      if (parameter.axes.empty()) {
        scalar_word(parameter, a);
      } else {
        check_variant_tensor(parameter, shape, a, batch, device);
      }
    }
  } catch (const Error& error) {  // A parameter may have the name of another argument.
    throw Error(error.code(), std::string("the variant's ") + error.what(), "variant");
  }
}

void check_variant_spans(Variant variant, const Arguments& a, std::size_t sequence,
                         std::int64_t q_len, std::int64_t kv_len) {
  for (const VariantParameter& parameter : variant.source().parameters) {
    for (std::size_t i = 0; i < parameter.axes.size(); ++i) {
      const char axis = parameter.axes[i];
      const std::int64_t extent = std::get<Tensor>(value_of(parameter, a)).shape[i];
      const std::int64_t needed = axis == 'q' ? q_len : axis == 'k' ? kv_len : 0;
      if (extent == 1 || extent >= needed) continue;
      refuse("variant", "has {} {} in its {}, but sequence {} has {}", extent,
             axis == 'q' ? "queries" : "keys", parameter.name, sequence, needed);
    }
  }
}

device::VariantValues bind_variant_values(Variant variant, const Arguments& a) {
  device::VariantValues to{};
  if (!variant) return to;
  int scalars = 0, tensors = 0;
  for (const VariantParameter& parameter : variant.source().parameters) {
    if (parameter.axes.empty()) {
      to.scalars[scalars++] = scalar_word(parameter, a);
      continue;
    }
    const auto& tensor = std::get<Tensor>(value_of(parameter, a));
    device::VariantTensor& bound = to.tensors[tensors++];
    bound.data = tensor.data;
    for (int axis = 0; axis < tensor.rank; ++axis) {
      const int inner_axes = tensor.rank - 1 - axis;
      bound.last[inner_axes] = int(tensor.shape[axis] - 1);
      if (inner_axes == 0) break;
      bound.byte_strides[inner_axes - 1] =
          tensor.strides[axis] * std::int64_t(size_of(tensor.dtype));
    }
  }
  return to;
}

}  // namespace kiln
