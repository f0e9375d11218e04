#include <bit>
#include <cmath>
#include <random>

#include "tests/conformance/suite.h"

namespace kiln::test {
namespace {

/// The element at `index` of a row, after the transform by its definition.
double transformed(const Tensor& x, Index index) {
  const std::int64_t dim = x.shape[3], size = std::min<std::int64_t>(dim & -dim, 256);
  const std::int64_t column = index[3], first = column / size * size;
  double sum = 0;
  for (index[3] = first; index[3] < first + size; ++index[3]) {
    const bool odd = std::popcount(std::uint64_t(column & index[3]) % size) % 2 != 0;
    sum += (odd ? -1 : 1) * reference::read(x, index);
  }
  return sum / std::sqrt(size);
}

/// Of all but the last head, which must stay as it was. Some values saturate.
TEST_P(Conformance, QuantizeRoundsScaledRowsToTheNearest) {
  const KernelOptions options{.target = GetParam().options.target};
  const QuantizeKernel kernel = runtime().get_quantize_kernel(DType::bf16, options);
  const std::shared_ptr<Context> context = runtime().target(options)->context(std::nullopt);
  std::mt19937 random(1);
  for (const auto& [dim, hadamard] : {std::pair<std::int64_t, bool>{72, false},
                                      {8, true},
                                      {96, true},
                                      {128, true},
                                      {512, true}}) {
    const std::int64_t count = std::int64_t{2} * 3 * 7 * dim;
    std::vector<std::uint16_t> values(count);
    std::vector<std::uint8_t> codes(count, 0x7f);
    const std::array scales{0.5F, 2.0F, 0.003F, -1.0F};
    const Tensor x = Tensor::contiguous(values.data(), DType::bf16, {}, {2, 3, 7, dim});
    const Tensor out = Tensor::contiguous(codes.data(), DType::fp8, {}, {2, 3, 7, dim});
    reference::generate(x, [&](const Index&) { return std::normal_distribution<>()(random); });

    const Buffer from(context, 2 * count), to(context, count), by(context, sizeof(scales));
    from.upload(values.data());
    to.upload(codes.data());
    by.upload(scales.data());
    kernel.launch({.x = reference::slice(from.tensor(DType::bf16, {2, 3, 7, dim}), 2, 0, 6),
                   .out = reference::slice(to.tensor(DType::fp8, {2, 3, 7, dim}), 2, 0, 6),
                   .scale = {.tensor = by.tensor(DType::fp32, {2, 2})},
                   .hadamard = hadamard});
    to.download(codes.data());

    reference::for_each_index(out, [&, hadamard = hadamard](const Index& i) {
      const double got = reference::read(out, i);
      ASSERT_EQ(std::isnan(got), i[2] == 6);
      if (i[2] == 6) return;
      const double scale = scales[2 * i[0] + i[2] / 3];
      const double exact = (hadamard ? transformed(x, i) : reference::read(x, i)) / scale;
      // Half a step of FP8, and what fp32 loses on the way.
      const double wanted = reference::saturate(exact, DType::fp8);
      const double half_step = std::exp2(std::max(std::ilogb(wanted), -6) - 4);
      ASSERT_NEAR(got, wanted, half_step + 1e-5 / std::abs(scale)) << x.shape[3] << " columns";
    });
  }
}

}  // namespace
}  // namespace kiln::test
