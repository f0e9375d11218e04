#include "reference/operations.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "kiln/buffer.h"
#include "reference/attention.h"

namespace kiln::reference {
namespace {

/// A tensor on a target's device, and its copy on the host.
class Mirrored {
 public:
  Mirrored(const KernelOptions& options, DType dtype, std::initializer_list<std::int64_t> extents,
           auto value)
      : bytes_(std::reduce(extents.begin(), extents.end(), size_of(dtype), std::multiplies())),
        buffer_(default_runtime().target(options)->context(std::nullopt), bytes_.size()),
        host_(Tensor::contiguous(bytes_.data(), dtype, {}, extents)),
        device_(buffer_.tensor(dtype, extents)) {
    generate(host_, value);
    buffer_.upload(bytes_.data());
  }

  const Tensor& host() const { return host_; }
  const Tensor& device() const { return device_; }
  double operator[](const Index& index) const { return read(host_, index); }

  /// Downloads it, and names the first element that is further from `wanted(index)` than
  /// `slack(index, wanted)`. NaN must be NaN.
  std::string first_fault(auto wanted, auto slack) {
    buffer_.download(bytes_.data());
    std::string fault;
    for_each_index(host_, [&](const Index& i) {
      const double got = read(host_, i), right = wanted(i);
      const bool near = std::isfinite(right) && std::abs(got - right) <= slack(i, right);
      if (near || got == right || (std::isnan(got) && std::isnan(right)) || !fault.empty()) return;
      for (int axis = 0; axis < host_.rank; ++axis) fault += fmt::format("[{}]", i[axis]);
      fault += fmt::format(" is {:.6g}, and not {:.6g}", got, right);
    });
    return fault;
  }

 private:
  Call::Block bytes_;
  Buffer buffer_;
  Tensor host_, device_;
};

auto normal_values(double deviation, unsigned seed) {
  return [random = std::mt19937(seed), deviation](const Index&) mutable {
    return std::normal_distribution<>(0, deviation)(random);
  };
}

double not_a_number(const Index& /*index*/) { return NAN; }

/// The element at `index` of a row, after the Hadamard transform by its definition.
double transformed(const Tensor& x, Index index) {
  const std::int64_t dim = x.shape[3], size = std::min<std::int64_t>(dim & -dim, 256);
  const std::int64_t column = index[3], first = column / size * size;
  double sum = 0;
  for (index[3] = first; index[3] < first + size; ++index[3]) {
    const bool odd = std::popcount(std::uint64_t(column & index[3]) % size) % 2 != 0;
    sum += (odd ? -1 : 1) * read(x, index);
  }
  return sum / std::sqrt(size);
}

/// Of all but the last head, which must stay as it was. Some values saturate.
std::string quantize_fault(DType dtype, std::int64_t dim, bool hadamard,
                           const KernelOptions& options) {
  constexpr std::int64_t heads = 6;
  const Mirrored x(options, dtype, {2, 3, heads + 1, dim}, normal_values(1, 1));
  const Mirrored scales(options, DType::fp32, {2, 2}, [](const Index& i) {
    return std::array{0.5, 2.0, 0.003, -1.0}[2 * i[0] + i[1]];
  });
  Mirrored out(options, DType::fp8, {2, 3, heads + 1, dim}, not_a_number);
  get_quantize_kernel(dtype, options)
      .launch({.x = slice(x.device(), 2, 0, heads),
               .out = slice(out.device(), 2, 0, heads),
               .scale = {.tensor = scales.device()},
               .hadamard = hadamard});

  const auto scale = [&](const Index& i) { return scales[{i[0], i[2] / (heads / 2)}]; };
  const std::string fault = out.first_fault(
      [&](const Index& i) -> double {
        if (i[2] == heads) return NAN;
        return saturate((hadamard ? transformed(x.host(), i) : x[i]) / scale(i), DType::fp8);
      },
      // Half a step of FP8, and what fp32 loses on the way.
      [&](const Index& i, double wanted) {
        return std::exp2(std::max(std::ilogb(wanted), -6) - 4) + 1e-5 / std::abs(scale(i));
      });
  if (fault.empty()) return {};
  return fmt::format("quantize of {} {} columns{} is wrong: out{}", dim, name(dtype),
                     hadamard ? " with hadamard" : "", fault);
}

/// The first side of each token's first head is empty.
std::string merge_fault(DType dtype, std::int64_t dim, const KernelOptions& options) {
  constexpr std::int64_t tokens = 37, heads = 3;
  const Mirrored a(options, dtype, {tokens, heads, dim}, normal_values(1, 1));
  const Mirrored b(options, dtype, {tokens, heads, dim}, normal_values(1, 2));
  const Mirrored lse_a(options, DType::fp32, {tokens, heads},
                       [draw = normal_values(3, 3)](const Index& i) mutable {
                         return i[1] == 0 ? -INFINITY : draw(i);
                       });
  const Mirrored lse_b(options, DType::fp32, {tokens, heads}, normal_values(3, 4));
  Mirrored out(options, dtype, {tokens, heads, dim}, not_a_number);
  Mirrored lse(options, DType::fp32, {tokens, heads}, not_a_number);
  get_merge_kernel(dtype, options)
      .launch({a.device(), lse_a.device(), b.device(), lse_b.device(), out.device(), lse.device()});

  const auto weight = [](const Mirrored& of, const Index& i) { return std::exp(of[{i[0], i[1]}]); };
  const auto total = [&](const Index& i) { return weight(lse_a, i) + weight(lse_b, i); };
  const auto joined = [&](const Index& i) {
    return (weight(lse_a, i) * a[i] + weight(lse_b, i) * b[i]) / total(i);
  };
  const auto within = [](double share) {
    return [share](const Index&, double wanted) { return share * std::max(std::abs(wanted), 1.0); };
  };
  const std::string of_out = out.first_fault(joined, within(tolerance(dtype)));
  const std::string of_lse = lse.first_fault([&](const Index& i) { return std::log(total(i)); },
                                             within(tolerance(DType::fp32)));
  if (of_out.empty() && of_lse.empty()) return {};
  return fmt::format("merge of {} {} columns is wrong: {}", dim, name(dtype),
                     of_out.empty() ? "lse" + of_lse : "out" + of_out);
}

}  // namespace

std::vector<OperationCase> operation_cases() {
  using enum DType;
  std::vector<OperationCase> cases;
  for (const DType dtype : {bf16, fp16, fp32}) {
    cases.emplace_back(std::bind_front(quantize_fault, dtype, 72, false));
    for (const int dim : {8, 96, 128, 512}) {
      cases.emplace_back(std::bind_front(quantize_fault, dtype, dim, true));
    }
    for (const int dim : {50, 512}) cases.emplace_back(std::bind_front(merge_fault, dtype, dim));
  }
  return cases;
}

}  // namespace kiln::reference
