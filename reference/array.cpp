#include "reference/array.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

namespace kiln::reference {
namespace {

/// A floating-point format narrower than fp32.
class Format {
 public:
  /// An `fnuz` format has a bias that is higher by one, and its NaN in the place of -0.
  Format(int bits, int mantissa, double largest, bool fnuz = false)
      : sign_(1U << (bits - 1)),
        mantissa_(mantissa),
        least_exponent_((fnuz ? 1 : 2) - (1 << (bits - mantissa - 2))),
        largest_(largest),
        saturates_(bits == 8),
        fnuz_(fnuz) {
    for (unsigned code = 0; code < 2 * sign_; ++code) values_.push_back(float(work_out(code)));
  }

  double decode(unsigned code) const { return values_[code]; }

  double largest() const { return largest_; }

  unsigned encode(double value) const {
    if (std::isnan(value)) return fnuz_ ? sign_ : sign_ - 1;
    const double magnitude = std::min(std::abs(value), saturates_ ? largest_ : 2 * largest_);
    const int exponent = std::max(std::ilogb(magnitude), least_exponent_);
    const auto steps = unsigned(std::nearbyint(std::ldexp(magnitude, mantissa_ - exponent)));
    const unsigned code = (unsigned(exponent - least_exponent_) << mantissa_) + steps;
    if (fnuz_ && code == 0) return 0;
    return (std::signbit(value) ? sign_ : 0) | (saturates_ ? code : std::min(code, infinity()));
  }

 private:
  unsigned infinity() const { return sign_ - (1U << mantissa_); }

  double work_out(unsigned code) const {
    if (fnuz_ && code == sign_) return NAN;
    if (code >= sign_) return -work_out(code - sign_);
    const int above_least = std::max(int(code >> mantissa_) - 1, 0);
    const double value = std::ldexp(code - (unsigned(above_least) << mantissa_),
                                    least_exponent_ + above_least - mantissa_);
    if (value <= largest_) return value;
    return code == infinity() ? INFINITY : NAN;
  }

  unsigned sign_;
  int mantissa_, least_exponent_;
  double largest_;
  bool saturates_, fnuz_;
  std::vector<float> values_;
};

const Format& format_of(DType dtype) {
  static const Format fp16(16, 10, 65504), bf16(16, 7, 0x1.fep127), fp8(8, 3, 448),
      e5m2(8, 2, 57344), fnuz(8, 3, 240, true);
  switch (dtype) {
    case DType::fp8: return fp8;
    case DType::fp8_e5m2: return e5m2;
    case DType::fp8_e4m3fnuz: return fnuz;
    case DType::fp16: return fp16;
    default: return bf16;
  }
}

template <class T>
T& element(const Tensor& tensor, const Index& index) {
  return *static_cast<T*>(address(tensor, index));
}

/// Fills `values` from the elements that lie `stride` apart.
void decode(DType dtype, const void* first, std::int64_t stride, std::span<double> values) {
  const auto each = [&]<class T>(const T* from, auto convert) {
    for (std::int64_t i = 0; i < std::ssize(values); ++i) values[i] = convert(from[i * stride]);
  };
  const auto plain = [](auto x) { return double(x); };
  const auto coded = [&format = format_of(dtype)](unsigned code) { return format.decode(code); };
  if (is_fp8(dtype)) return each(static_cast<const std::uint8_t*>(first), coded);
  switch (dtype) {
    case DType::fp32: return each(static_cast<const float*>(first), plain);
    case DType::int32: return each(static_cast<const std::int32_t*>(first), plain);
    case DType::int64: return each(static_cast<const std::int64_t*>(first), plain);
    case DType::int8: return each(static_cast<const std::int8_t*>(first), plain);
    case DType::ue8m0:
      return each(static_cast<const std::uint8_t*>(first),
                  [](int code) { return std::ldexp(1, code - 127); });
    case DType::fp4:
    case DType::boolean:
    case DType::uint8: return each(static_cast<const std::uint8_t*>(first), plain);
    default: return each(static_cast<const std::uint16_t*>(first), coded);
  }
}

}  // namespace

double saturate(double value, DType dtype) {
  const double largest = format_of(dtype).largest();
  return std::clamp(value, -largest, largest);
}

double read(const Tensor& tensor, const Index& index) {
  double value = 0;
  decode(tensor.dtype, address(tensor, index), 0, {&value, 1});
  return value;
}

void write(const Tensor& tensor, const Index& index, double value) {
  switch (tensor.dtype) {
    case DType::fp32: element<float>(tensor, index) = float(value); break;
    case DType::int32: element<std::int32_t>(tensor, index) = std::int32_t(value); break;
    case DType::int64: element<std::int64_t>(tensor, index) = std::int64_t(value); break;
    case DType::boolean: element<bool>(tensor, index) = value != 0; break;
    case DType::int8:
      element<std::int8_t>(tensor, index) = std::int8_t(std::clamp(value, -128.0, 127.0));
      break;
    case DType::ue8m0: element<std::uint8_t>(tensor, index) = std::ilogb(value) + 127; break;
    case DType::fp4:
    case DType::uint8: element<std::uint8_t>(tensor, index) = std::uint8_t(value); break;
    case DType::fp8:
    case DType::fp8_e5m2:
    case DType::fp8_e4m3fnuz:
      element<std::uint8_t>(tensor, index) = format_of(tensor.dtype).encode(value);
      break;
    default: element<std::uint16_t>(tensor, index) = format_of(tensor.dtype).encode(value);
  }
}

void read_row(const Tensor& tensor, Index index, std::vector<double>& row) {
  const int last = tensor.rank - 1;
  index[last] = 0;
  row.resize(tensor.shape[last]);
  decode(tensor.dtype, address(tensor, index), tensor.strides[last], row);
}

std::vector<double> read_row(const Tensor& tensor, const Index& index) {
  std::vector<double> row;
  read_row(tensor, index, row);
  return row;
}

Tensor slice(Tensor tensor, int axis, std::int64_t first, std::int64_t count) {
  Index start{};
  start[axis] = first;
  tensor.data = address(tensor, start);
  tensor.shape[axis] = count;
  return tensor;
}

Tensor transpose(Tensor tensor, int one, int other) {
  std::swap(tensor.shape[one], tensor.shape[other]);
  std::swap(tensor.strides[one], tensor.strides[other]);
  return tensor;
}

}  // namespace kiln::reference
