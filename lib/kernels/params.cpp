#include "lib/kernels/params.h"

#include <algorithm>
#include <cmath>

#include "lib/shape/tensor_check.h"
#include "lib/variant/values.h"

namespace kiln {
namespace {

static_assert(device::whole_sequence == whole_sequence);

std::int64_t stride_of(const Tensor& tensor, int axis) {
  return axis >= 0 && tensor.shape[axis] > 1 ? tensor.strides[axis] : 0;
}

device::Sinks sinks_of(const Tensor& tensor) {
  using enum device::Sinks::Type;
  return {tensor.data, tensor.strides[0],
          tensor.dtype == DType::fp32   ? fp32
          : tensor.dtype == DType::fp16 ? fp16
                                        : bf16};
}

int window_side(std::int64_t side) { return side < 0 || side > INT32_MAX ? INT32_MAX : int(side); }

/// Whether each row of `part` starts where that of `whole` does. One that is not given counts.
bool starts_alike(const device::View& part, const device::View& whole) {
  return part.data == nullptr || (part.data == whole.data && part.outer == whole.outer &&
                                  part.row == whole.row && part.head == whole.head);
}

bool is_latent(const Problem& problem, const device::Store& k, const device::Store& v) {
  // RoPE moves keys that are not paged.
  return problem.v_head_dim <= problem.head_dim && (problem.paged() || !problem.has_rope()) &&
         starts_alike(v, k) && starts_alike(v.scales, k.scales) && starts_alike(v.tail, k.tail);
}

int slots_of(const Tensor& pool) { return int(pool.shape[0] * pool.shape[1]); }

device::Pools pools_of(const Arguments& a) {
  const auto by_page_size = [](const Tensor& pool) {
    return device::Divisor(std::max<std::int64_t>(pool.shape[1], 1));
  };
  return {store_of(extra_keys_of(a)), slots_of(a.extra_k), by_page_size(a.k),
          by_page_size(a.extra_k), view_of(a.max_logits, 2)};
}

}  // namespace

device::View view_of(const Tensor& tensor, int axes) {
  if (!tensor) return {};
  return {tensor.data, stride_of(tensor, axes - 3), stride_of(tensor, axes - 2),
          stride_of(tensor, axes - 1)};
}

device::Store store_of(const KvTensors& rows) {
  const int axes = rows.elements.tensor.rank - 1;
  return {view_of(rows.elements.tensor, axes), view_of(rows.scales.tensor, axes),
          view_of(rows.tail.tensor, axes)};
}

device::Indices indices_of(const Tensor& tensor) {
  if (!tensor) return {};
  return {tensor.data, tensor.strides[0], int(stride_of(tensor, tensor.rank == 2 ? 1 : -1)),
          tensor.dtype == DType::int64};
}

device::PerHead per_head(const Scale& scale) {
  const Tensor& tensor = scale.tensor;
  if (!tensor) return {nullptr, 0, 0, scale.value};
  return {static_cast<const float*>(tensor.data), stride_of(tensor, tensor.rank - 2),
          stride_of(tensor, tensor.rank - 1), scale.value};
}

device::Params params_of(const Problem& problem, const Arguments& a, const LaunchBounds& bounds) {
  const int q_axes = a.q.rank - 1, kv_axes = a.k.rank - 1;
  const bool pooled = problem.shape.sparse == Sparse::slots;
  const std::int64_t kv_tokens =
      pooled            ? slots_of(a.k)
      : problem.paged() ? std::min<std::int64_t>(a.block_table.shape[1] * a.k.shape[1], INT32_MAX)
                        : a.k.shape[kv_axes - 2];
  const device::Store k = store_of(keys_of(a)), v = store_of(values_of(a));
  const bool keys_aligned =
      problem.scaled() || (rows_aligned(a.k) && rows_aligned(a.v) && rows_aligned(a.extra_k));
  return {.grid = {},
          .q = view_of(a.q, q_axes),
          .q_tail = view_of(a.q_tail, q_axes),
          .out = view_of(a.out, q_axes),
          .lse = view_of(a.lse, q_axes),
          .k = k,
          .v = v,
          .cu_seqlens_q = indices_of(a.cu_seqlens_q),
          .cu_seqlens_k = indices_of(a.cu_seqlens_k),
          .cache_lens = indices_of(a.cache_lens),
          .block_table = indices_of(a.block_table),
          .table_rows = indices_of(a.table_rows),
          .table_starts = indices_of(a.table_starts),
          .batch = int(bounds.batch),
          .q_tokens = int(a.q.shape[q_axes - 2]),
          .kv_tokens = a.k.empty() ? 0 : int(kv_tokens),
          .pages = problem.paged() ? int(a.k.shape[0]) : 0,
          .table_height = int(a.block_table.shape[0]),
          .q_heads = problem.q_heads,
          .kv_heads = problem.kv_heads,
          .group = problem.group,
          .by_kv_heads = device::Divisor(problem.kv_heads),
          .by_group = device::Divisor(problem.group),
          .window_left = window_side(a.window.left),
          .window_right = problem.shape.mask == Mask::causal ? 0 : window_side(a.window.right),
          .scale = a.scale.value_or(float(1 / std::sqrt(problem.head_dim))),
          .softcap = a.softcap,
          .alibi_slopes = per_head({.tensor = a.alibi_slopes}),
          .q_scale = per_head(a.q_scale),
          .k_scale = per_head(a.k_scale),
          .v_scale = per_head(a.v_scale),
          .out_scale = per_head(a.out_scale),
          .sinks = sinks_of(a.sinks),
          .appends = bool(a.k_new),
          .aligned = rows_aligned(a.q) && keys_aligned,
          .latent = is_latent(problem, k, v),
          .out_is_fp16 = a.out.dtype == DType::fp16,
          .next_runs_beside = false,
          .settled = (problem.dense() || a.schedule) && !problem.bounded() && !problem.listed(),
          .decode = {},
          .partials = {},
          .padding = {a.zero_padding.out, a.zero_padding.lse, 0, 0},
          .queue = {},
          .lists = {},
          .pools = pooled ? pools_of(a) : device::Pools{},
          .variant = bind_variant_values(problem.shape.variant, a)};
}

}  // namespace kiln
