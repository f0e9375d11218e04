// KILN_CHECK: what the kernels would clamp or skip in silence is named here.
#include <algorithm>
#include <vector>

#include "base/fail.h"
#include "common/params.h"
#include "lib/launch/validate.h"
#include "lib/variant/values.h"

namespace kiln {
namespace {

/// A host copy of an index vector or table.
class HostIndices {
 public:
  HostIndices(const Tensor& tensor, Context& context, Stream stream)
      : width_(std::int64_t(size_of(tensor.dtype))), stride_(tensor.strides[0]) {
    if (!tensor || tensor.empty()) return;
    const std::int64_t last_row = (tensor.shape[0] - 1) * stride_;
    lowest_ = std::min<std::int64_t>(last_row, 0);
    bytes_.resize((std::abs(last_row) + (tensor.rank == 2 ? tensor.shape[1] : 1)) * width_);
    context.copy(bytes_.data(), static_cast<const char*>(tensor.data) + lowest_ * width_,
                 bytes_.size(), stream);
  }

  std::int64_t at(std::int64_t row, std::int64_t column = 0) const {
    const device::Indices view{bytes_.data(), 0, width_ == 8};
    return view.at(0, row * stride_ + column - lowest_);
  }

 private:
  std::int64_t width_, stride_, lowest_ = 0;
  std::vector<char> bytes_;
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

void check_pages(const Problem& problem, const Arguments& a,
                 const std::vector<std::int64_t>& q_lens, Context& context, Stream stream) {
  const HostIndices lengths(a.cache_lens, context, stream), table(a.block_table, context, stream);
  const std::int64_t capacity = a.block_table.shape[1] * a.k.shape[1];
  for (std::int64_t s = 0; s < std::ssize(q_lens); ++s) {
    const std::int64_t cached = lengths.at(s), added = a.k_new ? q_lens[s] : 0;
    if (cached < 0 || cached > capacity - added) {
      refuse("cache_lens",
             "[{}] is {}; with {} new tokens, and room for {} in block_table, it must be "
             "from 0 to {}",
             s, cached, added, capacity, capacity - added);
    }
    if (q_lens[s] == 0) continue;
    const std::int64_t kv_len = cached + added;
    check_positions(problem, a, s, q_lens[s], kv_len);
    // Entries that no query sees may hold anything.
    const std::int64_t first_key =
        a.window.left < 0
            ? 0
            : std::max<std::int64_t>(kv_len - q_lens[s], a.window.left) - a.window.left;
    for (auto i = first_key / problem.page_size; i * problem.page_size < kv_len; ++i) {
      if (table.at(s, i) < 0 || table.at(s, i) >= a.k.shape[0]) {
        refuse("block_table", "[{}][{}] is {}, but the pool has {} pages", s, i, table.at(s, i),
               a.k.shape[0]);
      }
    }
  }
}

}  // namespace

void check_indices(const Problem& problem, const Arguments& a, Context& context, Stream stream) {
  if (problem.dense() || context.capturing(stream)) return;
  const auto q_lens = read_query_lengths(a, context, stream);
  if (problem.paged()) {
    check_pages(problem, a, q_lens, context, stream);
  } else {
    const auto kv_lens =
        read_lengths("cu_seqlens_k", a.cu_seqlens_k, a.k.shape[0], context, stream);
    for (std::size_t s = 0; s < q_lens.size(); ++s) {
      check_positions(problem, a, s, q_lens[s], kv_lens[s]);
    }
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
      lengths(a.cache_lens, context, stream), table(a.block_table, context, stream);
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
    for (int i = 0; launch.planning.members != nullptr && i < made[s].pages; ++i) {
      if (table.at(s, i) == table.at(made[s].parent, i)) continue;
      refuse("schedule",
             "was made for another block_table, in which sequences {} and {} shared page {}; "
             "refill it",
             made[s].parent, s, i);
    }
  }
}

}  // namespace kiln
