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

/// As `kiln::whole_sequence`: the page size of a pool whose pages may have any length.
inline constexpr int whole_sequence = 0x7fffffff;

/// A vector or table of int32 or int64.
struct Indices {
  const void* data;
  i64 stride;
  bool wide;

  constexpr i64 at(i64 row, i64 column = 0) const {
    const i64 i = row * stride + column;
    return wide ? static_cast<const i64*>(data)[i] : static_cast<const int*>(data)[i];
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

/// Tells the merge of a sequence whose keys were cut into `parts`.
struct Split {
  i64 first, others;  ///< The result of part 0 is in slot `first`, and of part i in `others + i`.
  int sequence, q_start, q_len, parts;
};

/// Stream-K cuts sequences at multiples of this many keys.
inline constexpr int share_granule = 128;

enum class Step : u8 { prefill, decode, merge };

/// How a call shares its sequences between the prefill and the decode launch, and how the
/// decode cuts their keys: see common/split.h.
struct Decode {
  int max_queries;  ///< Sequences of up to this many queries are decoded. 0: none are.
  Step step;        ///< Of this launch, for a binary that serves them all.
  int row_tiles;    ///< Blocks that share the rows of one sequence and KV head.
  Divisor by_row_tiles, by_shares;

  bool stream_k;  ///< Else split-KV by sequence.
  int shares;     ///< Blocks on y: without stream-K, the sequences.
  int splits;     ///< Without stream-K: the most parts of a sequence.
  int granule;    ///< Without stream-K: a part is a multiple of this many keys.
  /// Without stream-K: slots are indexed by sequence and query, not by token.
  bool by_sequence;

  int slots;           ///< For the partial results of one query and head.
  float* partial_out;  ///< [query, head, slot, v_head_dim]
  float* partial_lse;  ///< [query, head, slot]
  Split* to_merge;     ///< [shares]. Null if nothing is ever cut.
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
  View q, k, v, out, lse;
  Indices cu_seqlens_q, cu_seqlens_k, cache_lens, block_table;
  int batch;
  int q_tokens;   ///< Dense: in each sequence. Otherwise in all.
  int kv_tokens;  ///< Dense: in each sequence. Varlen: in all. Paged: a sequence's capacity.
  int pages;
  int q_heads, kv_heads, group;
  Divisor by_kv_heads, by_group;
  int window_left, window_right;  ///< Never negative: unlimited is the largest int.
  float scale, softcap;
  PerHead alibi_slopes, sinks, q_scale, k_scale, v_scale;
  bool appends;           ///< The new keys count towards each length.
  bool aligned;           ///< Every row of q, k and v can be read in packs of 8.
  bool out_is_fp16;       ///< For FP8 queries alone, whose output may be either 16-bit type.
  bool next_runs_beside;  ///< The next kernel will not wait for this one: see vendor/nvidia/pdl.h.
  Decode decode;
  Padding padding;
  VariantValues variant;
};

/// Of the pass that runs before attention. `q`, and `k` and `v`, are its destinations.
struct AppendParams : Params {
  View q_source{}, k_source{}, v_source{};  ///< One with no data is left alone.
  View cos{}, sin{};
  int rope_positions = 0, rope_dim = 0;
  bool tables_are_fp32 = false;
};

/// Of the public merge. Tensors are [outer, row, head, dim].
struct MergePairParams {
  GridMap grid;
  View out_a, lse_a, out_b, lse_b, out, lse;
  int rows, dim;
};

}  // namespace kiln::device
