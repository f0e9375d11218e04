#include "lib/kernels/merge.h"
#include "lib/launch/kernel.h"
#include "lib/shape/overlap.h"
#include "lib/shape/tensor_check.h"

namespace kiln {

void MergeKernel::launch(const MergeArguments& a, Stream stream) const {
  const Device device = impl_->site.require_context()->device();
  const TensorCheck first("out_a", a.out_a, device);
  const int axes = a.out_a.rank - 1;
  if (axes < 1) refuse("out_a", "has 1 axis; it needs rows, and an axis that its lse has too");

  const auto extents = std::span(a.out_a.shape).first(a.out_a.rank);
  const auto result = [&](const char* name, const Tensor& tensor) {
    return TensorCheck(name, tensor, device)
        .dtype(impl_->dtype)
        .shape(extents, "those of out_a")
        .rows();
  };
  const auto lse = [&](const char* name, const Tensor& tensor) {
    return TensorCheck(name, tensor, device)
        .dtype(DType::fp32)
        .shape(extents.first(axes), "those of out_a, without the last");
  };
  result("out_a", a.out_a);
  lse("lse_a", a.lse_a);
  result("out_b", a.out_b);
  lse("lse_b", a.lse_b);
  result("out", a.out).writable();
  if (a.lse) lse("lse", a.lse).writable();
  if (overlap(a.out, a.lse)) refuse("lse", "overlaps out, and both are written to");
  for (const auto& [name, input] : {std::pair{"out_a", &a.out_a},
                                    {"lse_a", &a.lse_a},
                                    {"out_b", &a.out_b},
                                    {"lse_b", &a.lse_b}}) {
    for (const auto& [written, output] : {std::pair{"out", &a.out}, {"lse", &a.lse}}) {
      const bool in_place = input->rank == output->rank && same_elements(*input, *output);
      if (in_place || !overlap(*input, *output)) continue;
      refuse<ErrorCode::layout>(written, "overlaps {}, and is not the same tensor", name);
    }
  }

  Command command;
  bind_merge_pair(a, command);
  impl_->stage.launch(command.arguments(), *command.map, command.grid, stream);
}

}  // namespace kiln
