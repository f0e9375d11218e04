// From 16 or 32 bits to FP8: templates/kernels/quantize.h.
#include "lib/kernels/quantize.h"

#include <cmath>

#include "kernels/quantize_params.h"
#include "lib/kernels/params.h"

namespace kiln {
namespace {

using device::QuantizeParams;

struct QuantizeBlock {
  int threads, packs;  ///< Of each thread.
};

QuantizeBlock quantize_block(const TargetInfo& target) {
  return target.lanes > 1 ? QuantizeBlock{256, 1} : QuantizeBlock{1, 256};
}

}  // namespace

KernelSpec quantize_kernel(DType dtype, const TargetInfo& target) {
  KernelSpec spec = from_template("quantize", "kernels/quantize.h", "Quantize");
  const auto [threads, packs] = quantize_block(target);
  spec.types.emplace_back("T", name(dtype));
  spec.threads = threads;
  spec.set("packs", packs);
  return spec;
}

void bind_quantize(const QuantizeArguments& a, const TargetInfo& target, Command& command) {
  using device::Divisor;
  constexpr int width = QuantizeParams::pack_width;
  const int axes = a.x.rank - 1;
  const std::int64_t dim = a.x.shape[axes], heads = a.x.shape[axes - 1],
                     tokens = a.x.shape[axes - 2];
  const std::int64_t packs = (axes == 3 ? a.x.shape[0] : 1) * tokens * heads * (dim / width);
  const Tensor& scales = a.scale.tensor;
  const int transformed =
      a.hadamard ? int(std::min<std::int64_t>(dim & -dim, QuantizeParams::longest_transform)) : 1;
  const QuantizeBlock block = quantize_block(target);
  command.set<QuantizeParams>(
      ceil_div<std::int64_t>(packs, std::int64_t{block.threads} * block.packs), 1, GridMap{},
      view_of(a.x, axes), view_of(a.out, axes), per_head(a.scale), Divisor(dim / width),
      Divisor(heads), Divisor(tokens), Divisor(scales ? heads / scales.shape[scales.rank - 1] : 1),
      packs, transformed / width, float(1 / std::sqrt(transformed)));
}

}  // namespace kiln
