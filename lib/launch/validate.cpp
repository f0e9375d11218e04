#include "lib/launch/validate.h"

#include <cmath>

#include "base/fail.h"
#include "base/tensor_fields.h"
#include "lib/kernels/split_kv.h"
#include "lib/launch/check_lists.h"
#include "lib/launch/kv_format.h"
#include "lib/shape/overlap.h"
#include "lib/shape/tensor_check.h"
#include "lib/variant/values.h"

namespace kiln {
namespace {

constexpr std::int64_t any = any_extent;

/// Ignoring an argument would give a wrong result in silence.
void refuse_unless(bool wanted, bool given, const char* argument, const char* condition) {
  if (given && !wanted) refuse(argument, "is given, but it needs {}", condition);
}

void require_operands(Topology topology, const Arguments& a) {
  const bool dense = topology == Topology::dense, paged = topology == Topology::paged;
  const int rank = dense ? 4 : 3;
  const char* axes = dense ? "batch, tokens" : "tokens";
  require_rows("q", a.q, rank, axes);
  for (const auto& [argument, keys] : {std::pair{"k", &a.k}, {"v", &a.v}}) {
    require_rows(argument, *keys, paged ? 4 : rank, paged ? "pages, page_size" : axes);
  }
}

Tensor bytes_of(Workspace memory) {
  return Tensor::contiguous(memory.data, DType::boolean, {}, {std::int64_t(memory.size)});
}

class Validator {
 public:
  Validator(const Problem& problem, const Arguments& arguments, Device device)
      : p_(problem), a_(arguments), device_(device) {}

  LaunchBounds run(const Selection& kernels) {
    check_queries();
    check_results();
    check_inputs();
    check_padding();
    check_overlaps();
    check_alignment(kernels, true);
    return bounds_;
  }

  LaunchBounds run_on_inputs(const Selection& kernels) {
    check_queries();
    check_inputs();
    check_alignment(kernels, false);
    return bounds_;
  }

 private:
  void check_inputs() {
    switch (p_.shape.topology) {
      case Topology::dense: check_dense(); break;
      case Topology::varlen: check_varlen(); break;
      case Topology::paged: p_.has_table() ? check_paged() : check_pool(); break;
    }
    check_unused_tensors();
    check_lists(p_, a_, bounds_.batch, device_);
    check_scores();
    check_rope();
    check_scale("q_scale", a_.q_scale, p_.dtype, bounds_.batch, p_.kv_heads, device_);
    check_scale("k_scale", a_.k_scale, p_.kv_dtype, bounds_.batch, p_.kv_heads, device_);
    check_scale("v_scale", a_.v_scale, p_.kv_dtype, bounds_.batch, p_.kv_heads, device_);
    check_scale("out_scale", a_.out_scale, p_.out_dtype, 1, 1, device_);
    check_variant_values(p_.shape, a_, bounds_.batch, device_);
    refuse_unless(p_.paged(), bool(a_.schedule), "schedule", "the paged topology");
    refuse_unless(!p_.listed(), bool(a_.schedule), "schedule", "keys that are not listed");
    validate(bounds_);
  }

  TensorCheck check(const char* name, const Tensor& tensor) const {
    return {name, tensor, device_};
  }

  void check_indices(const char* name, const Tensor& tensor, std::int64_t count,
                     const char* axes) const {
    check(name, tensor).dtype(DType::int32, DType::int64).shape({count}, axes);
  }

  void check_queries() const {
    const int split = device::query_split(p_.head_dim, p_.v_head_dim);
    refuse_unless(
        split != 0, bool(a_.q_tail), "q_tail",
        "a v_head_dim that is a multiple of 32, and a head_dim above it that is one of 16");
    const int dim = a_.q_tail ? split : p_.head_dim;
    const TensorCheck q = check("q", a_.q).dtype(p_.dtype);
    if (p_.dense()) {
      q.shape({any, any, p_.q_heads, dim}, "batch, queries, q_heads, head_dim");
    } else {
      q.shape({any, p_.q_heads, dim}, "queries, q_heads, head_dim");
    }
    q.rows();
    if (!a_.q_tail) return;
    auto extents = a_.q.shape;
    extents[a_.q.rank - 1] = p_.head_dim - split;
    check("q_tail", a_.q_tail)
        .dtype(p_.dtype)
        .shape(std::span(extents).first(a_.q.rank), "the axes of q, with the rest of head_dim")
        .rows();
  }

  void check_results() const {
    auto extents = a_.q.shape;
    extents[a_.q.rank - 1] = p_.v_head_dim;
    check("out", a_.out)
        .dtype(p_.out_dtype, p_.either_output ? DType::fp16 : p_.out_dtype)
        .shape(std::span(extents).first(a_.q.rank), "the axes of q, with v_head_dim")
        .writable();
    for (const auto& [name, rows] : {Named{"lse", a_.lse}, {"max_logits", a_.max_logits}}) {
      if (!rows) continue;
      check(name, rows)
          .dtype(DType::fp32)
          .shape(std::span(extents).first(a_.q.rank - 1), "the axes of q, without the last")
          .writable();
    }
    refuse_unless(p_.dtype != DType::fp8, bool(a_.max_logits), "max_logits",
                  "queries that are not fp8");
  }

  void check_keys(std::initializer_list<std::int64_t> leading, const char* axes) const {
    check_format(p_, keys_of(a_), p_.head_dim, leading, axes, device_);
    check_format(p_, values_of(a_), p_.v_head_dim, std::span(a_.k.shape).first(leading.size()),
                 "the axes of k, with v_head_dim", device_);
  }

  void check_pages() const {
    check_keys({any, p_.whole_sequences() ? any : p_.page_size, p_.kv_heads},
               "pages, page_size, kv_heads, head_dim");
  }

  void check_pool() {
    check_pages();
    bounds_.batch = bounds_.q_tokens = a_.q.shape[0];
  }

  void check_dense() {
    bounds_.batch = a_.q.shape[0];
    check_keys({bounds_.batch, any, p_.kv_heads}, "batch, keys, kv_heads, head_dim");
    bounds_.q_tokens = bounds_.batch * a_.q.shape[1];
    bounds_.kv_tokens = bounds_.batch * a_.k.shape[1];
  }

  void check_varlen() {
    check_keys({any, p_.kv_heads}, "keys, kv_heads, head_dim");
    check_indices("cu_seqlens_q", a_.cu_seqlens_q, any, "batch + 1");
    bounds_.batch = a_.cu_seqlens_q.shape[0] - 1;
    if (bounds_.batch < 0) refuse("cu_seqlens_q", "is empty; even with no sequence it holds a 0");
    check_indices("cu_seqlens_k", a_.cu_seqlens_k, bounds_.batch + 1, "batch + 1");
    if (a_.cache_lens) check_indices("cache_lens", a_.cache_lens, bounds_.batch, "batch");
    bounds_.q_tokens = a_.q.shape[0];
    bounds_.kv_tokens = a_.k.shape[0];
  }

  void check_paged() {
    const bool whole = p_.whole_sequences();
    check_pages();
    check("block_table", a_.block_table)
        .dtype(DType::int32, DType::int64)
        .shape({any, whole ? 1 : any}, "batch, pages of a sequence");
    if (a_.block_table.shape[1] > 1 && std::abs(a_.block_table.strides[1]) > INT32_MAX) {
      refuse<ErrorCode::layout>("block_table", "has its columns over 2^31 apart; copy it");
    }
    if (a_.table_rows) check_indices("table_rows", a_.table_rows, any, "batch");
    bounds_.batch = (a_.table_rows ? a_.table_rows : a_.block_table).shape[0];
    if (a_.table_starts) check_indices("table_starts", a_.table_starts, bounds_.batch, "batch");
    bounds_.q_tokens = a_.q.shape[0];
    check_indices("cache_lens", a_.cache_lens, bounds_.batch, "batch");
    if (a_.cu_seqlens_q) {
      check_indices("cu_seqlens_q", a_.cu_seqlens_q, bounds_.batch + 1, "batch + 1");
    } else if (bounds_.q_tokens != bounds_.batch) {
      refuse("q",
             "has {} queries for the {} sequences of block_table; give cu_seqlens_q, or one each",
             bounds_.q_tokens, bounds_.batch);
    }
    if (!a_.k_new && !a_.v_new) return;
    const auto check_new = [&](const char* name, const Tensor& rows, int dim) {
      check(name, rows)
          .dtype(p_.dtype)
          .shape({bounds_.q_tokens, p_.kv_heads, dim}, "queries, kv_heads, head dim")
          .rows();
    };
    check_new("k_new", a_.k_new, p_.head_dim);
    check_new("v_new", a_.v_new, p_.v_head_dim);
    check_writable(p_, keys_of(a_), values_of(a_), device_);
    if (p_.dtype != p_.kv_dtype) check_latent_scales(a_.k, a_.v, a_.k_scale, a_.v_scale);
  }

  void check_unused_tensors() const {
    const auto check_use = [&](const TensorField& field, const Tensor& tensor) {
      if (tensor && field.suits != nullptr)
        refuse_unless(field.suits(p_.shape), true, field.name, field.needs);
    };
    for_each_tensor_field(check_use, a_);
  }

  void check_scores() const {
    const Shape& shape = p_.shape;
    if (a_.scale && !std::isfinite(*a_.scale))
      refuse("scale", "is {}; it must be finite", *a_.scale);
    refuse_unless(shape.mask == Mask::window, a_.window != Window{}, "window", "Mask::window");
    if (a_.window.left < -1 || a_.window.right < -1) {
      refuse("window", "is ({}, {}); each side must be at least 0, or -1 for unlimited",
             a_.window.left, a_.window.right);
    }
    refuse_unless(shape.softcap, a_.softcap != 0, "softcap", "Shape::softcap");
    if (shape.softcap && !(a_.softcap > 0 && std::isfinite(a_.softcap))) {
      refuse("softcap", "is {}; it must be finite and above 0", a_.softcap);
    }
    if (shape.alibi) {
      const TensorCheck slopes = check("alibi_slopes", a_.alibi_slopes).dtype(DType::fp32);
      if (a_.alibi_slopes.rank == 2) {
        slopes.shape({bounds_.batch, p_.q_heads}, "batch, q_heads");
      } else {
        slopes.shape({p_.q_heads}, "q_heads");
      }
    }
    if (!shape.sinks) return;
    check("sinks", a_.sinks).shape({p_.q_heads}, "q_heads");
    if (a_.sinks.dtype > DType::bf16) {
      refuse("sinks", "has dtype {}; it must be fp32, fp16 or bf16", name(a_.sinks.dtype));
    }
  }

  void check_rope() const {
    if (!p_.has_rope()) return;
    const char* axes = "positions, rot / 2";
    check("rope_cos", a_.rope_cos).dtype(DType::fp32, p_.dtype).shape({any, any}, axes).rows();
    const std::int64_t positions = a_.rope_cos.shape[0], pairs = a_.rope_cos.shape[1];
    check("rope_sin", a_.rope_sin).dtype(a_.rope_cos.dtype).shape({positions, pairs}, axes).rows();
    if (2 * pairs > p_.head_dim) {
      refuse("rope_cos", "has {} columns, which would rotate {} of a head_dim of {}; it is [{}]",
             pairs, 2 * pairs, p_.head_dim, axes);
    }
    // Other topologies keep their lengths on the device.
    const std::int64_t needed =
        p_.dense() ? std::max(a_.k.shape[1], a_.q.shape[1] - a_.k.shape[1] + 1) : 1;
    if (positions < needed)
      refuse("rope_cos", "has {} positions, but {} are needed", positions, needed);
  }

  void check_padding() const {
    const auto [out, lse] = a_.zero_padding;
    refuse_unless(a_.cu_seqlens_q && bounds_.batch > 0, out || lse, "zero_padding",
                  "cu_seqlens_q, with at least one sequence");
    refuse_unless(bool(a_.lse), lse, "zero_padding", "lse");
  }

  /// The tensor that is blamed is the one for which a copy would do, so that Python can make it.
  void check_overlaps() const {
    const KvTensors k = keys_of(a_), v = values_of(a_);
    const std::array cache{k.elements, k.scales, k.tail, v.elements, v.scales, v.tail};
    const auto in_cache = [&](const Tensor& t) {
      return std::ranges::any_of(cache, [&](const Named& part) { return &part.tensor == &t; });
    };
    const auto is_written = [&](const Tensor& t) {
      return &t == &a_.out || &t == &a_.lse || &t == &a_.max_logits || (a_.k_new && in_cache(t));
    };
    const auto for_each_overlap = [&](const Tensor& written, auto visit) {
      if (!written || !is_written(written)) return;
      const ByteRange range(written);
      for_each_tensor(a_, [&](const char* name, const Tensor& other) {
        if (!other || &other == &written || !range.meets(ByteRange(other))) return;
        if (overlap(written, other)) visit(name, other);
      });
    };
    for (const auto& [pool, pages] : cache) {
      for_each_overlap(pages, [&, pool = pool](const char* name, const Tensor& other) {
        if (in_cache(other)) return;
        if (is_written(other)) refuse(name, "overlaps {}, and both are written to", pool);
        refuse<ErrorCode::layout>(name, "overlaps {}, which is appended to; copy it", pool);
      });
    }
    check("out", a_.out).rows();
    for (const auto& [result, tensor] :
         {std::pair{"out", &a_.out}, {"lse", &a_.lse}, {"max_logits", &a_.max_logits}}) {
      for_each_overlap(*tensor, [&, result = result](const char* name, const Tensor& other) {
        if (is_written(other)) refuse(name, "overlaps {}, and both are written to", result);
        // A query is read before its own result is stored, and the append ends before any is.
        const bool in_place =
            result == std::string_view("out") && &other == &a_.q && same_rows(a_.q, a_.out);
        if (in_place || &other == &a_.k_new || &other == &a_.v_new) return;
        refuse<ErrorCode::layout>(result, "overlaps {}; give it memory of its own", name);
      });
    }
  }

  /// The same for every launch of a kernel, so that what works on a decode works on a prefill.
  void check_alignment(const Selection& kernels, bool results) const {
    if (std::ranges::none_of(kernels, &KernelSpec::aligned)) return;
    const bool forwards = std::ranges::any_of(kernels, &KernelSpec::forward_strides);
    check("q", a_.q).aligned(forwards);
    if (a_.q_tail) check("q_tail", a_.q_tail).aligned(forwards);
    for (const auto& [name, rows] : {Named{"k", a_.k}, {"v", a_.v}, {"extra_k", a_.extra_k}}) {
      if (rows && !p_.scaled()) check(name, rows).aligned(forwards);
    }
    if (results) check("out", a_.out).aligned(false);
  }

  const Problem& p_;
  const Arguments& a_;
  Device device_;
  LaunchBounds bounds_{.num_splits = a_.num_splits, .batch_invariant = a_.batch_invariant};
};

}  // namespace

void require_rows(const char* argument, const Tensor& tensor, int rank, const char* axes) {
  if (tensor.rank != rank) {
    refuse(argument, "has {} axes; it must have {}, as [{}, heads, head_dim]", tensor.rank, rank,
           axes);
  }
  if (tensor.dtype > DType::bf16 && !is_quantised(tensor.dtype)) {
    refuse(argument, "has dtype {}; use fp32, fp16, bf16 or fp8", name(tensor.dtype));
  }
  if (const auto longest = std::ranges::max(std::span(tensor.shape).first(rank));
      longest > INT32_MAX) {
    refuse(argument, "has an axis of {}; the most is {}", longest, INT32_MAX);
  }
}

void check_scale(const char* name, const Scale& scale, DType of, std::int64_t batch,
                 std::int64_t heads, Device device) {
  refuse_unless(is_quantised(of), scale.value != 1 || scale.tensor, name, "that tensor to be fp8");
  if (!std::isfinite(scale.value) || scale.value == 0) {
    refuse(name, "is {}; it must be finite and not 0", scale.value);
  }
  const Tensor& t = scale.tensor;
  if (!t) return;
  if (scale.value != 1) refuse(name, "has both a value and a tensor; give one");
  const TensorCheck values = TensorCheck(name, t, device).dtype(DType::fp32);
  const auto or_one = [&](int axis, std::int64_t extent) {
    return t.shape[axis] == 1 ? 1 : extent;
  };
  if (t.rank == 1) {
    values.shape({or_one(0, heads)}, heads == 1 ? "1" : "kv_heads or 1");
  } else {
    values.shape({or_one(0, batch), or_one(1, heads)}, "batch or 1, kv_heads or 1");
  }
}

Shape shape_for(Topology topology, const Arguments& a) {
  require_operands(topology, a);
  const bool slots = topology == Topology::paged && !a.block_table && !a.cache_lens;
  Shape shape{
      .topology = topology,
      .q_heads = a.q.shape[a.q.rank - 2],
      .kv_heads = a.k.shape[a.k.rank - 2],
      .head_dim = a.q.shape[a.q.rank - 1] + (a.q_tail ? a.q_tail.shape[a.q_tail.rank - 1] : 0),
      .page_size = topology == Topology::paged ? a.k.shape[1] : 0,
      .mask = a.window == Window{} ? Mask::full : Mask::window,
      .softcap = a.softcap != 0,
      .alibi = bool(a.alibi_slopes),
      .sinks = bool(a.sinks),
      .rope = a.rope_cos || a.rope_sin ? Rope::neox : Rope::none,
      .out_dtype = a.out && a.out.dtype == DType::fp8 ? std::optional(a.out.dtype) : std::nullopt,
      .sparse = !a.key_indices       ? Sparse::none
                : a.query_block != 0 ? Sparse::blocks
                : slots              ? Sparse::slots
                                     : Sparse::keys};
  read_format(keys_of(a), values_of(a), shape);
  return shape;
}

LaunchBounds validate(const Problem& problem, const Selection& kernels, const Arguments& arguments,
                      Device device) {
  return Validator(problem, arguments, device).run(kernels);
}

LaunchBounds validate_inputs(const Problem& problem, const Selection& kernels,
                             const Arguments& arguments, Device device) {
  return Validator(problem, arguments, device).run_on_inputs(kernels);
}

void check_memory(const char* name, const Arguments& arguments, Workspace given,
                  std::size_t needed) {
  if (const std::size_t size = given.data != nullptr ? given.size : 0; size < needed) {
    refuse(name, "has {} bytes, but this launch needs {}; size it with Kernel::{}_size", size,
           needed, name);
  }
  if (needed == 0) return;
  const Tensor used = bytes_of({given.data, needed});
  for_each_tensor(arguments, [&](const char* other, const Tensor& tensor) {
    if (tensor && overlap(used, tensor)) refuse(name, "overlaps {}", other);
  });
}

void check_workspace(const Arguments& arguments, std::size_t needed) {
  check_memory("workspace", arguments, arguments.workspace, needed);
  if (arguments.schedule &&
      overlap(bytes_of({arguments.workspace.data, needed}), bytes_of(arguments.schedule.memory))) {
    refuse("workspace", "overlaps schedule");
  }
}

void validate(const LaunchBounds& bounds) {
  for (const auto& [what, count] : {std::pair{"sequences", bounds.batch},
                                    {"queries", bounds.q_tokens},
                                    {"keys", bounds.kv_tokens}}) {
    if (count < 0 || count > INT32_MAX) {
      reject("there are {} {}; a launch takes from 0 to {}", count, what, INT32_MAX);
    }
  }
  if (bounds.num_splits < 0 || bounds.num_splits > max_splits) {
    refuse("num_splits", "is {}; it must be from 1 to {}, or 0 to let Kiln choose",
           bounds.num_splits, max_splits);
  }
}

}  // namespace kiln
