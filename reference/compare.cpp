#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/tensor_fields.h"
#include "reference/attention.h"

namespace kiln::reference {
namespace {

/// Sums of squares.
struct Distance {
  double difference = 0, size = 0;

  void add(const std::vector<double>& got, const std::vector<double>& wanted) {
    for (std::size_t i = 0; i < got.size(); ++i) {
      difference += (got[i] - wanted[i]) * (got[i] - wanted[i]);
      size += wanted[i] * wanted[i];
    }
  }

  double relative() const {
    if (std::isnan(difference)) return INFINITY;
    return difference == 0 ? 0 : std::sqrt(difference / size);
  }
};

double lse_error(double got, double wanted) {
  if (got == wanted) return 0;
  const double error = std::abs(got - wanted) / std::max(std::abs(wanted), 1.0);
  return std::isnan(error) ? INFINITY : error;
}

/// The relative error of one rounding. For fp32, of the few that RoPE takes.
double roundoff(DType dtype) {
  switch (dtype) {
    case DType::fp32: return 0x1p-21;
    case DType::fp16: return 0x1p-11;
    case DType::bf16: return 0x1p-8;
    case DType::fp8_e5m2: return 0x1p-3;
    case DType::int8: return 0x1p-5;  // Of a group, whose peak is a few times its mean.
    case DType::fp4: return 0x1p-2;
    default: return 0x1p-4;
  }
}

/// Below this a result has an absolute error, and not a relative one: it is subnormal, or the
/// weights under 2^-100, which a kernel may flush to zero, count in it.
double least_precise(DType out) {
  return out == DType::fp16 ? 0x1p-14 : out == DType::fp8 ? 0x1p-6 : 0x1p-80;
}

double appended_error(const Call& call, const Sequence& sequence, std::int64_t token,
                      std::int64_t kv_head) {
  const NewRows rows = new_rows(call, sequence, token, kv_head);
  if (rows.key < 0 || rows.key >= sequence.kv_len) return 0;
  const Index index = key_index(call, sequence, rows.key, kv_head);
  Distance distance;
  std::vector<double> stored;
  read_stored(keys_of(call.arguments), index, stored);
  distance.add(stored, rows.k);
  read_stored(values_of(call.arguments), index, stored);
  distance.add(stored, rows.v);
  return distance.relative() / roundoff(call.arguments.k.dtype);
}

/// Copies into `before` what a launch may write.
void copy_results(const Call& after, Call& before) {
  const auto copy = [&](Tensor Arguments::* member, const Index& index, std::int64_t count) {
    const Tensor& from = after.arguments.*member;
    std::memcpy(address(before.arguments.*member, index), address(from, index),
                count * size_of(from.dtype));
  };
  const Arguments& a = after.arguments;
  for (const Sequence& s : sequences_of(after)) {
    for (std::int64_t token = 0; token < s.q_len; ++token) {
      for (std::int64_t head = 0; head < after.shape.q_heads; ++head) {
        copy(&Arguments::out, query_index(after, s, token, head), after.shape.v_head_dim);
        if (a.lse) copy(&Arguments::lse, query_index(after, s, token, head), 1);
      }
      const auto key = a.k_new ? std::int64_t(read(a.cache_lens, {s.index})) + token : -1;
      for (std::int64_t head = 0; key >= 0 && key < s.kv_len && head < a.k.shape[2]; ++head) {
        const Index row = key_index(after, s, key, head);
        if (row[0] < 0 || row[0] >= a.k.shape[0]) continue;
        for (const auto part :
             {&Arguments::k, &Arguments::v, &Arguments::k_group_scales, &Arguments::v_group_scales,
              &Arguments::k_tail, &Arguments::v_tail}) {
          if (a.*part) copy(part, row, (a.*part).shape[3]);
        }
      }
    }
  }
}

}  // namespace

double tolerance(DType dtype) {
  switch (dtype) {
    case DType::fp32: return 1e-5;
    case DType::fp16: return 1e-3;
    case DType::bf16: return 6e-3;
    default: return 6e-2;
  }
}

bool Errors::acceptable() const {
  return total <= bound && worst_row <= 4 * bound && lse <= 4 * bound && appended <= 1 &&
         stray.empty();
}

std::string Errors::text() const {
  if (!stray.empty()) return fmt::format("{} was changed outside the rows to be written", stray);
  if (appended > 1) return fmt::format("an appended row is off by {:.3g} roundings", appended);
  return fmt::format(
      "its error is {:.3g}, that of the LSE {:.3g}, and that of the worst row {:.3g} ({})", total,
      lse, worst_row, worst);
}

std::string stray_write(Call before, const Call& after) {
  const auto [out, lse] = after.arguments.zero_padding;
  if (out) fill(before.arguments.out, 0);
  if (lse) fill(before.arguments.lse, 0);
  copy_results(after, before);
  for (const auto list : {&Arguments::key_indices, &Arguments::index_lens,
                          &Arguments::extra_indices, &Arguments::extra_lens}) {
    const std::size_t i = after.block_of(after.arguments.*list);
    if (after.mapped) std::ranges::copy(after.blocks()[i], before.blocks()[i].begin());
  }
  std::string stray;
  for_each_tensor(after.arguments, [&](const char* name, const Tensor& tensor) {
    const std::size_t i = after.block_of(tensor);
    if (!stray.empty() || i == after.blocks().size()) return;
    const Call::Block &got = after.blocks()[i], &wanted = before.blocks()[i];
    if (std::memcmp(got.data(), wanted.data(), got.size()) != 0) stray = name;
  });
  return stray;
}

Answers::Answers(const Call& call, std::int64_t max_rows) {
  const std::int64_t heads = call.shape.q_heads;
  const std::vector<Sequence> sequences = sequences_of(call);
  std::vector<std::int64_t> first_rows{0};
  for (const Sequence& s : sequences) first_rows.push_back(first_rows.back() + s.q_len * heads);
  const std::int64_t rows = first_rows.back(), checked = std::min(rows, max_rows);

  answers_.resize(checked);
#pragma omp parallel for schedule(dynamic)
  for (std::int64_t i = 0; i < checked; ++i) {
    // One row from each of `checked` runs, at a place that moves so that every head gets a turn.
    const auto row =
        std::int64_t(double(rows) / double(checked) * double(i)) + i % (rows / checked);
    const auto s = std::ranges::upper_bound(first_rows, row) - first_rows.begin() - 1;
    const std::int64_t token = (row - first_rows[s]) / heads, head = row % heads;
    answers_[i] = {sequences[s], token, head, attend(call, sequences[s], token, head)};
  }
}

Errors Answers::judge(const Call& call) const {
  const Arguments& a = call.arguments;
  const std::int64_t group = call.shape.q_heads / call.shape.kv_heads;
  Errors errors{.bound = tolerance(call.shape.out_dtype.value_or(call.dtype))};
  const double least_size = std::pow(least_precise(a.out.dtype), 2) * double(call.shape.v_head_dim);
  Distance all;
  for (const auto& [sequence, token, head, wanted] : answers_) {
    const Index index = query_index(call, sequence, token, head);
    Distance own;
    own.add(read_row(a.out, index), wanted.out);
    // A sink can outweigh every key that a row sees.
    if (own.size > 0) own.size = std::max(own.size, least_size);
    all = {all.difference + own.difference, all.size + own.size};
    if (a.k_new) {
      errors.appended =
          std::max(errors.appended, appended_error(call, sequence, token, head / group));
    }
    if (a.lse) errors.lse = std::max(errors.lse, lse_error(read(a.lse, index), wanted.lse));
    if (own.relative() > errors.worst_row) {
      errors.worst_row = own.relative();
      errors.worst = fmt::format("sequence {}, query {}, head {}", sequence.index, token, head);
    }
  }
  errors.total = all.relative();
  return errors;
}

}  // namespace kiln::reference
