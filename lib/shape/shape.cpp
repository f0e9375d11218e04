#include "kiln/shape.h"

#include "base/fail.h"
#include "base/shape_fields.h"
#include "base/stored_row.h"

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

void check_scaled_format(const Shape& s, DType dtype) {
  if (s.scale_dtype != DType::fp32 && s.scale_dtype != DType::fp8 &&
      s.scale_dtype != DType::ue8m0) {
    reject("scale_dtype is {}; use fp32, fp8 or ue8m0", spelled(s.scale_dtype));
  }
  if (!is_quantised(*s.kv_dtype) || size_of(dtype) != 2) {
    reject(
        "k and v of {} have scales for each token, and q is {}; that takes an FP8, int8 or fp4, "
        "under fp16 or bf16",
        spelled(s.kv_dtype), name(dtype));
  }
  for (const auto& [field, value] : {std::pair{"head_dim", s.head_dim},
                                     {"v_head_dim", s.v_head_dim},
                                     {"scale_group", s.scale_group},
                                     {"kv_tail", s.kv_tail}}) {
    if (value < 0 || value % 16 != 0) {
      reject("{} is {}; with scales for each token it must be a multiple of 16", field, value);
    }
  }
  if (s.kv_tail >= s.head_dim || (s.kv_tail > 0 && s.v_head_dim > s.head_dim)) {
    reject("kv_tail is {}; it must be under head_dim ({}), and v_head_dim ({}) not over that",
           s.kv_tail, s.head_dim, s.v_head_dim);
  }
  for (const std::int64_t dim : {s.head_dim, s.v_head_dim}) {
    if (s.scale_group != 0 && stored_row(s, dim).quantised % s.scale_group != 0) {
      reject("scale_group is {}, which does not divide a row's {} quantised values", s.scale_group,
             stored_row(s, dim).quantised);
    }
  }
  if (s.rope != Rope::none && s.topology != Topology::paged) {
    reject(
        "RoPE cannot rotate keys that have scales for each token; rotate them before you quantise");
  }
}

void check_lists(const Shape& s) {
  constexpr std::int64_t largest_block = 1 << 16;
  if (s.sparse == Sparse::none) {
    if (s.index_block != 0) reject("index_block is {}, but no keys are listed", s.index_block);
    return;
  }
  require_range("index_block", s.index_block, largest_block);
  if (s.sparse != Sparse::slots) return;
  if (s.topology != Topology::paged) reject("indices that are slots need the paged topology");
  if (s.mask != Mask::full || s.alibi || s.rope != Rope::none || s.variant) {
    reject(
        "indices that are slots have no positions, which a mask, ALiBi, RoPE or a variant would "
        "need; give block_table and cache_lens, and list positions");
  }
}

void check_types(const Shape& s, DType dtype) {
  const DType kv_dtype = *s.kv_dtype;
  if (dtype > DType::fp8) reject("dtype is {}; use fp32, fp16, bf16 or fp8", name(dtype));
  if (s.scale_dtype) return check_scaled_format(s, dtype);
  if (kv_dtype == DType::int8 || kv_dtype == DType::fp4 || s.scale_group != 0 || s.kv_tail != 0) {
    reject(
        "k and v of int8 or fp4, scale_group and kv_tail need scales for each token: give "
        "scale_dtype, or k_group_scales and v_group_scales");
  }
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
  if (s.index_block == 0 || s.index_block == 1) s.index_block = s.sparse != Sparse::none ? 1 : 0;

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
  check_types(s, dtype);
  check_lists(s);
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
      [&](ShapeField field, const auto& value) { text += feature_text(field, value); },
      loosened({s, dtype}).shape);
  return text;
}

}  // namespace kiln
