// Launches. Arguments are converted on the stack, with no allocation.
#include "base/tensor_fields.h"
#include "lib/c/handles.h"
#include "lib/c/sized.h"
#include "lib/c/values.h"
#include "lib/c/variant_values.h"

namespace kiln::c {
namespace {

std::optional<float> to_score_scale(const kiln_arguments& a) {
  if (to_flag("has_scale", a.has_scale)) return a.scale;
  if (a.scale != 0) refuse("scale", "is {}, but has_scale is off; turn it on", a.scale);
  return std::nullopt;
}

Window to_window(const kiln_arguments& a) {
  if (to_flag("has_window", a.has_window)) return {a.window_left, a.window_right};
  if (a.window_left != 0 || a.window_right != 0) {
    refuse("window", "is ({}, {}), but has_window is off; turn it on", a.window_left,
           a.window_right);
  }
  return {};
}

Scale to_scale(const char* field, float value, const kiln_tensor& tensor) {
  return {value == 0 ? 1 : value, to_tensor(field, tensor)};
}

Schedule to_schedule(const kiln_schedule* given) {
  if (given == nullptr) return {};
  if (given->memory == nullptr) refuse("schedule", "is empty; fill it with kiln_kernel_schedule");
  return {{given->memory, given->size}, std::to_array(given->made_for)};
}

Arguments to_arguments(const kiln_arguments& a) {
  require_zero("reserved", a.reserved);
  Arguments converted{.scale = to_score_scale(a),
                      .window = to_window(a),
                      .softcap = a.softcap,
                      .q_scale = to_scale("q_scale", a.q_scale, a.q_scale_tensor),
                      .k_scale = to_scale("k_scale", a.k_scale, a.k_scale_tensor),
                      .v_scale = to_scale("v_scale", a.v_scale, a.v_scale_tensor),
                      .num_splits = a.num_splits,
                      .batch_invariant = to_flag("batch_invariant", a.batch_invariant),
                      .workspace = {a.workspace, a.workspace_size},
                      .zero_padding = {to_flag("zero_padding_out", a.zero_padding_out),
                                       to_flag("zero_padding_lse", a.zero_padding_lse)},
                      .schedule = to_schedule(a.schedule),
                      .out_scale = to_scale("out_scale", a.out_scale, a.out_scale_tensor),
                      .query_block = a.query_block};
  const auto convert = [](const TensorField& field, Tensor& to, const kiln_tensor& from) {
    to = to_tensor(field.name, from);
  };
  for_each_tensor_field(convert, converted, a);
  return converted;
}

/// Returns `use(converted)`, where those hold the variant's values too.
template <class Use>
auto with_arguments(const kiln_arguments* arguments, Use use) {
  const kiln_arguments given = read_sized("arguments", arguments);
  Arguments converted = to_arguments(given);
  const kiln_variant_values::Loan loan(given.variant_values, converted);
  return use(converted);
}

LaunchBounds to_bounds(const kiln_launch_bounds* bounds) {
  const kiln_launch_bounds b = read_sized("bounds", bounds);
  return {.batch = b.batch,
          .q_tokens = b.q_tokens,
          .kv_tokens = b.kv_tokens,
          .num_splits = b.num_splits,
          .batch_invariant = to_flag("batch_invariant", b.batch_invariant)};
}

WriteArguments to_write_arguments(const kiln_write_arguments* arguments) {
  const kiln_write_arguments a = read_sized("arguments", arguments);
  return {.k = to_tensor("k", a.k),
          .v = to_tensor("v", a.v),
          .k_cache = to_tensor("k_cache", a.k_cache),
          .v_cache = to_tensor("v_cache", a.v_cache),
          .slots = to_tensor("slots", a.slots),
          .k_scale = to_scale("k_scale", a.k_scale, a.k_scale_tensor),
          .v_scale = to_scale("v_scale", a.v_scale, a.v_scale_tensor),
          .k_group_scales = to_tensor("k_group_scales", a.k_group_scales),
          .v_group_scales = to_tensor("v_group_scales", a.v_group_scales),
          .k_tail = to_tensor("k_tail", a.k_tail),
          .v_tail = to_tensor("v_tail", a.v_tail)};
}

QuantizeArguments to_quantize_arguments(const kiln_quantize_arguments* arguments) {
  const kiln_quantize_arguments a = read_sized("arguments", arguments);
  return {.x = to_tensor("x", a.x),
          .out = to_tensor("out", a.out),
          .scale = to_scale("scale", a.scale, a.scale_tensor),
          .hadamard = to_flag("hadamard", a.hadamard)};
}

MergeArguments to_merge_arguments(const kiln_merge_arguments* arguments) {
  const kiln_merge_arguments a = read_sized("arguments", arguments);
  return {.out_a = to_tensor("out_a", a.out_a),
          .lse_a = to_tensor("lse_a", a.lse_a),
          .out_b = to_tensor("out_b", a.out_b),
          .lse_b = to_tensor("lse_b", a.lse_b),
          .out = to_tensor("out", a.out),
          .lse = to_tensor("lse", a.lse)};
}

}  // namespace
}  // namespace kiln::c

using namespace kiln::c;

kiln_status kiln_kernel_launch(const kiln_kernel* kernel, const kiln_arguments* arguments,
                               kiln_stream stream) {
  return guard([&] {
    const kiln::Kernel& k = deref("kernel", kernel).kernel;
    with_arguments(arguments, [&](const kiln::Arguments& a) { k.launch(a, stream); });
  });
}

kiln_status kiln_kernel_workspace_size(const kiln_kernel* kernel, const kiln_launch_bounds* bounds,
                                       size_t* bytes) {
  return guard([&] {
    size_t& size = result("bytes", bytes);
    size = deref("kernel", kernel).kernel.workspace_size(to_bounds(bounds));
  });
}

kiln_status kiln_kernel_workspace_size_for(const kiln_kernel* kernel,
                                           const kiln_arguments* arguments, size_t* bytes) {
  return guard([&] {
    size_t& size = result("bytes", bytes);
    const kiln::Kernel& k = deref("kernel", kernel).kernel;
    size = with_arguments(arguments,
                          [&](const kiln::Arguments& a) { return k.workspace_size_for(a); });
  });
}

kiln_status kiln_kernel_schedule(const kiln_kernel* kernel, const kiln_arguments* arguments,
                                 void* memory, size_t size, kiln_stream stream,
                                 kiln_schedule* schedule) {
  return guard([&] {
    kiln_schedule& filled = deref("schedule", schedule);
    const kiln::Kernel& k = deref("kernel", kernel).kernel;
    const kiln::Schedule made = with_arguments(
        arguments, [&](const kiln::Arguments& a) { return k.schedule(a, {memory, size}, stream); });
    filled = {made.memory.data, made.memory.size, {}};
    std::ranges::copy(made.made_for, filled.made_for);
  });
}

kiln_status kiln_kernel_schedule_size(const kiln_kernel* kernel, const kiln_launch_bounds* bounds,
                                      size_t* bytes) {
  return guard([&] {
    size_t& size = result("bytes", bytes);
    size = deref("kernel", kernel).kernel.schedule_size(to_bounds(bounds));
  });
}

kiln_status kiln_kernel_map_blocks(const kiln_kernel* kernel, const kiln_arguments* arguments,
                                   kiln_stream stream) {
  return guard([&] {
    const kiln::Kernel& k = deref("kernel", kernel).kernel;
    with_arguments(arguments, [&](const kiln::Arguments& a) { k.map_blocks(a, stream); });
  });
}

kiln_status kiln_write_kernel_launch(const kiln_write_kernel* kernel,
                                     const kiln_write_arguments* arguments, kiln_stream stream) {
  return guard(
      [&] { deref("kernel", kernel).kernel.launch(to_write_arguments(arguments), stream); });
}

kiln_status kiln_merge_kernel_launch(const kiln_merge_kernel* kernel,
                                     const kiln_merge_arguments* arguments, kiln_stream stream) {
  return guard(
      [&] { deref("kernel", kernel).kernel.launch(to_merge_arguments(arguments), stream); });
}

kiln_status kiln_quantize_kernel_launch(const kiln_quantize_kernel* kernel,
                                        const kiln_quantize_arguments* arguments,
                                        kiln_stream stream) {
  return guard(
      [&] { deref("kernel", kernel).kernel.launch(to_quantize_arguments(arguments), stream); });
}
