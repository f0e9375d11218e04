#include "lib/kernels/append.h"
#include "lib/launch/kernel.h"
#include "lib/launch/validate.h"
#include "lib/shape/overlap.h"
#include "lib/shape/tensor_check.h"

namespace kiln {
namespace {

void check_write_overlaps(const WriteArguments& a) {
  if (overlap(a.k_cache, a.v_cache) && !same_rows(a.k_cache, a.v_cache)) {
    refuse("v_cache", "overlaps k_cache, and both are written to");
  }
  for (const auto& [name, input] : {std::pair{"k", &a.k},
                                    {"v", &a.v},
                                    {"slots", &a.slots},
                                    {"k_scale", &a.k_scale.tensor},
                                    {"v_scale", &a.v_scale.tensor}}) {
    if (overlap(*input, a.k_cache) || overlap(*input, a.v_cache)) {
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
  rows("k_cache", a.k_cache, p.kv_dtype,
       {any_extent, p.whole_sequences() ? any_extent : p.page_size, heads, p.head_dim},
       "pages, page_size, kv_heads, head_dim")
      .writable();
  rows("v_cache", a.v_cache, p.kv_dtype,
       {a.k_cache.shape[0], a.k_cache.shape[1], heads, p.v_head_dim},
       "the axes of k_cache, with v_head_dim")
      .writable();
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
  check_write_overlaps(a);
}

}  // namespace

Shape shape_for(const WriteArguments& a) {
  require_rows("k", a.k, 3, "tokens");
  require_rows("v", a.v, 3, "tokens");
  require_rows("k_cache", a.k_cache, 4, "pages, page_size");
  return {.topology = Topology::paged,
          .q_heads = a.k.shape[1],
          .head_dim = a.k.shape[2],
          .v_head_dim = a.v.shape[2],
          .page_size = a.k_cache.shape[1],
          .kv_dtype = a.k_cache.dtype};
}

void WriteKernel::launch(const WriteArguments& arguments, Stream stream) const {
  validate_write(impl_->problem, arguments, impl_->site.require_context()->device());
  if (arguments.slots.empty() || arguments.k_cache.empty()) return;
  Command command;
  bind_write(arguments, command);
  impl_->stage.launch(command.arguments(), *command.map, command.grid, stream);
}

}  // namespace kiln
