#include "lib/kernels/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "base/shape_fields.h"

namespace kiln {

std::string_view unless_gpu(const Request& request) {
  return request.target.lanes == 1 ? "the target is a CPU" : "";
}

std::string_view unless_matrix_unit_serves(const Request& request, std::string_view lacks) {
  const Problem& problem = request.problem;
  if (request.target.name == "iluvatar" && request.phase == Phase::prefill && problem.paged() &&
      problem.head_dim == 128) {
    return "on Iluvatar a pipelined paged prefill at head dim 128 was reported to give wrong "
           "results, so it stays on the warp kernel";
  }
  if (const std::string_view why = unless_gpu(request); !why.empty()) return why;
  if (!lacks.empty()) return lacks;
  if (problem.dtype == DType::fp32) return "matrix units would round fp32";
  if (problem.v_head_dim < 8) {
    return "it rounds the weights, and a row of under 8 values can cancel to less than that error";
  }
  return {};
}

KernelSpec from_template(std::string_view family, std::string_view header, std::string_view type) {
  return {.name = std::string(family),
          .entry = fmt::format("kiln_{}", family),
          .header = header,
          .type = type};
}

void add_topology(KernelSpec& spec, const Problem& problem) {
  const bool pooled = problem.shape.sparse == Sparse::slots;
  spec.includes.push_back(
      fmt::format("topology/{}.h", pooled ? "pool" : name(problem.shape.topology)));
  spec.types.emplace_back("Topology", pooled ? "Pool"
                                      : problem.paged()
                                          ? fmt::format("Paged<{}>", problem.page_size)
                                      : problem.dense() ? "Dense"
                                                        : "Varlen");
}

void add_layout(KernelSpec& spec, const Problem& problem) {
  add_topology(spec, problem);
  spec.set("v_head_dim", problem.v_head_dim);
}

void add_inputs(KernelSpec& spec, const Problem& problem) {
  spec.types.emplace_back("Q", name(problem.dtype));
  spec.set("head_dim", problem.head_dim);
  if (const Shape& s = problem.shape; problem.scaled()) {
    spec.includes.emplace_back("kv/scaled.h");
    spec.types.emplace_back(
        "KV",
        fmt::format("ScaledKv<{}, {}, {}, {}, Q>", name(problem.kv_dtype), spelled(s.scale_dtype),
                    s.scale_group, s.kv_tail > 0 ? s.head_dim - s.kv_tail : max_head_dim));
    return;
  }
  const bool fp8 = is_fp8(problem.kv_dtype);
  spec.includes.emplace_back(fp8 ? "kv/fp8.h" : "kv/plain.h");
  spec.types.emplace_back("KV",
                          fmt::format("{}<{}>", fp8 ? "Fp8Kv" : "PlainKv", name(problem.kv_dtype)));
}

void add_output(KernelSpec& spec, const Problem& problem) {
  spec.types.emplace_back("Out", problem.either_output ? "EitherHalf" : name(problem.out_dtype));
  spec.constants.emplace_back("sinks", fmt::to_string(problem.shape.sinks));
}

void add_masks(KernelSpec& spec, const Shape& shape) {
  const auto add_score = [&]<class T>(ShapeField field, const T& value) {
    if (field.kind != ShapeField::Kind::score) return;
    if constexpr (std::is_enum_v<T>) {
      // The templates name its type after the field.
      const char initial = char(field.name[0] - 'a' + 'A');
      spec.constants.emplace_back(field.name,
                                  fmt::format("{}{}::{}", initial, field.name + 1, name(value)));
    } else if constexpr (std::is_integral_v<T>) {
      spec.constants.emplace_back(field.name, fmt::to_string(value));
    }
  };
  for_each_shape_field(add_score, shape);
  spec.types.emplace_back("Variant", shape.variant ? "variant::Given" : "NoVariant");
  spec.variant = shape.variant;
  const bool listed = shape.sparse != Sparse::none;
  spec.includes.emplace_back(listed ? "keys/listed.h" : "keys/range.h");
  spec.types.emplace_back("Keys", listed ? "ListedKeys<Config>" : "RangeKeys<Config>");
  if (!listed) return;
  spec.constants.emplace_back("sparse", fmt::format("Sparse::{}", name(shape.sparse)));
  spec.set("index_block", int(shape.index_block));
}

KernelSpec attention(const Request& request, std::string_view family, std::string_view header,
                     std::string_view type) {
  KernelSpec spec = from_template(family, header, type);
  spec.name += fmt::format("_{}", name(request.phase));
  add_layout(spec, request.problem);
  add_inputs(spec, request.problem);
  add_output(spec, request.problem);
  add_masks(spec, request.problem.shape);
  return spec;
}

void add_work(KernelSpec& spec, std::string_view phase) {
  spec.constants.emplace_back("phase", fmt::format("Phase::{}", phase));
  spec.set("rows", spec.rows);
}

int keys_within_entry(const Problem& problem, int most, int unit) {
  for (int keys = most; problem.listed() && 2 * keys >= most; keys -= unit) {
    if (problem.shape.index_block % keys == 0) return keys;
  }
  return most;
}

int group_rows(const Problem& problem, int most) {
  return int(std::bit_ceil(unsigned(std::min(problem.group, most))));
}

int resident_blocks(const KernelSpec& spec, const TargetInfo& target, int most) {
  // The driver keeps 1 KiB for each block, on top of the limit for one.
  constexpr int reserved = 1024;
  return std::clamp((target.shared_memory + reserved) / (spec.shared_bytes + reserved), 1, most);
}

}  // namespace kiln
