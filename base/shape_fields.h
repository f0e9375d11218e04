// The one table of a shape's fields. Keys, descriptions, `Config`, manifests, flags, Python and C
// all follow from it.
#pragma once

#include <algorithm>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "base/members.h"
#include "base/text.h"
#include "kiln/prewarm.h"

namespace kiln {

struct ShapeField {
  enum class Kind : std::uint8_t {
    plain,
    feature,  ///< `describe` names it, unless it is the default.
    score,    ///< Likewise; and each attention kernel has it in its `Config`.
  };

  const char* name;  ///< The member, the JSON key and the keyword; and with dashes, the flag.
  const char* help;
  Kind kind = Kind::plain;

  std::string flag() const {
    std::string text = std::string("--") + name;
    std::ranges::replace(text, '_', '-');
    return text;
  }
};

/// Calls `visit(field, member...)` with that member of each struct: a `Shape`, `ShapeChoices` or
/// `kiln_shape`. A new field goes last, and its default must keep the old behaviour: stored tunings
/// are found by these values, in this order.
constexpr void for_each_shape_field(auto visit, auto&&... of) {
  using enum ShapeField::Kind;
#define KILN_FIELD(member, ...) visit(ShapeField{#member, __VA_ARGS__}, of.member...)
  KILN_FIELD(topology, "dense, varlen or paged (dense; for a model, paged)");
  KILN_FIELD(q_heads, "Query heads (32)");
  KILN_FIELD(kv_heads, "Key and value heads (as --q-heads)");
  KILN_FIELD(head_dim, "Of queries and keys (128)");
  KILN_FIELD(v_head_dim, "Of values (as --head-dim)");
  KILN_FIELD(page_size, "Keys in a page, if paged (16)");
  KILN_FIELD(kv_dtype, "fp8, fp8_e5m2, fp8_e4m3fnuz, int8, fp4, or auto (as --dtype)");
  KILN_FIELD(mask, "full, causal or window (full)", score);
  KILN_FIELD(softcap, "Cap the scores with tanh", score);
  KILN_FIELD(alibi, "Add ALiBi biases", score);
  KILN_FIELD(sinks, "Give each head a sink logit", feature);
  KILN_FIELD(rope, "none, neox or interleaved (none)", feature);
  KILN_FIELD(variant, "A variant, as a manifest holds it", feature);
  KILN_FIELD(out_dtype, "fp8, or auto (as --dtype; under fp8, bf16 or fp16)", feature);
  KILN_FIELD(sparse, "What lists name: none, keys, slots or blocks (none)", feature);
  KILN_FIELD(index_block, "Keys that an entry of a list stands for (1)", feature);
  KILN_FIELD(scale_dtype, "Of scales for each token: fp32, fp8, ue8m0, or auto (none)", feature);
  KILN_FIELD(scale_group, "Values that share such a scale (all of a head's)", feature);
  KILN_FIELD(kv_tail, "Last columns of the keys that are not quantised (0)", feature);
#undef KILN_FIELD
}

inline constexpr std::size_t shape_field_count = [] {
  std::size_t count = 0;
  for_each_shape_field([&](ShapeField) { ++count; });
  return count;
}();
static_assert(member_count<Shape>() == shape_field_count, "add the new field to the table above");

/// Likewise with the dtype of q, which stands before that of k and v. Each of `of` is a
/// `KernelRequest` or `ShapeChoices`.
constexpr void for_each_typed_field(auto visit, auto&&... of) {
  const auto shape_in = [](auto& whole) -> auto& {
    if constexpr (requires { whole.shape; }) {
      return whole.shape;
    } else {
      return whole;
    }
  };
  for_each_shape_field(
      [&](ShapeField field, auto&... members) {
        if (field.name == std::string_view("kv_dtype")) {
          visit(ShapeField{"dtype", "fp32, fp16, bf16 or fp8 (bf16)"}, of.dtype...);
        }
        visit(field, members...);
      },
      shape_in(of)...);
}

inline constexpr ShapeField prefill_field{"prefill", "Force hopper, tile, warp or cpu"};
inline constexpr ShapeField decode_field{"decode",
                                         "Force tile, block, warp or cpu; if dense, also none"};
inline constexpr ShapeField target_field{"target", "From `kiln doctor` (the GPU's, else cpu)"};
inline constexpr ShapeField tp_field{"tp", "Ranks that share out the heads (1)"};

/// And with the choice of kernels and target.
constexpr void for_each_request_field(auto visit, auto&&... of) {
  for_each_typed_field(visit, of...);
  visit(prefill_field, of.prefill...);
  visit(decode_field, of.decode...);
  visit(target_field, of.target...);
}

/// A field's value from its text, for any but a number or a switch.
template <class T>
T parse_field(std::string_view text) {
  if constexpr (std::is_same_v<T, std::string>) {
    return T(text);
  } else if constexpr (std::is_same_v<T, std::optional<DType>>) {
    return lowered(text) == "auto" ? T() : parse_dtype(text);
  } else {
    constexpr std::tuple parsers{&parse_topology, &parse_dtype,  &parse_mask,
                                 &parse_rope,     &parse_sparse, &Variant::from_json};
    return std::get<T (*)(std::string_view)>(parsers)(text);
  }
}

/// The other way. Numbers, switches and variants stay as they are.
template <class T>
auto spelled(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return std::string(name(value));
  } else if constexpr (std::is_same_v<T, std::optional<DType>>) {
    return std::string(value ? name(*value) : "auto");
  } else {
    return value;
  }
}

inline bool has_shape(const KernelRequest& request) { return !request.merge && !request.quantize; }

/// Resets the fields that only repeat another, so that they follow it if it changes.
inline KernelRequest loosened(KernelRequest request) {
  Shape& shape = request.shape;
  if (shape.kv_heads == shape.q_heads) shape.kv_heads = 0;
  if (shape.v_head_dim == shape.head_dim) shape.v_head_dim = 0;
  if (shape.index_block == 1) shape.index_block = 0;
  if (shape.kv_dtype == request.dtype) shape.kv_dtype.reset();
  return request;
}

/// Calls `visit(field, spelled(value))` for the fewest fields that give the request, and always for
/// its dtype.
void for_each_stated(const KernelRequest& request, auto visit) {
  if (request.merge) visit(ShapeField{"merge", ""}, true);
  if (request.write_cache) visit(ShapeField{"write_cache", ""}, true);
  if (request.quantize) visit(ShapeField{"quantize", ""}, true);
  for_each_request_field(
      [&]<class T>(ShapeField field, const T& value) {
        if (value != T{} || std::is_same_v<T, DType>) visit(field, spelled(value));
      },
      loosened(request));
}

/// Those as flags, for a shell.
inline std::string request_flags(const KernelRequest& request) {
  std::string line;
  for_each_stated(request, [&]<class T>(ShapeField field, const T& value) {
    line += (line.empty() ? "" : " ") + field.flag();
    if constexpr (std::is_same_v<T, Variant>) {
      line += " " + shell_word(value.json());
    } else if constexpr (std::is_same_v<T, std::string>) {
      line += " " + shell_word(value);
    } else if constexpr (!std::is_same_v<T, bool>) {
      line += " " + std::to_string(value);
    }
  });
  return line;
}

/// One of the texts of a variant.
struct VariantPart {
  const char* name;
  std::string VariantSource::* text;
};

inline constexpr auto variant_parts =
    std::to_array<VariantPart>({{"score", &VariantSource::score},
                                {"mask", &VariantSource::mask},
                                {"first_key", &VariantSource::first_key},
                                {"last_key", &VariantSource::last_key}});

}  // namespace kiln
