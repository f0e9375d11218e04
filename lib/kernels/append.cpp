// The pass before attention, which appends to pages and applies RoPE: templates/kernels/append.h.
#include "lib/kernels/append.h"

#include "lib/kernels/params.h"
#include "lib/shape/tensor_check.h"

namespace kiln {
namespace {

constexpr int appended_heads = 32;  ///< Of a block.

KernelSpec configure_append(const Request& request) {
  return append_kernel(request.problem, request.target);
}

/// Takes room for the rows that RoPE rewrites, and points the views at them.
void stage_rotated(Sizing& sizing, device::Params& p) {
  const Problem& problem = sizing.problem;
  if (!problem.has_rope()) return;
  const auto stage = [&](device::View& view, std::int64_t all_tokens, std::int64_t tokens,
                         std::int64_t heads, int dim) {
    void* data = sizing.workspace.take(all_tokens * heads, dim * size_of(problem.rotated_dtype()));
    view = {data, problem.dense() ? tokens * heads * dim : 0, heads * dim, dim};
  };
  const auto& [batch, q_tokens, kv_tokens, splits, invariant] = sizing.bounds;
  stage(p.q, q_tokens, p.q_tokens, problem.q_heads, problem.head_dim);
  if (!problem.paged()) stage(p.k, kv_tokens, p.kv_tokens, problem.kv_heads, problem.head_dim);
  if (problem.widens_keys())
    stage(p.v, kv_tokens, p.kv_tokens, problem.kv_heads, problem.v_head_dim);
}

void reserve_rotated(const KernelSpec& /*spec*/, Sizing& sizing) {
  device::Params unused{};
  stage_rotated(sizing, unused);
}

void plan_rotated(const KernelSpec& /*spec*/, Launch& launch) {
  stage_rotated(launch, launch.params);
}

void bind_append(const KernelSpec& /*spec*/, const Launch& launch, Command& command) {
  const Problem& problem = launch.problem;
  const Arguments& a = launch.arguments;
  if (!a.k_new && !problem.has_rope()) return;
  const int heads = problem.has_rope() ? problem.q_heads : problem.kv_heads;
  auto& append = command.set<device::AppendParams>(
      ceil_div(heads, appended_heads), std::max(launch.bounds.q_tokens, launch.bounds.kv_tokens),
      launch.params);
  const auto rows_of = [](const Tensor& tensor) { return view_of(tensor, tensor.rank - 1); };
  append.k_source = rows_of(problem.paged() ? a.k_new : a.k);
  append.v_source = rows_of(problem.widens_keys() ? a.v : a.v_new);
  if (problem.has_rope()) {
    append.q_source = rows_of(a.q);
    append.cos = view_of(a.rope_cos, 2);
    append.sin = view_of(a.rope_sin, 2);
    append.rope_positions = int(a.rope_cos.shape[0]);
    append.rope_dim = int(2 * a.rope_cos.shape[1]);
    append.tables_are_fp32 = a.rope_cos.dtype == DType::fp32;
  }
  // A pack of 8 must not straddle the halves of the rotated part.
  append.aligned &= rows_aligned(a.k_new) && rows_aligned(a.v_new) && append.rope_dim % 16 == 0;
}

}  // namespace

extern const KernelHost append_host{.name = "append",
                                    .configure = configure_append,
                                    .reserve = reserve_rotated,
                                    .plan = plan_rotated,
                                    .bind = bind_append};

KernelSpec append_kernel(const Problem& problem, const TargetInfo& target) {
  KernelSpec spec = from_template("append", "kernels/append.h", "Append");
  add_layout(spec, problem);
  add_inputs(spec, problem);
  spec.types.emplace_back("Rotated", name(problem.rotated_dtype()));
  spec.constants.emplace_back("rope", fmt::format("Rope::{}", name(problem.shape.rope)));
  spec.threads = target.lanes > 1 ? 128 : 1;
  spec.set("heads_per_block", appended_heads);
  return spec;
}

Shape written_shape(const Shape& shape, DType dtype) {
  if (const DType stored = shape.kv_dtype.value_or(dtype);
      stored != dtype && !is_quantised(stored)) {
    reject("the cache has dtype {}, and the rows to write have {}; use the same", name(stored),
           name(dtype));
  }
  const Shape s = normalize(shape, dtype);
  if (s.topology != Topology::paged) reject("write_cache needs the paged topology");
  if (s.rope != Rope::none) reject("write_cache applies no RoPE; rotate the keys, or pass k_new");
  return normalize({.topology = s.topology,
                    .q_heads = 1,
                    .head_dim = s.head_dim,
                    .v_head_dim = s.v_head_dim,
                    .page_size = s.page_size,
                    .kv_dtype = s.kv_dtype,
                    .scale_dtype = s.scale_dtype,
                    .scale_group = s.scale_group,
                    .kv_tail = s.kv_tail},
                   dtype);
}

void bind_write(const WriteArguments& a, Command& command) {
  const int heads = int(a.k.shape[1]);
  auto& write = command.set<device::AppendParams>(ceil_div(heads, appended_heads), a.slots.shape[0],
                                                  device::Params{});
  write.k_source = view_of(a.k, 2);
  write.v_source = view_of(a.v, 2);
  write.k = store_of(keys_of(a));
  write.v = store_of(values_of(a));
  write.pages = int(a.k_cache.shape[0]);
  write.kv_heads = heads;
  write.k_scale = per_head(a.k_scale);
  write.v_scale = per_head(a.v_scale);
  write.aligned = rows_aligned(a.k) && rows_aligned(a.v) &&
                  (a.k_group_scales || (rows_aligned(a.k_cache) && rows_aligned(a.v_cache)));
  write.slots = indices_of(a.slots);
  write.by_page_size = device::Divisor(a.k_cache.shape[1]);
}

}  // namespace kiln
