#include "lib/kernels/quantize.h"

#include "kernels/quantize_params.h"
#include "lib/launch/kernel.h"
#include "lib/launch/validate.h"
#include "lib/shape/overlap.h"
#include "lib/shape/tensor_check.h"

namespace kiln {
namespace {

void validate_quantize(const QuantizeArguments& a, DType dtype, Device device) {
  constexpr int width = device::QuantizeParams::pack_width;
  const TensorCheck x = TensorCheck("x", a.x, device).dtype(dtype);
  const int rank = a.x.rank;
  if (rank < 3) refuse("x", "has {} axes; it must have 3 or 4, and end in [heads, head_dim]", rank);
  const auto extents = std::span(a.x.shape).first(rank);
  x.shape(extents, "");
  if (extents.back() % width != 0) {
    refuse("x", "has a head_dim of {}; it must be a multiple of {}", extents.back(), width);
  }
  const TensorCheck out =
      TensorCheck("out", a.out, device).dtype(DType::fp8).shape(extents, "those of x").writable();

  const Tensor& scales = a.scale.tensor;
  const std::int64_t heads = extents[rank - 2];
  const std::int64_t groups = scales ? scales.shape[std::clamp(scales.rank, 1, 2) - 1] : 1;
  check_scale("scale", a.scale, DType::fp8, rank == 4 ? extents[0] : 1, groups, device);
  if (groups < 1 || heads % groups != 0) {
    refuse("scale", "has {} columns, which do not divide the {} heads of x", groups, heads);
  }

  x.rows().aligned_to(16);
  out.rows().aligned_to(width);
  for (const auto& [name, input] : {std::pair{"x", &a.x}, {"scale", &scales}}) {
    if (overlap(*input, a.out)) {
      refuse<ErrorCode::layout>("out", "overlaps {}; give it memory of its own", name);
    }
  }
}

}  // namespace

void QuantizeKernel::launch(const QuantizeArguments& arguments, Stream stream) const {
  validate_quantize(arguments, impl_->dtype, impl_->site.require_context()->device());
  if (arguments.x.empty()) return;
  Command command;
  bind_quantize(arguments, impl_->site.target->info(), command);
  impl_->stage.launch(command.arguments(), *command.map, command.grid, stream);
}

}  // namespace kiln
