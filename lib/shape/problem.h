#pragma once

#include "kiln/dispatch.h"
#include "kiln/shape.h"

namespace kiln {

/// A shape that has passed `normalize`, with its types and in the integers that kernels use.
struct Problem {
  Problem(const Shape& given, DType q_dtype)
      : shape(normalize(given, q_dtype)),
        dtype(q_dtype),
        kv_dtype(shape.kv_dtype.value_or(q_dtype)),
        out_dtype(shape.out_dtype.value_or(q_dtype == DType::fp8 ? DType::bf16 : q_dtype)),
        either_output(q_dtype == DType::fp8 && !shape.out_dtype),
        q_heads(int(shape.q_heads)),
        kv_heads(int(shape.kv_heads)),
        group(q_heads / kv_heads),
        head_dim(int(shape.head_dim)),
        v_head_dim(int(shape.v_head_dim)),
        page_size(int(shape.page_size)) {}

  bool dense() const { return shape.topology == Topology::dense; }
  bool paged() const { return shape.topology == Topology::paged; }
  bool whole_sequences() const { return page_size == whole_sequence; }
  bool listed() const { return shape.sparse != Sparse::none; }
  /// Whether each query has keys of its own, so that a tile has only its heads for rows.
  bool lists_each_query() const { return listed() && shape.sparse != Sparse::blocks; }
  bool has_table() const { return paged() && shape.sparse != Sparse::slots; }
  bool scaled() const { return shape.scale_dtype.has_value(); }
  bool decodes() const { return shape_has_decode(shape); }
  /// Whether a variant narrows each query's range of keys.
  bool bounded() const {
    return shape.variant &&
           !(shape.variant.source().first_key.empty() && shape.variant.source().last_key.empty());
  }
  bool has_rope() const { return shape.rope != Rope::none; }
  /// Of a head's key and value, at most, without their scales.
  std::int64_t key_bytes() const {
    return (head_dim + v_head_dim) * std::int64_t(size_of(kv_dtype));
  }

  /// RoPE rotates rows into the workspace, and widens FP8 on the way.
  DType rotated_dtype() const { return dtype == DType::fp8 ? DType::bf16 : dtype; }
  bool widens_keys() const { return has_rope() && !paged() && is_fp8(kv_dtype); }

  /// What the attention kernel is left with, after that pass.
  Problem attended() const {
    Problem left = *this;
    if (has_rope()) left.dtype = rotated_dtype();
    if (widens_keys()) left.kv_dtype = rotated_dtype();
    return left;
  }

  Shape shape;
  DType dtype, kv_dtype, out_dtype;
  bool either_output;  ///< Each launch chooses between bf16 and fp16.
  int q_heads, kv_heads, group, head_dim, v_head_dim, page_size;
};

}  // namespace kiln
