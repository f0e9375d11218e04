#include "lib/kernels/append.h"
#include "lib/launch/kernel.h"
#include "lib/launch/kv_format.h"
#include "lib/launch/validate.h"
#include "lib/shape/overlap.h"
#include "lib/shape/tensor_check.h"

namespace kiln {
namespace {

void check_write_overlaps(const WriteArguments& a) {
  for (const auto& [name, input] : {std::pair{"k", &a.k},
                                    {"v", &a.v},
                                    {"slots", &a.slots},
                                    {"k_scale", &a.k_scale.tensor},
                                    {"v_scale", &a.v_scale.tensor}}) {
    for (const Tensor* written :
         {&a.k_cache, &a.v_cache, &a.k_group_scales, &a.v_group_scales, &a.k_tail, &a.v_tail}) {
      if (!overlap(*input, *written)) continue;
      refuse<ErrorCode::layout>(name, "overlaps a cache, which is written to; copy it");
    }
  }
}

void validate_write(const Problem& p, const WriteArguments& a, Device device) {
  const auto rows = [&](const char* name, const Tensor& tensor, DType dtype,
                        std::initializer_list<std::int64_t> extents, const char* axes) {
    return TensorCheck(name, tensor, device).dtype(dtype).shape(extents, axes).rows();
  };
  rows("k", a.k, p.dtype, {any_extent, any_extent, p.head_dim}, "tokens, kv_heads, head_dim");
  const std::int64_t tokens = a.k.shape[0], heads = a.k.shape[1];
  rows("v", a.v, p.dtype, {tokens, heads, p.v_head_dim}, "the axes of k, with v_head_dim");
  const KvTensors keys = keys_of(a), values = values_of(a);
  const std::array pool{any_extent, p.whole_sequences() ? any_extent : p.page_size, heads};
  check_format(p, keys, p.head_dim, pool, "pages, page_size, kv_heads, head_dim", device);
  check_format(p, values, p.v_head_dim, std::span(a.k_cache.shape).first(pool.size()),
               "the axes of k_cache, with v_head_dim", device);
  check_writable(p, keys, values, device);
  TensorCheck("slots", a.slots, device)
      .dtype(DType::int32, DType::int64)
      .shape({any_extent}, "tokens");
  if (a.slots.shape[0] > tokens) {
    refuse("slots", "has {} entries, but k has only {} rows", a.slots.shape[0], tokens);
  }
  for (const auto& [name, scale] : {std::pair{"k_scale", &a.k_scale}, {"v_scale", &a.v_scale}}) {
    check_scale(name, *scale, p.kv_dtype, 1, heads, device);
    if (p.dtype == DType::fp8 && (scale->value != 1 || scale->tensor)) {
      refuse(name, "is given, but rows that are fp8 already are stored as they are");
    }
  }
  check_latent_scales(a.k_cache, a.v_cache, a.k_scale, a.v_scale);
  check_write_overlaps(a);
}

}  // namespace

Shape shape_for(const WriteArguments& a) {
  require_rows("k", a.k, 3, "tokens");
  require_rows("v", a.v, 3, "tokens");
  require_rows("k_cache", a.k_cache, 4, "pages, page_size");
  Shape shape{.topology = Topology::paged,
              .q_heads = a.k.shape[1],
              .head_dim = a.k.shape[2],
              .page_size = a.k_cache.shape[1]};
  read_format(keys_of(a), values_of(a), shape);
  shape.v_head_dim = a.v.shape[2];
  return shape;
}

void WriteKernel::launch(const WriteArguments& arguments, Stream stream) const {
  validate_write(impl_->problem, arguments, impl_->site.require_context()->device());
  if (arguments.slots.empty() || arguments.k_cache.empty()) return;
  Command command;
  bind_write(arguments, command);
  impl_->stage.launch(command.arguments(), *command.map, command.grid, stream);
}

}  // namespace kiln
