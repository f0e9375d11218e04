#include "reference/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kiln::reference {
namespace {

using Values = std::vector<double>;

std::int64_t integer(const Tensor& tensor, std::int64_t row) {
  return std::int64_t(read(tensor, {row}));
}

/// From a tensor that broadcasts to `[batch, heads]`.
double per_head(const Tensor& tensor, std::int64_t sequence, std::int64_t head) {
  if (tensor.shape[tensor.rank - 1] == 1) head = 0;
  if (tensor.rank == 1) return read(tensor, {head});
  return read(tensor, {tensor.shape[0] == 1 ? 0 : sequence, head});
}

double scale_of(const Scale& scale, const Sequence& sequence, std::int64_t kv_head) {
  return scale.tensor ? per_head(scale.tensor, sequence.index, kv_head) : scale.value;
}

Values rotated(const Call& call, Values row, std::int64_t position) {
  if (call.shape.rope == Rope::none) return row;
  const Values cos = read_row(call.arguments.rope_cos, {std::abs(position)});
  const Values sin = read_row(call.arguments.rope_sin, {std::abs(position)});
  const bool neox = call.shape.rope == Rope::neox;
  for (std::size_t m = 0; m < cos.size(); ++m) {
    double& x = row[neox ? m : 2 * m];
    double& y = row[neox ? m + cos.size() : 2 * m + 1];
    const double s = position < 0 ? -sin[m] : sin[m];
    std::tie(x, y) = std::pair{x * cos[m] - y * s, y * cos[m] + x * s};
  }
  return row;
}

Values logits(const Call& call, const Sequence& sequence, std::int64_t token, std::int64_t head,
              std::int64_t kv_head, Keys keys) {
  const Arguments& a = call.arguments;
  const std::int64_t c = sequence.position(token);
  const Values q = rotated(call, read_row(a.q, query_index(call, sequence, token, head)), c);
  const double scale = (a.scale ? *a.scale : 1 / std::sqrt(double(q.size()))) *
                       scale_of(a.q_scale, sequence, kv_head) *
                       scale_of(a.k_scale, sequence, kv_head);
  Values result, k;
  for (std::int64_t j = keys.begin; j < keys.end; ++j) {
    read_row(a.k, key_index(call, sequence, j, kv_head), k);
    if (call.shape.topology != Topology::paged) k = rotated(call, std::move(k), j);
    double s = scale * std::transform_reduce(q.begin(), q.end(), k.begin(), 0.0);
    if (a.softcap != 0) s = a.softcap * std::tanh(s / a.softcap);
    if (a.alibi_slopes) s -= per_head(a.alibi_slopes, sequence.index, head) * std::abs(c - j);
    result.push_back(s);
  }
  if (call.meaning) call.meaning->rescore(call, sequence, token, head, keys.begin, result);
  return result;
}

}  // namespace

std::vector<Sequence> sequences_of(const Call& call) {
  const Arguments& a = call.arguments;
  const auto span = [](const Tensor& offsets, std::int64_t s) {
    if (!offsets) return std::pair<std::int64_t, std::int64_t>{s, 1};
    return std::pair{integer(offsets, s),
                     std::max<std::int64_t>(integer(offsets, s + 1) - integer(offsets, s), 0)};
  };
  std::vector<Sequence> sequences(a.cu_seqlens_q ? a.cu_seqlens_q.shape[0] - 1 : a.q.shape[0]);
  for (std::int64_t i = 0; i < std::ssize(sequences); ++i) {
    Sequence& s = sequences[i] = {i, 0, a.q.shape[1], 0, a.k.shape[1]};
    if (call.shape.topology == Topology::dense) continue;
    std::tie(s.q_start, s.q_len) = span(a.cu_seqlens_q, i);
    if (call.shape.topology == Topology::varlen) {
      std::tie(s.kv_start, s.kv_len) = span(a.cu_seqlens_k, i);
      if (a.cache_lens) s.kv_len = std::clamp<std::int64_t>(integer(a.cache_lens, i), 0, s.kv_len);
    } else {
      s.kv_start = a.table_starts ? integer(a.table_starts, i) * call.shape.page_size : 0;
      s.kv_len = std::clamp<std::int64_t>(integer(a.cache_lens, i) + (a.k_new ? s.q_len : 0), 0,
                                          a.block_table.shape[1] * a.k.shape[1] - s.kv_start);
    }
  }
  return sequences;
}

Index query_index(const Call& call, const Sequence& sequence, std::int64_t token,
                  std::int64_t head) {
  if (call.shape.topology == Topology::dense) return {sequence.index, token, head};
  return {sequence.q_start + token, head};
}

Index table_index(const Call& call, const Sequence& sequence, std::int64_t page) {
  const Tensor& rows = call.arguments.table_rows;
  return {rows ? integer(rows, sequence.index) : sequence.index,
          sequence.kv_start / call.shape.page_size + page};
}

Index key_index(const Call& call, const Sequence& sequence, std::int64_t key, std::int64_t head) {
  const std::int64_t page_size = call.shape.page_size;
  switch (call.shape.topology) {
    case Topology::dense: return {sequence.index, key, head};
    case Topology::varlen: return {sequence.kv_start + key, head};
    default:
      return {std::int64_t(
                  read(call.arguments.block_table, table_index(call, sequence, key / page_size))),
              key % page_size, head};
  }
}

Keys unmasked_keys(const Call& call, const Sequence& sequence, std::int64_t token) {
  const std::int64_t c = sequence.position(token);
  const Window window = call.shape.mask == Mask::causal ? Window{-1, 0} : call.arguments.window;
  Keys keys{0, sequence.kv_len};
  if (window.left >= 0) keys.begin = std::max(keys.begin, c - window.left);
  if (window.right >= 0) keys.end = std::min(keys.end, c + window.right + 1);
  return keys;
}

Keys visible_keys(const Call& call, const Sequence& sequence, std::int64_t token) {
  const Keys keys = unmasked_keys(call, sequence, token);
  if (!call.meaning || keys.end <= keys.begin) return keys;
  const Keys bounds = call.meaning->bounds(call, sequence, token);
  return {std::max(keys.begin, bounds.begin), std::min(keys.end, bounds.end)};
}

NewRows new_rows(const Call& call, const Sequence& sequence, std::int64_t token,
                 std::int64_t head) {
  const Arguments& a = call.arguments;
  const Index index = query_index(call, sequence, token, head);
  NewRows rows{integer(a.cache_lens, sequence.index) + token, read_row(a.k_new, index),
               read_row(a.v_new, index)};
  if (rows.key < sequence.kv_len) rows.k = rotated(call, rows.k, rows.key);
  if (!is_fp8(a.k.dtype)) return rows;
  const auto quantise = [&](Values& row, const Scale& scale) {
    const double divisor = call.dtype == DType::fp8 ? 1 : scale_of(scale, sequence, head);
    for (double& x : row) x = saturate(x / divisor, a.k.dtype);
  };
  quantise(rows.k, a.k_scale);
  quantise(rows.v, a.v_scale);
  return rows;
}

Row attend(const Call& call, const Sequence& sequence, std::int64_t token, std::int64_t head) {
  const Arguments& a = call.arguments;
  const std::int64_t kv_head = head / (call.shape.q_heads / call.shape.kv_heads);
  const Keys keys = visible_keys(call, sequence, token);
  const Values s = logits(call, sequence, token, head, kv_head, keys);
  const double sink = a.sinks ? read(a.sinks, {head}) : -INFINITY;
  Row row{Values(call.shape.v_head_dim), sink};
  const auto hidden = [](double logit) { return logit == -INFINITY; };
  if (sink == INFINITY || std::ranges::all_of(s, hidden)) return row;

  const double top = std::max(std::ranges::max(s), sink);
  double sum = std::exp(sink - top);
  for (const double logit : s) sum += std::exp(logit - top);
  row.lse = top + std::log(sum);

  const double scale = scale_of(a.v_scale, sequence, kv_head) / scale_of(a.out_scale, sequence, 0);
  Values v;
  for (std::int64_t i = 0; i < std::ssize(s); ++i) {
    const double weight = std::exp(s[i] - top) / sum * scale;
    read_row(a.v, key_index(call, sequence, keys.begin + i, kv_head), v);
    for (std::size_t d = 0; d < v.size(); ++d) row.out[d] += weight * v[d];
  }
  return row;
}

}  // namespace kiln::reference
