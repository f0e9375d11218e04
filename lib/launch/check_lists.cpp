#include "lib/launch/check_lists.h"

#include "base/fail.h"
#include "base/tensor_fields.h"
#include "common/types.h"
#include "lib/launch/kv_format.h"
#include "lib/shape/overlap.h"
#include "lib/shape/tensor_check.h"

namespace kiln {
namespace {

/// A count of entries is found as a float, and slots are ints.
constexpr std::int64_t most_listed = 1 << 24, largest_query_block = 1 << 16;

void check_list_heads(const Problem& p, std::int64_t heads) {
  if (heads == 1 || (heads > 0 && heads % p.kv_heads == 0 && p.q_heads % heads == 0)) return;
  refuse("key_indices",
         "has lists for {} heads; give 1, one for each of the {} KV heads, or one for each of the "
         "{} query heads",
         heads, p.kv_heads, p.q_heads);
}

void check_query_lists(const Problem& p, const Arguments& a, const TensorCheck& indices) {
  const int token_axes = a.q.rank - 2;
  const bool by_head = a.key_indices.rank > token_axes + 1;
  auto extents = a.q.shape;
  extents[token_axes] = extents[token_axes + 1] = any_extent;
  indices.shape(std::span(extents).first(token_axes + (by_head ? 2 : 1)),
                "the axes of q without the last two, then entries or heads and entries");
  if (by_head) check_list_heads(p, a.key_indices.shape[token_axes]);
}

void check_block_lists(const Problem& p, const Arguments& a, std::int64_t batch,
                       const TensorCheck& indices) {
  if (a.query_block < 1 || a.query_block > largest_query_block ||
      a.query_block * p.group > INT32_MAX) {
    refuse("query_block", "is {}; it must be from 1 to {}", a.query_block, largest_query_block);
  }
  // Other topologies keep their lengths on the device.
  const std::int64_t rows = p.dense() ? device::ceil_div(a.q.shape[1], a.query_block) : any_extent;
  indices.shape({a.key_indices.shape[0] == 1 ? 1 : batch, any_extent, rows, any_extent},
                "batch or 1, heads, blocks of queries, entries");
  check_list_heads(p, a.key_indices.shape[1]);
}

/// `like` has the axes that it must, but for the last.
void check_list(const Problem& p, Named entries, Named lengths, const Tensor& like, Device device) {
  if (!entries.tensor && lengths.tensor)
    refuse(lengths.name, "is given, but it needs {}", entries.name);
  if (!entries.tensor) return;
  auto extents = like.shape;
  extents[like.rank - 1] = any_extent;
  TensorCheck(entries.name, entries.tensor, device)
      .dtype(DType::int32)
      .shape(std::span(extents).first(like.rank), "the axes of key_indices")
      .rows();
  if (const std::int64_t keys = entries.tensor.shape[like.rank - 1] * p.shape.index_block;
      keys > most_listed) {
    refuse(entries.name, "lists {} keys for a query; the most is {}", keys, most_listed);
  }
  if (!lengths.tensor) return;
  TensorCheck(lengths.name, lengths.tensor, device)
      .dtype(DType::int32)
      .shape(std::span(extents).first(like.rank - 1), "the axes of its list, without the last");
}

void check_pools(const Problem& p, const Arguments& a, Device device) {
  std::int64_t slots = a.k.shape[0] * a.k.shape[1];
  if (a.extra_indices || a.extra_k || a.extra_k_group_scales || a.extra_k_tail) {
    if (!a.extra_indices) refuse("extra_k", "is given, but it needs extra_indices");
    if (p.v_head_dim > p.head_dim) {
      refuse("extra_k", "holds its own values, so v_head_dim cannot be over head_dim");
    }
    check_format(p, extra_keys_of(a), p.head_dim,
                 std::array<std::int64_t, 3>{any_extent, any_extent, p.kv_heads},
                 "pages, page size, kv_heads, head_dim", device);
    slots += a.extra_k.shape[0] * a.extra_k.shape[1];
  }
  if (slots > INT32_MAX)
    refuse("k", "has {} slots, with any extra_k; the most is {}", slots, INT32_MAX);
}

}  // namespace

void check_lists(const Problem& p, const Arguments& a, std::int64_t batch, Device device) {
  const bool blocks = p.shape.sparse == Sparse::blocks;
  if (a.query_block != 0 && !blocks) refuse("query_block", "is given, but it needs Sparse::blocks");
  if (!p.listed()) return;
  const TensorCheck indices("key_indices", a.key_indices, device);
  blocks ? check_block_lists(p, a, batch, indices) : check_query_lists(p, a, indices);
  check_list(p, {"key_indices", a.key_indices}, {"index_lens", a.index_lens}, a.key_indices,
             device);
  check_list(p, {"extra_indices", a.extra_indices}, {"extra_lens", a.extra_lens}, a.key_indices,
             device);
  if (p.shape.sparse == Sparse::slots) check_pools(p, a, device);
}

void check_lists_to_fill(const Problem& p, const Arguments& a, std::int64_t batch, Device device) {
  const std::int64_t width = a.key_indices.shape[3];
  TensorCheck("extra_indices", a.extra_indices, device)
      .shape({batch, any_extent, any_extent, width},
             "batch, heads, blocks of queries, the entries of key_indices");
  if (p.dense() && width * p.shape.index_block < a.k.shape[1]) {
    refuse("key_indices", "has room for {} keys, but there are {}", width * p.shape.index_block,
           a.k.shape[1]);
  }
  for (const auto& [list, written] : {Named{"key_indices", a.key_indices},
                                      {"index_lens", a.index_lens},
                                      {"extra_indices", a.extra_indices},
                                      {"extra_lens", a.extra_lens}}) {
    TensorCheck(list, written, device).writable();
    for_each_tensor(a, [&, list = list, &written = written](const char* name, const Tensor& other) {
      if (&other != &written && overlap(written, other)) refuse(list, "overlaps {}", name);
    });
  }
}

}  // namespace kiln
