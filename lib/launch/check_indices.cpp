// KILN_CHECK: what the kernels would clamp or skip in silence is named here.
#include <algorithm>
#include <span>
#include <vector>

#include "base/byte_range.h"
#include "base/fail.h"
#include "lib/kernels/params.h"
#include "lib/launch/validate.h"
#include "lib/variant/values.h"

namespace kiln {
namespace {

/// A host copy of an index vector or table.
class HostIndices {
 public:
  HostIndices(const Tensor& tensor, Context& context, Stream stream) : view_(indices_of(tensor)) {
    if (!tensor || tensor.empty()) return;
    const ByteRange range(tensor);
    bytes_.resize(range.last - range.first + 1);
    context.copy(bytes_.data(), std::bit_cast<const void*>(range.first), bytes_.size(), stream);
    view_.data = &bytes_[std::bit_cast<std::uintptr_t>(tensor.data) - range.first];
  }
  HostIndices(const HostIndices&) = delete;

  std::int64_t at(std::int64_t row, std::int64_t column = 0) const {
    return view_.at(row, int(column));
  }

 private:
  device::Indices view_;
  std::vector<char> bytes_;
};

/// Likewise of each sequence's pages.
class HostTable {
 public:
  HostTable(const Arguments& a, Context& context, Stream stream)
      : a_(a),
        table_(a.block_table, context, stream),
        rows_(a.table_rows, context, stream),
        starts_(a.table_starts, context, stream) {}

  std::int64_t row(std::int64_t s) const { return a_.table_rows ? rows_.at(s) : s; }
  std::int64_t start(std::int64_t s) const { return a_.table_starts ? starts_.at(s) : 0; }
  std::int64_t page(std::int64_t s, std::int64_t i) const {
    return table_.at(row(s), start(s) + i);
  }

  /// In keys. Throws if the sequence lies outside the table.
  std::int64_t capacity(std::int64_t s) const {
    const std::int64_t height = a_.block_table.shape[0], width = a_.block_table.shape[1];
    if (row(s) < 0 || row(s) >= height) {
      refuse("table_rows", "[{}] is {}, but block_table has {} rows", s, row(s), height);
    }
    if (start(s) < 0 || start(s) > width) {
      refuse("table_starts", "[{}] is {}, but block_table has {} columns", s, start(s), width);
    }
    return (width - start(s)) * a_.k.shape[1];
  }

 private:
  const Arguments& a_;
  HostIndices table_, rows_, starts_;
};

/// The length of each sequence.
std::vector<std::int64_t> read_lengths(const char* name, const Tensor& tensor, std::int64_t tokens,
                                       Context& context, Stream stream) {
  const HostIndices offsets(tensor, context, stream);
  std::vector<std::int64_t> lengths;
  for (std::int64_t i = 0; i < tensor.shape[0]; ++i) {
    const std::int64_t least = i == 0 ? 0 : offsets.at(i - 1);
    if (offsets.at(i) < least || offsets.at(i) > tokens) {
      refuse(name, "[{}] is {}; it must be from {} to the {} rows of its tensor", i, offsets.at(i),
             least, tokens);
    }
    if (i > 0) lengths.push_back(offsets.at(i) - least);
  }
  return lengths;
}

std::vector<std::int64_t> read_query_lengths(const Arguments& a, Context& context, Stream stream) {
  if (!a.cu_seqlens_q) return std::vector<std::int64_t>(a.q.shape[0], 1);
  return read_lengths("cu_seqlens_q", a.cu_seqlens_q, a.q.shape[0], context, stream);
}

/// The tensors that are indexed by position must span the sequence.
void check_positions(const Problem& problem, const Arguments& a, std::size_t sequence,
                     std::int64_t q_len, std::int64_t kv_len) {
  if (q_len == 0) return;
  check_variant_spans(problem.shape.variant, a, sequence, q_len, kv_len);
  const std::int64_t needed = std::max(kv_len, q_len - kv_len + 1);
  if (a.rope_cos && needed > a.rope_cos.shape[0]) {
    refuse("rope_cos", "has {} positions, but sequence {} needs {}", a.rope_cos.shape[0], sequence,
           needed);
  }
}

/// A block mask has a list for each block of queries. One to be filled has room for each key too.
void check_block_mask(const Problem& problem, const Arguments& a, bool fills_lists,
                      std::size_t sequence, std::int64_t q_len, std::int64_t kv_len) {
  const auto require = [&](const char* what, std::int64_t room, std::int64_t length) {
    if (length <= room) return;
    refuse("key_indices", "has blocks for {} {}, but sequence {} has {}", room, what, sequence,
           length);
  };
  require("queries", a.key_indices.shape[2] * a.query_block, q_len);
  if (fills_lists) require("keys", a.key_indices.shape[3] * problem.shape.index_block, kv_len);
}

/// These two give each sequence's count of keys.
std::vector<std::int64_t> check_spans(const Problem& problem, const Arguments& a,
                                      const std::vector<std::int64_t>& q_lens, Context& context,
                                      Stream stream) {
  auto spans = read_lengths("cu_seqlens_k", a.cu_seqlens_k, a.k.shape[0], context, stream);
  const HostIndices used(a.cache_lens, context, stream);
  for (std::int64_t s = 0; s < std::ssize(q_lens); ++s) {
    const std::int64_t kv_len = a.cache_lens ? used.at(s) : spans[s];
    if (kv_len < 0 || kv_len > spans[s]) {
      refuse("cache_lens", "[{}] is {}; by cu_seqlens_k it must be from 0 to {}", s, kv_len,
             spans[s]);
    }
    check_positions(problem, a, s, q_lens[s], kv_len);
    spans[s] = kv_len;
  }
  return spans;
}

std::vector<std::int64_t> check_pages(const Problem& problem, const Arguments& a,
                                      const std::vector<std::int64_t>& q_lens, Context& context,
                                      Stream stream) {
  const HostIndices lengths(a.cache_lens, context, stream);
  const HostTable table(a, context, stream);
  std::vector<std::int64_t> kv_lens(q_lens.size());
  for (std::int64_t s = 0; s < std::ssize(q_lens); ++s) {
    const std::int64_t cached = lengths.at(s), added = a.k_new ? q_lens[s] : 0;
    if (cached == 0 && q_lens[s] == 0) continue;  // Padding for a graph, whose row may be any.
    const std::int64_t capacity = table.capacity(s);
    if (cached < 0 || cached > capacity - added) {
      refuse("cache_lens",
             "[{}] is {}; with {} new tokens, and room for {} in block_table, it must be "
             "from 0 to {}",
             s, cached, added, capacity, capacity - added);
    }
    if (q_lens[s] == 0) continue;
    const std::int64_t kv_len = kv_lens[s] = cached + added;
    check_positions(problem, a, s, q_lens[s], kv_len);
    // Entries that no query sees may hold anything.
    if (problem.listed()) continue;
    const std::int64_t first_key =
        a.window.left < 0
            ? 0
            : std::max<std::int64_t>(kv_len - q_lens[s], a.window.left) - a.window.left;
    for (auto i = first_key / problem.page_size; i * problem.page_size < kv_len; ++i) {
      if (const std::int64_t page = table.page(s, i); page < 0 || page >= a.k.shape[0]) {
        refuse("block_table", "[{}][{}] is {}, but the pool has {} pages", table.row(s),
               table.start(s) + i, page, a.k.shape[0]);
      }
    }
  }
  return kv_lens;
}

}  // namespace

void check_indices(const Problem& problem, const Arguments& a, Context& context, Stream stream,
                   bool fills_lists) {
  if (problem.dense() || problem.shape.sparse == Sparse::slots || context.capturing(stream)) return;
  const auto q_lens = read_query_lengths(a, context, stream);
  const auto kv_lens =
      (problem.paged() ? check_pages : check_spans)(problem, a, q_lens, context, stream);
  if (problem.shape.sparse != Sparse::blocks) return;
  for (std::size_t s = 0; s < q_lens.size(); ++s) {
    if (q_lens[s] > 0) check_block_mask(problem, a, fills_lists, s, q_lens[s], kv_lens[s]);
  }
}

void check_scheduled_lengths(const Launch& launch) {
  const Arguments& a = launch.arguments;
  Context& context = *launch.site.context;
  const Stream stream = launch.stream;
  if (context.capturing(stream)) return;
  std::vector<device::Lineage> made(launch.bounds.batch);
  context.copy(made.data(), launch.planning.lineages, std::span(made).size_bytes(), stream);
  const auto q_lens = read_query_lengths(a, context, stream);
  const HostIndices offsets(a.cu_seqlens_q, context, stream),
      lengths(a.cache_lens, context, stream);
  const HostTable table(a, context, stream);
  for (std::int64_t s = 0; s < std::ssize(made); ++s) {
    const device::Sequence& was = made[s].as_planned;
    const std::int64_t q_start = a.cu_seqlens_q ? offsets.at(s) : s;
    const std::int64_t kv_len = lengths.at(s) + (a.k_new ? q_lens[s] : 0);
    if (was.q_start != q_start || was.q_len != q_lens[s] || was.kv_len != kv_len) {
      refuse("schedule",
             "was made for other lengths: sequence {} had {} queries from row {} and {} keys, and "
             "now has {} from row {} and {}; refill it",
             s, was.q_len, was.q_start, was.kv_len, q_lens[s], q_start, kv_len);
    }
    if (kv_len > 0 &&
        (was.table_row != table.row(s) || was.kv_start != table.start(s) * a.k.shape[1])) {
      refuse("schedule", "was made when sequence {} lay elsewhere in block_table; refill it", s);
    }
    for (int i = 0; launch.planning.members != nullptr && i < made[s].pages; ++i) {
      if (table.page(s, i) == table.page(made[s].parent, i)) continue;
      refuse("schedule",
             "was made for another block_table, in which sequences {} and {} shared page {}; "
             "refill it",
             made[s].parent, s, i);
    }
  }
}

}  // namespace kiln
