#include "common/divisor.h"

#include <gtest/gtest.h>

#include <random>

namespace kiln::test {
namespace {

TEST(Divisor, AgreesWithDivisionBesideEveryKindOfMultiple) {
  std::mt19937 dice(0);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the cases must repeat.
  std::vector<std::uint32_t> values{1, 2, 3, 7, 71, 128, 65535, 65537, INT32_MAX, 1U << 31};
  for (int i = 0; i < 200; ++i) values.push_back(1 + (dice() >> (1 + i % 31)));
  for (const std::uint32_t value : values) {
    const device::Divisor divisor(value);
    const std::int64_t last = UINT32_MAX / value;
    for (const std::int64_t times : {std::int64_t{1}, last / 2 + 1, last, last + 1, 2 * last}) {
      for (const std::int64_t n : {times * value - 1, times * value}) {
        const auto [quotient, remainder] = divisor.divide(n);
        ASSERT_EQ(quotient, n / value) << n << " / " << value;
        ASSERT_EQ(remainder, n % value) << n << " % " << value;
      }
    }
  }
}

}  // namespace
}  // namespace kiln::test
