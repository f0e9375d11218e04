#include "reference/variant_values.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "reference/array.h"

namespace kiln::reference {
namespace {

bool is_integer(DType dtype) { return dtype >= DType::int32; }

std::int64_t longest_of(const Workload& w, std::int64_t Lengths::* length) {
  std::int64_t most = 1;
  for (const Lengths& lengths : w.sequences) most = std::max(most, lengths.*length);
  return most;
}

std::vector<std::int64_t> spanning_extents(const Workload& w, const VariantParameter& parameter) {
  constexpr double most_elements = 1 << 27;
  const std::int64_t queries = longest_of(w, &Lengths::q), keys = longest_of(w, &Lengths::kv);
  std::vector<std::int64_t> extents;
  double elements = 1;
  for (const char axis : parameter.axes) {
    extents.push_back(axis == 'b'   ? std::ssize(w.sequences)
                      : axis == 'h' ? w.shape.q_heads
                      : axis == 'q' ? queries
                      : axis == 'k' ? keys
                                    : std::max(queries, keys));
    elements *= double(extents.back());
  }
  if (elements > most_elements) {
    reject(
        "a random {} would have {:.3g} elements; give its value, name its axes, or lower the "
        "lengths",
        parameter.name, elements);
  }
  return extents;
}

void check_number(const VariantParameter& parameter, double x) {
  const DType dtype = parameter.dtype;
  const double end = dtype == DType::boolean ? 2
                     : dtype == DType::uint8 ? 256
                     : dtype == DType::int32 ? 0x1p31
                                             : 0x1p63;
  const bool fits = x == std::floor(x) && x >= (size_of(dtype) == 1 ? 0 : -end) && x < end;
  if (is_integer(dtype) && !fits) {
    reject("the value of {} holds {}, which is no {}", parameter.name, x, name(dtype));
  }
}

VariantValue make_value(const Workload& w, const VariantParameter& parameter,
                        const GivenValue& given, std::mt19937_64& random, Call& call) {
  const bool whole = is_integer(parameter.dtype), drawn = given.numbers.empty();
  const auto [low, high] =
      given.range.value_or(whole && size_of(parameter.dtype) == 1 ? GivenValue::Range{0, 1}
                           : whole ? GivenValue::Range{1, double(longest_of(w, &Lengths::kv))}
                                   : GivenValue::Range{-1, 1});
  for (const double x : drawn ? std::vector{low, high} : given.numbers) check_number(parameter, x);
  if (!drawn && given.extents.size() != parameter.axes.size()) {
    reject("the value of {} has {} axes; it must have {}", parameter.name, given.extents.size(),
           parameter.axes.size());
  }
  std::uniform_real_distribution<double> draw(low, high + (whole ? 1 : 0));
  auto next = [&, i = 0]() mutable {
    return !drawn ? given.numbers[i++] : whole ? std::floor(draw(random)) : draw(random);
  };
  if (parameter.axes.empty()) {
    if (whole) return {parameter.name, std::int64_t(next())};
    return {parameter.name, double(float(next()))};
  }
  const Tensor tensor =
      call.allocate(parameter.dtype, drawn ? spanning_extents(w, parameter) : given.extents);
  generate(tensor, [&](const Index&) { return next(); });
  return {parameter.name, tensor};
}

}  // namespace

void make_variant_values(const Workload& workload, std::mt19937_64& random, Call& call) {
  const std::vector<VariantParameter>& parameters = workload.shape.variant.source().parameters;
  for (const GivenValue& given : workload.values) {
    if (std::ranges::count(parameters, given.name, &VariantParameter::name) == 0) {
      reject("a value is given for '{}', which is no parameter of a variant here", given.name);
    }
    if (std::ranges::count(workload.values, given.name, &GivenValue::name) > 1) {
      reject("the value of {} is given twice", given.name);
    }
  }
  for (const VariantParameter& parameter : parameters) {
    const auto given = std::ranges::find(workload.values, parameter.name, &GivenValue::name);
    call.arguments.variant.push_back(make_value(
        workload, parameter, given != workload.values.end() ? *given : GivenValue{}, random, call));
  }
}

}  // namespace kiln::reference
