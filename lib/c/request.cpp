#include "lib/c/request.h"

#include "lib/c/handles.h"
#include "lib/c/sized.h"
#include "lib/c/values.h"

namespace kiln::c {

DType require_dtype(kiln_dtype dtype) {
  if (const auto given = to_dtype("dtype", dtype)) return *given;
  reject("dtype is not set; use one of the KILN_DTYPE_* constants");
}

Shape to_shape(const kiln_shape& shape) {
  return {.topology = to_topology(shape.topology).value_or(Topology::dense),
          .q_heads = shape.q_heads,
          .kv_heads = shape.kv_heads,
          .head_dim = shape.head_dim,
          .v_head_dim = shape.v_head_dim,
          .page_size = shape.page_size,
          .mask = to_mask(shape.mask).value_or(Mask::full),
          .softcap = to_flag("softcap", shape.softcap),
          .alibi = to_flag("alibi", shape.alibi),
          .sinks = to_flag("sinks", shape.sinks),
          .rope = to_rope(shape.rope).value_or(Rope::none),
          .kv_dtype = to_dtype("kv_dtype", shape.kv_dtype),
          .variant = shape.variant != nullptr ? shape.variant->variant : Variant()};
}

KernelOptions to_kernel_options(const char* name, const kiln_kernel_options* options) {
  if (options == nullptr) return {};
  const kiln_kernel_options given = read_sized(name, options);
  return {.target = to_text(given.target),
          .device = to_device(given.device),
          .prefill = to_text(given.prefill),
          .decode = to_text(given.decode)};
}

}  // namespace kiln::c
