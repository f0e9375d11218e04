#include "kiln/shape.h"

#include "base/fail.h"
#include "base/shape_fields.h"

namespace kiln {
namespace {

void require_range(std::string_view field, std::int64_t value, std::int64_t most) {
  if (value < 1 || value > most) reject("{} is {}; it must be from 1 to {}", field, value, most);
}

template <class T>
void require_enumerator(const ShapeField& field, const T& value) {
  if constexpr (std::is_enum_v<T>) {
    if (name(value) != "invalid") return;
    reject("{} is {}, which is not one of its enumerators", field.name, int(value));
  }
}

/// With a space before it. A mask is always named.
template <class T>
std::string feature_text(const ShapeField& field, const T& value) {
  if constexpr (std::is_same_v<T, Mask>) return " " + spelled(value);
  if (field.kind == ShapeField::Kind::plain || value == T{}) return "";
  if constexpr (std::is_same_v<T, bool>) {
    return fmt::format(" {}", field.name);
  } else if constexpr (std::is_same_v<T, Variant>) {
    return fmt::format(" {} {:.8}", field.name, value.id());
  } else {
    return fmt::format(" {} {}", field.name, spelled(value));
  }
}

void check_types(DType dtype, DType kv_dtype) {
  if (dtype > DType::fp8) reject("dtype is {}; use fp32, fp16, bf16 or fp8", name(dtype));
  if (kv_dtype != dtype && (!is_fp8(kv_dtype) || size_of(dtype) != 2)) {
    reject(
        "the dtype of k and v is {}, and that of q is {}; use the same, or fp8 under fp16 or bf16",
        name(kv_dtype), name(dtype));
  }
}

/// One kernel serves every type of result but FP8.
std::optional<DType> normal_out_dtype(std::optional<DType> out, DType dtype) {
  if (!out || out == DType::fp8) return out;
  if (dtype == DType::fp8 ? size_of(*out) == 2 : out == dtype) return std::nullopt;
  reject("out_dtype is {}, and the dtype of q is {}; use fp8, or {}", name(*out), name(dtype),
         dtype == DType::fp8 ? "bf16 or fp16" : "the same");
}

}  // namespace

Shape normalize(const Shape& shape, DType dtype) {
  Shape s = shape;
  if (s.kv_heads == 0) s.kv_heads = s.q_heads;
  if (s.v_head_dim == 0) s.v_head_dim = s.head_dim;
  s.kv_dtype = s.kv_dtype.value_or(dtype);

  for_each_shape_field(
      [](ShapeField field, const auto& value) { require_enumerator(field, value); }, s);
  require_range("q_heads", s.q_heads, INT32_MAX);
  require_range("kv_heads", s.kv_heads, INT32_MAX);
  if (s.q_heads % s.kv_heads != 0) {
    reject("q_heads ({}) must be a multiple of kv_heads ({})", s.q_heads, s.kv_heads);
  }
  require_range("head_dim", s.head_dim, max_head_dim);
  require_range("v_head_dim", s.v_head_dim, max_head_dim);
  if (s.topology == Topology::paged) {
    require_range("page_size", s.page_size, INT32_MAX);
  } else if (s.page_size != 0) {
    reject("page_size is {}, but the topology is {}; use the paged one, or no page size",
           s.page_size, name(s.topology));
  }
  if (s.rope != Rope::none && s.head_dim < 2) reject("head_dim is 1; RoPE needs at least 2");
  check_types(dtype, *s.kv_dtype);
  s.out_dtype = normal_out_dtype(s.out_dtype, dtype);
  return s;
}

std::string describe(const Shape& shape, DType dtype) {
  const Shape s = normalize(shape, dtype);
  std::string text = fmt::format("{} {}", name(s.topology), name(dtype));
  if (s.kv_dtype != dtype) text += fmt::format("/{}", spelled(s.kv_dtype));
  text += fmt::format(" {}/{} heads d{}", s.q_heads, s.kv_heads, s.head_dim);
  if (s.v_head_dim != s.head_dim) text += fmt::format("/{}", s.v_head_dim);
  if (s.page_size == whole_sequence) {
    text += " page whole";
  } else if (s.page_size != 0) {
    text += fmt::format(" page {}", s.page_size);
  }
  for_each_shape_field(
      [&](ShapeField field, const auto& value) { text += feature_text(field, value); }, s);
  return text;
}

}  // namespace kiln
