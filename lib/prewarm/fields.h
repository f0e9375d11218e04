// The fields of a request, listed once for manifests, records and command lines.
#pragma once

#include <type_traits>

#include "kiln/prewarm.h"

namespace kiln::warm {

/// Calls `visit(name, field, choices_for_it)`. The name is the JSON key, and with dashes the flag.
template <class Request, class Choices, class Visit>
void for_each_field(Request&& request, Choices&& choices, Visit visit) {
  auto& shape = request.shape;
  visit("topology", shape.topology, choices.topology);
  visit("q_heads", shape.q_heads, choices.q_heads);
  visit("kv_heads", shape.kv_heads, choices.kv_heads);
  visit("head_dim", shape.head_dim, choices.head_dim);
  visit("v_head_dim", shape.v_head_dim, choices.v_head_dim);
  visit("page_size", shape.page_size, choices.page_size);
  visit("dtype", request.dtype, choices.dtype);
  visit("kv_dtype", shape.kv_dtype, choices.kv_dtype);
  visit("mask", shape.mask, choices.mask);
  visit("softcap", shape.softcap, choices.softcap);
  visit("alibi", shape.alibi, choices.alibi);
  visit("sinks", shape.sinks, choices.sinks);
  visit("rope", shape.rope, choices.rope);
  visit("variant", shape.variant, choices.variant);
  visit("prefill", request.prefill, choices.prefill);
  visit("decode", request.decode, choices.decode);
  visit("target", request.target, choices.target);
}

/// Resets the fields that only repeat another, so that they follow it if it changes.
inline KernelRequest loosened(KernelRequest request) {
  Shape& shape = request.shape;
  if (shape.kv_heads == shape.q_heads) shape.kv_heads = 0;
  if (shape.v_head_dim == shape.head_dim) shape.v_head_dim = 0;
  if (shape.kv_dtype == request.dtype) shape.kv_dtype.reset();
  return request;
}

/// Calls `visit(name, value)` for the fewest fields that give the request, and always for its
/// dtype. Each value is `true`, a number, a `std::string` or a `Variant`.
template <class Visit>
void for_each_stated(const KernelRequest& request, Visit visit) {
  const auto state = [&]<class T>(const char* key, const T& value, const auto& /*choices*/) {
    if (value == T{} && !std::is_same_v<T, DType>) return;
    if constexpr (std::is_enum_v<T>) {
      visit(key, std::string(name(value)));
    } else if constexpr (std::is_same_v<T, std::optional<DType>>) {
      visit(key, std::string(name(*value)));
    } else {
      visit(key, value);
    }
  };
  if (request.merge) visit("merge", true);
  for_each_field(loosened(request), ShapeChoices{}, state);
}

}  // namespace kiln::warm
