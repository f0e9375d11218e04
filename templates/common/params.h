// Kernel arguments. The host fills these same structs, and this file is part of every cache key.
#pragma once

#include "common/divisor.h"
#include "kiln/grid_index.h"

namespace kiln::device {

/// A tensor of rows, with strides in elements. `outer` steps over a dense batch or over pages, and
/// is 0 where the sequences lie end to end.
struct View {
  void* data;
  i64 outer, row, head;

  constexpr i64 offset(i64 outer_index, i64 row_index, i64 head_index) const {
    return outer_index * outer + row_index * row + head_index * head;
  }
  template <class T>
  constexpr T* at(i64 outer_index, i64 row_index, i64 head_index) const {
    return static_cast<T*>(data) + offset(outer_index, row_index, head_index);
  }
};

/// Where K or V is stored. Only a format with scales for each token has the other two views.
struct Store : View {
  View scales, tail;
};

/// If not 0, queries may come in two parts, of which the first has this many columns. In latent
/// attention those meet the values.
constexpr int query_split(int head_dim, int v_head_dim) {
  return head_dim > v_head_dim && v_head_dim % 32 == 0 && head_dim % 16 == 0 ? v_head_dim : 0;
}

/// Whether a kernel has a path for `Params::latent`.
constexpr bool may_be_latent(int head_dim, int v_head_dim) {
  return head_dim > 256 && v_head_dim <= head_dim;
}

struct Query {
  int token, head;
};

struct Sequence {
  int index;
  int q_start, q_len;
  int kv_start, kv_len;  ///< Paged: they count along its row of the block table,
  int table_row = 0;     ///< which is this.

  /// Queries are aligned with the last keys. The padding rows of a tile count as the nearest query.
  constexpr int position(int token) const { return kv_len - q_len + clamp(token, 0, q_len - 1); }

  /// Of a query's row in q, out or lse.
  constexpr i64 offset(const View& view, Query query) const {
    return view.offset(index, q_start + query.token, query.head);
  }
  template <class T>
  constexpr T* row(const View& view, Query query) const {
    return static_cast<T*>(view.data) + offset(view, query);
  }
};

/// As `kiln::whole_sequence`: the page size of a pool whose pages may have any length.
inline constexpr int whole_sequence = 0x7fffffff;

/// A vector or table of int32 or int64.
struct Indices {
  const void* data;
  i64 stride;
  int column_stride;
  bool wide;

  constexpr i64 offset(i64 row, int column) const {
    return row * stride + i64(column) * column_stride;
  }
  constexpr i64 at(i64 row, int column = 0) const {
    const i64 i = offset(row, column);
    return wide ? static_cast<const i64*>(data)[i] : static_cast<const int*>(data)[i];
  }

  /// Of a vector, saturated to 32 bits; `absent` if it has no data. It has no branch, so that the
  /// reads of several vectors are in flight together.
  constexpr int narrowed(u32 index, int absent = 0) const {
    const int* words = static_cast<const int*>(data) + (index * stride << (wide ? 1 : 0));
    const int low = data != nullptr ? words[0] : absent, high = wide ? words[1] : 0;
    return !wide || high == low >> 31 ? low : (high >> 31) ^ 0x7fffffff;
  }
};

/// A float for each sequence and head. Strides of 0 broadcast; with no data, all are `constant`.
struct PerHead {
  const float* data;
  i64 sequence_stride, head_stride;
  float constant;

  constexpr float at(int sequence, int head) const {
    return data != nullptr ? data[sequence * sequence_stride + head * head_stride] : constant;
  }
};

/// A logit for each head, in the model's own type.
struct Sinks {
  enum class Type : u8 { fp32, fp16, bf16 };

  const void* data;
  i64 stride;
  Type type;
};

/// Results over some of a row's keys, which wait for the merge.
struct Partials {
  float* out;      ///< [slot, v_head_dim]
  float* lse;      ///< [slot]
  int slice_bits;  ///< 2 to this many lanes share out the parts of a row.
};

/// A block of the merge has so many items, each a slice of the parts of a few columns.
inline constexpr int merge_items = 128;
/// Latency is all that a merge costs, so an item loads this many parts together.
inline constexpr int merge_batch = 12;
/// One thread alone takes whole rows, as vectors.
constexpr int merge_width(int v_head_dim, int threads) {
  return v_head_dim % 4 != 0 ? 1 : threads == 1 ? v_head_dim : 4;
}

/// Tells the merge of a decoded sequence whose keys were cut into `parts`.
struct alignas(16) Split {
  i64 first, others;  ///< The result of part 0 is in slot `first`, and of part i in `others + i`.
  int sequence, q_start, q_len, parts;
};

/// Stream-K cuts sequences at multiples of this many keys.
inline constexpr int share_granule = 128;

struct Lineage;

enum class Step : u8 { prefill, decode, merge };

/// Which sequences go to the decode launch, and how it cuts their keys: see schedule/stream_k.h.
struct Decode {
  int max_queries;  ///< Sequences of up to this many queries are decoded. 0: none are.
  Step step;        ///< Of this launch, for a binary that serves them all.
  int row_tiles;    ///< Blocks that share the rows of one sequence and KV head.
  Divisor by_row_tiles, by_shares;

  bool stream_k;   ///< Else split-KV by sequence.
  u8 joint_heads;  ///< The adjacent KV heads that one block takes together, if its kernel can.
  int shares;      ///< Blocks on y: without stream-K, the sequences.
  int splits;      ///< Without stream-K: the most parts of a sequence.
  int granule;     ///< Without stream-K: a part is a multiple of this many keys.
  /// Without stream-K: slots are indexed by sequence and query, not by token.
  bool by_sequence;

  const Lineage* planned;  ///< A schedule's, whose sequences it then takes. May be null.

  int slots;            ///< For the partial results of one query and head.
  Split* to_merge;      ///< [shares]. Null if nothing is ever cut.
  int mergers, merged;  ///< Blocks on y of the merge, and the shares that each takes.
};

/// Some queries, with all their heads, against the keys of a sequence from `first_key` on. Each of
/// its tiles is cut along the keys into `parts` pieces.
///
/// The queries of a *shared* run are of several sequences, and its tokens count in
/// `Queue::members`. Its sequence has the common keys alone, and one query, which sees them all.
struct alignas(16) Run {
  Sequence sequence{};
  int first_token = 0, tokens = 0;
  int first_key = 0;
  int parts = 1;
  int first_partial = -1;  ///< Counted in queries. -1 if its results are final.
  int above = -1;          ///< The shared run that has the keys before `first_key`, if any.
  int first_member = 0;    ///< If there is one: where the sequence starts among the members.
  u16 shared = 0;          ///< A flag. Padding after a bool would be copied through memory on AMD.
  u16 lowered = 0;         ///< The rows by which its tiles are lower than the kernel's.
  // Through this run: the pieces of one KV head, and the queries that the merge must finish.
  u32 pieces_end = 0, merges_end = 0;
};

/// A query of a shared run.
struct Member {
  int sequence, q_start, token;
};

/// How the rows of a run fill tiles. A row is a query and one of `heads` heads of a group.
struct Tiling {
  int heads, packs;  ///< `heads * packs` is the group.
  u32 row_tiles;     ///< Of each pack.
  int height;        ///< The rows of each but the last.

  constexpr u32 tiles() const { return row_tiles * packs; }
};

/// How many heads of a group a kernel would have in each tile.
struct Packing {
  int heads, packs;
  int short_rows;  ///< Two tiles of this height end sooner than a full one and a low one. May be 0.

  /// A short run takes the whole group, so as to read its keys in the fewest tiles.
  /// Rows are counted in `Count`: those of a plan fit 31 bits.
  template <class Count = u32>
  constexpr Tiling tiling(int tokens, bool shared, int rows) const {
    const bool whole = shared || Count(tokens) * heads < Count(4 * rows);
    const int taken = whole ? heads * packs : heads;
    const Count all = Count(tokens) * taken;
    const bool halves = short_rows < rows && all > Count(rows) && all <= Count(2 * short_rows);
    return {taken, whole ? 1 : packs, u32((all + rows - 1) / rows), halves ? short_rows : rows};
  }
};

inline constexpr int dense_runs = 3;

/// The pieces of the prefill launch, in the order in which they start: see schedule/planner.h.
struct Queue {
  const Lineage* lineages;  ///< One for each sequence. Null if no keys are shared.
  const Member* members;
  const Run* runs;        ///< Null for a dense launch.
  const u32* mixed;       ///< For `in_mixed_order`. Null if there are too few tiles to mix.
  i64 first_slot;         ///< Of its partial results.
  int count;              ///< Of runs. With none, each tile of each sequence is one piece.
  int mergers;            ///< Blocks on y of the merge, after those of the decode.
  int lowered;            ///< As a run has it, for a launch with none.
  Run dense[dense_runs];  ///< Each stands for the same queries of every sequence.
};

/// Entries that each name `Config::index_block` keys. Its rows are queries, or blocks of them.
struct KeyList {
  View entries, lengths;
  int width;
};

/// A launch of listed keys. Each list has the same count of pieces: see schedule/lists.h.
struct Lists {
  KeyList first, second;
  int queries;  ///< That share a list.
  int height;   ///< Rows of each sequence, if those are blocks of queries.
  int heads;    ///< That share a list and a KV head.
  int places, parts;
  Divisor by_heads, by_places, by_row_tiles, by_parts;
  u32 pieces;
};

/// Pools whose slots the lists name.
struct Pools {
  Store extra;  ///< The second list's keys, whose first columns are its values.
  int extra_tokens;
  Divisor by_page_size, by_extra_page_size;
  View max_logits;  ///< If it has data, no list is cut, and each `row_max` must be the true one.
};

/// Which results get zeros in the rows of no sequence, and which blocks write those.
struct Padding {
  bool out, lse;
  int blocks;      ///< The first so many of this launch, counted along x and then y. 0: none.
  i64 grid_width;  ///< On x.
};

/// Axes count from the last, whose stride is 1 and is left out.
struct VariantTensor {
  const void* data;
  i64 byte_strides[3];
  int last[4];  ///< The highest index.
};

/// Each kind in the order of their names.
struct VariantValues {
  i64 scalars[8];  ///< An fp32 as its bits.
  VariantTensor tensors[8];
};

struct Params {
  GridMap grid;
  View q, q_tail, out, lse;
  Store k, v;
  Indices cu_seqlens_q, cu_seqlens_k, cache_lens, block_table, table_rows, table_starts;
  int batch;
  int q_tokens;   ///< Dense: in each sequence. Otherwise in all.
  int kv_tokens;  ///< Dense: in each sequence. Varlen: in all. Paged: a sequence's capacity.
  int pages, table_height;
  int q_heads, kv_heads, group;
  Divisor by_kv_heads, by_group;
  int window_left, window_right;  ///< Never negative: unlimited is the largest int.
  float scale, softcap;
  PerHead alibi_slopes, q_scale, k_scale, v_scale, out_scale;
  Sinks sinks;
  bool appends;           ///< The new keys count towards each length.
  bool aligned;           ///< Every row of q, k and v can be read in packs of 8.
  bool latent;            ///< Each row of v is the first columns of its row of k.
  bool out_is_fp16;       ///< For FP8 queries alone, whose output may be either 16-bit type.
  bool next_runs_beside;  ///< The next kernel will not wait for this one: see vendor/nvidia/pdl.h.
  /// Its work is divided by these arguments and a schedule alone, and so can be while earlier
  /// kernels still run: see common/previous_kernel.h.
  bool settled;
  Decode decode;
  Partials partials;
  Padding padding;
  Queue queue;
  Lists lists;
  Pools pools;
  VariantValues variant;
};

/// Of the pass that runs before attention. `q`, and `k` and `v`, are its destinations.
struct AppendParams : Params {
  View q_source{}, k_source{}, v_source{};  ///< One with no data is left alone.
  View cos{}, sin{};
  int rope_positions = 0, rope_dim = 0;
  bool tables_are_fp32 = false;
  Indices slots{};  ///< If it has data, this is the public write, which has no sequences.
  Divisor by_page_size{};
};

/// Of the kernel that lists the blocks that a mask leaves. It writes both of `lists`.
struct BlockMapParams : Params {
  bool compacts = false;  ///< The second step. The first classifies each block.
  int tried_heads = 1;    ///< Of those that share a list: all, if the mask tells them apart.
  int list_heads = 1;
};

/// Of the public merge. Tensors are [outer, row, head, dim].
struct MergePairParams {
  GridMap grid;
  View out_a, lse_a, out_b, lse_b, out, lse;
  int rows, dim;
};

}  // namespace kiln::device
