// Tile policy of the Hopper kernel.
#include <algorithm>
#include <numeric>

#include "kernels/hopper/arguments.h"
#include "lib/select/config.h"

namespace kiln {
namespace {

/// What a variant keeps in registers beside the scores: its query, and the loads in flight.
int variant_registers(Variant variant) {
  const VariantSource& source = variant.source();
  if (source.score.empty() && source.mask.empty()) return 0;
  const auto is_tensor = [](const VariantParameter& p) { return !p.axes.empty(); };
  return std::ranges::any_of(source.parameters, is_tensor) ? 16 : 4;
}

/// The most keys whose scores and weights fit a thread's registers, beside its sums.
int most_keys(const Problem& problem, int rows, bool bulk) {
  const Shape& shape = problem.shape;
  const bool window = shape.mask == Mask::window, fp8 = problem.dtype == DType::fp8;
  const VariantSource& variant = shape.variant.source();
  // As `HopperAttention::loader_registers` has it.
  const bool light_loader = bulk && variant.first_key.empty() && variant.last_key.empty();
  // What the rest of the loop leaves, as found by compiling: past it, ptxas spills.
  int registers = fp8 ? 188 : 176;
  if (rows == 192)
    registers = 128 - (light_loader ? 0 : 8) - (fp8 || window || shape.alibi ? 4 : 0);
  registers -= variant_registers(shape.variant);

  const int sums = device::round_up(problem.v_head_dim, 16) / 2;
  const int keys = (registers - sums) * 8 / (4 + int(size_of(problem.dtype)));
  // A window's blocks hang over at both ends, so shorter ones waste less.
  return std::min(keys, rows == 192 && window ? 80 : 128);
}

}  // namespace

KernelSpec hopper_kernel(const Request& request) {
  const auto& [problem, target, phase, choice] = request;
  KernelSpec spec = attention(request, "hopper", "kernels/hopper/attention.h", "HopperAttention");
  const bool widens = problem.kv_dtype != problem.dtype;
  const bool bulk = !widens && (problem.page_size % 8 == 0 || problem.whole_sequences());
  device::hopper::Footprint tiles{.q_stages = 2,
                                  .stages = 3,
                                  .head_dim = problem.head_dim,
                                  .v_head_dim = problem.v_head_dim,
                                  .operand_bytes = int(size_of(problem.dtype))};
  const auto fits = [&] { return tiles.bytes() <= target.shared_memory; };

  // With two computing warpgroups, the tensor cores wait for softmax. A third fills the gaps, which
  // is worth far more than the registers that it takes from each.
  tiles.rows =
      problem.v_head_dim <= 128 && !widens ? choice.knob(spec, "rows", 192, {128, 192}) : 128;
  const int unit = widens ? 64 : 32 / tiles.operand_bytes;
  tiles.keys = most_keys(problem, tiles.rows, bulk) / unit * unit;
  if (!fits()) tiles.stages = 2;
  if (!fits()) tiles.q_stages = 1;
  while (!fits() && tiles.keys > unit) tiles.keys -= unit;
  tiles.keys = unit == 16   ? choice.knob(spec, "keys", tiles.keys, {48, 64, 80, 96, 112, 128})
               : unit == 32 ? choice.knob(spec, "keys", tiles.keys, {64, 96, 128})
                            : choice.knob(spec, "keys", tiles.keys, {64, 128});
  tiles.stages = choice.knob(spec, "stages", tiles.stages, {2, 3, 4});
  tiles.q_stages = choice.knob(spec, "q_stages", tiles.q_stages, {1, 2});

  spec.rows = tiles.rows;
  spec.keys = tiles.keys;
  if (problem.paged() && bulk) {
    spec.page_rows =
        problem.whole_sequences() ? tiles.keys : std::gcd(problem.page_size, tiles.keys);
  }
  spec.threads = 128 + 2 * tiles.rows;
  spec.shared_bytes = tiles.bytes();
  spec.aligned = true;
  spec.hopper = true;
  spec.set("rows", tiles.rows);
  spec.set("keys", tiles.keys);
  spec.set("q_stages", tiles.q_stages);
  spec.set("stages", tiles.stages);
  spec.set("page_rows", spec.page_rows);
  return spec;
}

}  // namespace kiln
