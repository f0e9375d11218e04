#include "kiln/shape.h"

#include "lib/base/fail.h"

namespace kiln {
namespace {

void require_range(std::string_view field, std::int64_t value, std::int64_t most) {
  if (value < 1 || value > most) reject("{} is {}; it must be from 1 to {}", field, value, most);
}

template <class Enum>
void require_enumerator(std::string_view field, Enum value, Enum last) {
  if (value > last) reject("{} is {}, which is not one of its enumerators", field, int(value));
}

void check_types(DType dtype, DType kv_dtype) {
  if (dtype > DType::fp8) reject("dtype is {}; use fp32, fp16, bf16 or fp8", name(dtype));
  if (kv_dtype != dtype && (kv_dtype != DType::fp8 || size_of(dtype) != 2)) {
    reject(
        "the dtype of k and v is {}, and that of q is {}; use the same, or fp8 under fp16 or bf16",
        name(kv_dtype), name(dtype));
  }
}

}  // namespace

Shape normalize(const Shape& shape, DType dtype) {
  Shape s = shape;
  if (s.kv_heads == 0) s.kv_heads = s.q_heads;
  if (s.v_head_dim == 0) s.v_head_dim = s.head_dim;
  s.kv_dtype = s.kv_dtype.value_or(dtype);

  require_enumerator("topology", s.topology, Topology::paged);
  require_enumerator("mask", s.mask, Mask::window);
  require_enumerator("rope", s.rope, Rope::interleaved);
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
  return s;
}

std::string describe(const Shape& shape, DType dtype) {
  const Shape s = normalize(shape, dtype);
  std::string text = fmt::format("{} {}", name(s.topology), name(dtype));
  if (s.kv_dtype != dtype) text += "/fp8";
  text += fmt::format(" {}/{} heads d{}", s.q_heads, s.kv_heads, s.head_dim);
  if (s.v_head_dim != s.head_dim) text += fmt::format("/{}", s.v_head_dim);
  if (s.page_size == whole_sequence) {
    text += " page whole";
  } else if (s.page_size != 0) {
    text += fmt::format(" page {}", s.page_size);
  }
  text += fmt::format(" {}", name(s.mask));
  if (s.softcap) text += " softcap";
  if (s.alibi) text += " alibi";
  if (s.sinks) text += " sinks";
  if (s.rope != Rope::none) text += fmt::format(" rope {}", name(s.rope));
  if (s.variant) text += fmt::format(" variant {:.8}", s.variant.id());
  return text;
}

}  // namespace kiln
