#include "tests/emulator/hopper/tensor_cores.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace kiln::emulator {
namespace {

/// The value of each pattern of bits.
std::vector<float> float_table(int exponent_bits, int fraction_bits, bool has_infinity) {
  const int top = (1 << exponent_bits) - 1, one = 1 << fraction_bits, sign = (top + 1) * one;
  std::vector<float> values(2 * sign);
  for (int bits = 0; bits < sign; ++bits) {
    const int exponent = bits / one, fraction = bits % one;
    float x = std::ldexp(float(exponent == 0 ? 2 * fraction : one + fraction),
                         exponent - top / 2 - fraction_bits);
    if (has_infinity && exponent == top) x = fraction == 0 ? INFINITY : NAN;
    if (bits == sign - 1) x = NAN;
    values[bits] = x;
    values[sign + bits] = -x;
  }
  return values;
}

const float* values_of(Wgmma::Type type) {
  static const std::array tables{float_table(5, 10, true), float_table(8, 7, true),
                                 float_table(4, 3, false)};
  return tables[type].data();
}

/// `a` has 16 rows of 32 bytes and `b` has `n`. If transposed, `b` has a row of `n` for each `k`.
template <class Bits>
void multiply(const Wgmma& instruction, const std::array<float*, 32>& d, const void* a,
              const void* b) {
  constexpr int depth = 32 / sizeof(Bits);
  using Quad = float __attribute__((vector_size(16)));
  const float* values = values_of(instruction.type);
  const auto at = [&](const void* matrix, int i) {
    Bits bits;
    std::memcpy(&bits, static_cast<const char*>(matrix) + i * sizeof(Bits), sizeof(Bits));
    return values[bits];
  };

  Quad columns[depth][4];
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < depth; ++k) columns[k][row / 4][row % 4] = at(a, row * depth + k);
  }
  const int n_step = instruction.transpose_b ? 1 : depth;
  const int k_step = instruction.transpose_b ? instruction.n : 1;
  // A lane holds two neighbouring columns of every eight, in two rows that are eight apart.
  for (int n = 0; n < instruction.n; n += 2) {
    Quad sums[2][4] = {};
    for (int k = 0; k < depth; ++k) {
      const float even = at(b, n * n_step + k * k_step), odd = at(b, (n + 1) * n_step + k * k_step);
      for (int i = 0; i < 4; ++i) {
        sums[0][i] += columns[k][i] * even;
        sums[1][i] += columns[k][i] * odd;
      }
    }
    for (int row = 0; row < 8; ++row) {
      float* own = d[4 * row + n % 8 / 2] + n / 8 * 4;
      const int i = row / 4, j = row % 4;
      Quad sum{sums[0][i][j], sums[1][i][j], sums[0][i + 2][j], sums[1][i + 2][j]};
      if (instruction.scale_d) sum += Quad{own[0], own[1], own[2], own[3]};
      std::memcpy(own, &sum, sizeof(sum));
    }
  }
}

/// What all the lanes must agree on.
auto uniform_part(const Wgmma& x) {
  return std::tuple(x.type, x.n, x.a_registers == nullptr, x.a_descriptor, x.b_descriptor,
                    x.scale_d, x.transpose_b);
}

}  // namespace

void TensorCores::converge(const Warp& warp) {
  block_.sync_warp();
  if (block_.lane() == 0 && std::ranges::count(warp.issued, warp.issued[0]) != 32) {
    block_.fault("some lanes of its warp skip a wgmma");
  }
}

void TensorCores::fence() {
  Warp& warp = warps_[block_.warp()];
  converge(warp);
  warp.fenced = true;
}

/// Lanes do not wait for one another here, which would take most of the time. The first to come
/// begins the product, and the others add their registers.
void TensorCores::issue(const Wgmma& operands) {
  Warp& warp = warps_[block_.warp()];
  const int lane = block_.lane(), place = warp.issued[lane]++ - warp.finished;
  if (place == std::ssize(warp.in_flight)) begin(warp, operands);
  Product& product = warp.in_flight[place];
  if (uniform_part(operands) != uniform_part(product.instruction)) {
    block_.fault("the lanes of its warp disagree on a wgmma");
  }
  product.d[lane] = operands.d;
  for (int i = 0; operands.a_registers != nullptr && i < 4; ++i) {
    SharedMemory::Unit& unit = product.a.units[2 * (lane / 4 + i % 2 * 8) + i / 2];
    std::memcpy(&unit[lane % 4 * 4], operands.a_registers + i, 4);
  }
}

void TensorCores::begin(Warp& warp, const Wgmma& operands) {
  // The ISA wants a fence only if the registers were touched, which after a wait they usually are.
  if (!warp.fenced) block_.fault("wgmma with no wgmma.fence since the start or the last wait");
  if (operands.n < 8 || operands.n > 256 || operands.n % 8 != 0) {
    block_.fault("wgmma has no shape m64n{}", operands.n);
  }
  if (operands.transpose_b && operands.type == Wgmma::e4m3) {
    block_.fault("wgmma cannot transpose FP8");
  }
  shared_.publish();
  Product& product = warp.in_flight.emplace_back(Product{operands});
  if (operands.a_registers != nullptr) {
    product.a.units.resize(2 * 16);
  } else {
    read(product.a, operands.a_descriptor, block_.warp() % 4 * 16, 16, false);
  }
  read(product.b, operands.b_descriptor, 0, operands.n, operands.transpose_b);
}

/// Takes `count` of the M or N, from `first`. In the ISA's canonical layouts for the 128-byte
/// swizzle, eight lines of 128 bytes lie together, and the next eight one stride on. A line runs
/// along K; or, if transposed, along 64 of N, and the next 64 lie one leading offset on.
void TensorCores::read(Operand& operand, std::uint64_t descriptor, int first, int count,
                       bool transposed) {
  const auto field = [&](int bit) { return unsigned(descriptor >> bit & 0x3fff) << 4; };
  const unsigned start = field(0), leading = field(16), stride = field(32);
  if (descriptor >> 62 != 1 || (descriptor >> 49 & 7) != 0) {
    block_.fault("only descriptors with the 128-byte swizzle and no base offset are emulated");
  }
  operand.units.resize(2 * count);
  operand.addresses.resize(2 * count);
  const int lines = transposed ? 16 : count, units = 2 * count / lines;
  for (int i = 0, line = first; line < first + lines; ++line) {
    for (int unit = 0; unit < units; ++unit, ++i) {
      operand.addresses[i] = swizzle_128(start + line / 8 * stride + line % 8 * 128 +
                                         unit / 8 * leading + unit % 8 * 16);
      operand.units[i] = shared_.read(operand.addresses[i]);
    }
  }
}

void TensorCores::commit() {
  Warp& warp = warps_[block_.warp()];
  converge(warp);
  if (block_.lane() == 0) warp.group_ends.push_back(warp.issued[0]);
}

void TensorCores::wait(int pending) {
  Warp& warp = warps_[block_.warp()];
  converge(warp);
  warp.awaited = std::ssize(warp.group_ends) > pending ? warp.group_ends.rbegin()[pending] : 0;
  if (warp.awaited <= warp.finished) return;
  warp.fenced = false;
  block_.wait(warp.waiting, [&] {
    return fmt::format("wgmma number {}, which not all of its warpgroup have issued", warp.awaited);
  });
}

bool TensorCores::warpgroup_has_issued(int warp, int count) const {
  const int first = warp / 4 * 4;
  return first + 4 <= std::ssize(warps_) &&
         std::all_of(&warps_[first], &warps_[first] + 4,
                     [&](const Warp& other) { return other.issued[0] >= count; });
}

bool TensorCores::finish_a_wait() {
  for (int rank = 0; rank < block_.warps(); ++rank) {
    const int index = block_.warp_in_order(rank);
    Warp& warp = warps_[index];
    if (warp.waiting.empty() || !warpgroup_has_issued(index, warp.awaited)) continue;
    for (; warp.finished < warp.awaited; ++warp.finished) {
      finish(warp.in_flight.front());
      warp.in_flight.pop_front();
    }
    block_.wake(warp.waiting);
    return true;
  }
  return false;
}

void TensorCores::finish(const Product& product) {
  for (const Operand* operand : {&product.a, &product.b}) {
    for (std::size_t i = 0; i < operand->addresses.size(); ++i) {
      if (shared_.holds(operand->addresses[i], operand->units[i])) continue;
      block_.fault("byte {} of shared memory is overwritten while a wgmma in flight reads it",
                   operand->addresses[i] - SharedMemory::base);
    }
  }
  const bool narrow = product.instruction.type == Wgmma::e4m3;
  (narrow ? multiply<std::uint8_t> : multiply<std::uint16_t>)(product.instruction, product.d,
                                                              product.a.units.data(),
                                                              product.b.units.data());
}

void TensorCores::require_finished() const {
  for (const Warp& warp : warps_) {
    if (warp.in_flight.empty()) continue;
    block_.fault("warp {} ends with a wgmma in flight", &warp - warps_.data());
  }
}

}  // namespace kiln::emulator
