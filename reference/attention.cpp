#include "reference/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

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

/// A key, or else its value.
void read_key(const Call& call, const Sequence& sequence, std::int64_t key, std::int64_t kv_head,
              bool value, Values& row) {
  const Arguments& a = call.arguments;
  read_stored(is_extra(call, key) ? extra_keys_of(a)
              : value             ? values_of(a)
                                  : keys_of(a),
              key_index(call, sequence, key, kv_head), row);
  if (value) row.resize(call.shape.v_head_dim);
}

Values logits(const Call& call, const Sequence& sequence, std::int64_t token, std::int64_t head,
              std::int64_t kv_head, std::span<const std::int64_t> keys) {
  const Arguments& a = call.arguments;
  const std::int64_t c = sequence.position(token);
  const Index index = query_index(call, sequence, token, head);
  Values q = read_row(a.q, index);
  if (a.q_tail) std::ranges::copy(read_row(a.q_tail, index), std::back_inserter(q));
  q = rotated(call, std::move(q), c);
  const double scale = (a.scale ? *a.scale : 1 / std::sqrt(double(q.size()))) *
                       scale_of(a.q_scale, sequence, kv_head) *
                       scale_of(a.k_scale, sequence, kv_head);
  Values result, k;
  for (const std::int64_t j : keys) {
    read_key(call, sequence, j, kv_head, false, k);
    if (call.shape.topology != Topology::paged) k = rotated(call, std::move(k), j);
    double s = scale * std::transform_reduce(q.begin(), q.end(), k.begin(), 0.0);
    if (a.softcap != 0) s = a.softcap * std::tanh(s / a.softcap);
    if (a.alibi_slopes) s -= per_head(a.alibi_slopes, sequence.index, head) * std::abs(c - j);
    result.push_back(s);
  }
  for (std::size_t first = 0, end = 1; call.meaning && first < keys.size(); first = end++) {
    while (end < keys.size() && keys[end] == keys[end - 1] + 1) ++end;
    call.meaning->rescore(call, sequence, token, head, keys[first],
                          std::span(result).subspan(first, end - first));
  }
  return result;
}

std::int64_t slots_in(const Tensor& pool) { return pool.shape[0] * pool.shape[1]; }

/// The entries of one of a query's lists that count.
Values entries_of(const Call& call, const Tensor& list, const Tensor& lengths,
                  const Sequence& sequence, std::int64_t token, std::int64_t head) {
  if (!list) return {};
  const Arguments& a = call.arguments;
  const auto list_head = [&](int axis) { return head / (call.shape.q_heads / list.shape[axis]); };
  Index index{};
  if (call.shape.sparse == Sparse::blocks) {
    index = {list.shape[0] == 1 ? 0 : sequence.index, list_head(1), token / a.query_block};
    if (index[2] >= list.shape[2]) return {};
  } else {
    index =
        query_index(call, sequence, token, list.rank == a.q.rank ? list_head(list.rank - 2) : 0);
  }
  Values entries = read_row(list, index);
  if (lengths)
    entries.resize(std::size_t(std::clamp(read(lengths, index), 0.0, double(entries.size()))));
  return entries;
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
    if (call.shape.sparse == Sparse::slots) {
      s.kv_len = slots_in(a.k) + slots_in(a.extra_k);
    } else if (call.shape.topology == Topology::varlen) {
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
  if (call.shape.sparse == Sparse::slots) {
    const Arguments& a = call.arguments;
    const bool extra = is_extra(call, key);
    const auto [page, row] =
        std::div(extra ? key - slots_in(a.k) : key, (extra ? a.extra_k : a.k).shape[1]);
    return {page, row, head};
  }
  switch (call.shape.topology) {
    case Topology::dense: return {sequence.index, key, head};
    case Topology::varlen: return {sequence.kv_start + key, head};
    default:
      return {std::int64_t(
                  read(call.arguments.block_table, table_index(call, sequence, key / page_size))),
              key % page_size, head};
  }
}

std::int64_t slot_of(const Call& call, const Sequence& sequence, std::int64_t key) {
  const Tensor& pool = call.arguments.k;
  const Index row = key_index(call, sequence, key, 0);
  return row[0] < 0 || row[0] >= pool.shape[0] ? -1 : row[0] * pool.shape[1] + row[1];
}

bool is_extra(const Call& call, std::int64_t key) {
  return call.shape.sparse == Sparse::slots && key >= slots_in(call.arguments.k);
}

void read_stored(const KvTensors& rows, const Index& index, Values& values) {
  read_row(rows.elements.tensor, index, values);
  if (!rows.scales.tensor) return;
  if (rows.elements.tensor.dtype == DType::fp4) {
    constexpr std::array magnitudes{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
    for (const double byte : std::exchange(values, {})) {
      for (const int code : {int(byte) % 16, int(byte) / 16}) {
        values.push_back(code < 8 ? magnitudes[code] : -magnitudes[code - 8]);
      }
    }
  }
  const Values scales = read_row(rows.scales.tensor, index);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] *= scales[i * scales.size() / values.size()];
  if (rows.tail.tensor)
    std::ranges::copy(read_row(rows.tail.tensor, index), std::back_inserter(values));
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

std::vector<std::int64_t> attended_keys(const Call& call, const Sequence& sequence,
                                        std::int64_t token, std::int64_t head) {
  const Arguments& a = call.arguments;
  const Keys visible = visible_keys(call, sequence, token);
  std::vector<std::int64_t> keys;
  const auto add = [&](std::int64_t begin, std::int64_t end) {
    for (auto key = std::max(begin, visible.begin); key < std::min(end, visible.end); ++key)
      keys.push_back(key);
  };
  if (!a.key_indices || call.mapped) {
    add(visible.begin, visible.end);
    return keys;
  }
  const std::int64_t block = call.shape.index_block;
  const bool pooled = call.shape.sparse == Sparse::slots;
  const auto add_list = [&](const Tensor& list, const Tensor& lengths, Keys pool) {
    for (const double entry : entries_of(call, list, lengths, sequence, token, head)) {
      const std::int64_t first = pool.begin + std::int64_t(entry) * block;
      if (entry >= 0) add(first, std::min(first + block, pool.end));
    }
  };
  add_list(a.key_indices, a.index_lens, {0, pooled ? slots_in(a.k) : sequence.kv_len});
  add_list(a.extra_indices, a.extra_lens, {pooled ? slots_in(a.k) : 0, sequence.kv_len});
  return keys;
}

NewRows new_rows(const Call& call, const Sequence& sequence, std::int64_t token,
                 std::int64_t head) {
  const Arguments& a = call.arguments;
  const Index index = query_index(call, sequence, token, head);
  NewRows rows{integer(a.cache_lens, sequence.index) + token, read_row(a.k_new, index),
               read_row(a.v_new, index)};
  if (rows.key < sequence.kv_len) rows.k = rotated(call, rows.k, rows.key);
  if (!is_quantised(a.k.dtype)) return rows;
  const auto quantise = [&](Values& row, const Scale& scale) {
    const double divisor = call.dtype == DType::fp8 ? 1 : scale_of(scale, sequence, head);
    for (double& x : row) x = a.k_group_scales ? x / divisor : saturate(x / divisor, a.k.dtype);
  };
  quantise(rows.k, a.k_scale);
  quantise(rows.v, a.v_scale);
  return rows;
}

Row attend(const Call& call, const Sequence& sequence, std::int64_t token, std::int64_t head) {
  const Arguments& a = call.arguments;
  const std::int64_t kv_head = head / (call.shape.q_heads / call.shape.kv_heads);
  const std::vector<std::int64_t> keys = attended_keys(call, sequence, token, head);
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
    read_key(call, sequence, keys[i], kv_head, true, v);
    for (std::size_t d = 0; d < v.size(); ++d) row.out[d] += weight * v[d];
  }
  return row;
}

}  // namespace kiln::reference
