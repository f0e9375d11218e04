// The one table of a launch's tensors. Checks, overlaps, Python's keywords and C all follow from
// it.
#pragma once

#include <array>

#include "base/members.h"
#include "kiln/kernel.h"

namespace kiln {

struct TensorField {
  const char* name;
  /// Whether a shape has any use for it. Null for those that every launch takes.
  bool (*suits)(const Shape&) = nullptr;
  const char* needs = "";  ///< Ends "it is given, but it needs".
};

/// Calls `visit(field, member...)` with that member of each `Arguments` or `kiln_arguments`.
constexpr void for_each_tensor_field(auto visit, auto&&... of) {
  constexpr auto varlen = [](const Shape& s) { return s.topology == Topology::varlen; };
  constexpr auto packed = [](const Shape& s) {
    return s.topology != Topology::dense && s.sparse != Sparse::slots;
  };
  constexpr auto paged = [](const Shape& s) {
    return s.topology == Topology::paged && s.sparse != Sparse::slots;
  };
  constexpr auto cut_in_pages = [](const Shape& s) {
    return s.page_size != 0 && s.page_size != whole_sequence && s.sparse != Sparse::slots;
  };
  constexpr auto splits_queries = [](const Shape& s) {
    return s.head_dim > s.v_head_dim && s.rope == Rope::none;
  };
  constexpr auto scaled = [](const Shape& s) { return s.scale_dtype.has_value(); };
  constexpr auto listed = [](const Shape& s) { return s.sparse != Sparse::none; };
  constexpr auto pooled = [](const Shape& s) { return s.sparse == Sparse::slots; };
  constexpr auto has_rope = [](const Shape& s) { return s.rope != Rope::none; };
#define KILN_TENSOR(member, ...) visit(TensorField{#member, __VA_ARGS__}, of.member...)
  KILN_TENSOR(q);
  KILN_TENSOR(k);
  KILN_TENSOR(v);
  KILN_TENSOR(out);
  KILN_TENSOR(lse);
  KILN_TENSOR(cu_seqlens_q, packed, "the varlen or paged topology, with lengths");
  KILN_TENSOR(cu_seqlens_k, varlen, "the varlen topology");
  KILN_TENSOR(block_table, paged, "the paged topology, with a table");
  KILN_TENSOR(cache_lens, packed, "the varlen or paged topology, with lengths");
  KILN_TENSOR(k_new, paged, "the paged topology, with a table");
  KILN_TENSOR(v_new, paged, "the paged topology, with a table");
  KILN_TENSOR(alibi_slopes, [](const Shape& s) { return s.alibi; }, "Shape::alibi");
  KILN_TENSOR(sinks, [](const Shape& s) { return s.sinks; }, "Shape::sinks");
  KILN_TENSOR(rope_cos, has_rope, "Shape::rope");
  KILN_TENSOR(rope_sin, has_rope, "Shape::rope");
  KILN_TENSOR(table_rows, paged, "the paged topology, with a table");
  KILN_TENSOR(table_starts, cut_in_pages, "the paged topology, with pages of one size");
  KILN_TENSOR(q_tail, splits_queries, "a head_dim above v_head_dim, and no RoPE");
  KILN_TENSOR(k_group_scales, scaled, "Shape::scale_dtype");
  KILN_TENSOR(v_group_scales, scaled, "Shape::scale_dtype");
  KILN_TENSOR(k_tail, scaled, "Shape::scale_dtype");
  KILN_TENSOR(v_tail, scaled, "Shape::scale_dtype");
  KILN_TENSOR(key_indices, listed, "Shape::sparse");
  KILN_TENSOR(index_lens, listed, "key_indices");
  KILN_TENSOR(extra_indices, listed, "key_indices");
  KILN_TENSOR(extra_lens, listed, "key_indices");
  KILN_TENSOR(extra_k, pooled, "indices that are slots");
  KILN_TENSOR(extra_k_group_scales, pooled, "indices that are slots");
  KILN_TENSOR(extra_k_tail, pooled, "indices that are slots");
  KILN_TENSOR(max_logits, pooled, "indices that are slots");
#undef KILN_TENSOR
}

/// Each language spells these its own way: see lib/c/launch.cpp and python/src/options.cpp.
inline constexpr std::array other_arguments{
    "scale",        "window",   "softcap",    "q_scale",         "k_scale",
    "v_scale",      "variant",  "num_splits", "batch_invariant", "workspace",
    "zero_padding", "schedule", "out_scale",  "query_block"};

static_assert(
    [] {
      std::size_t count = other_arguments.size();
      for_each_tensor_field([&](TensorField) { ++count; });
      return count == member_count<Arguments>();
    }(),
    "add the new argument to one of the lists above");

/// Calls `visit(name, tensor)` for each tensor of some `Arguments`, given or not: those of its
/// scales and its variant too.
void for_each_tensor(auto& a, auto visit) {
  for_each_tensor_field([&](const TensorField& field, auto& tensor) { visit(field.name, tensor); },
                        a);
  visit("q_scale", a.q_scale.tensor);
  visit("k_scale", a.k_scale.tensor);
  visit("v_scale", a.v_scale.tensor);
  visit("out_scale", a.out_scale.tensor);
  for (auto& given : a.variant) {
    if (auto* tensor = std::get_if<Tensor>(&given.value)) visit("variant", *tensor);
  }
}

}  // namespace kiln
