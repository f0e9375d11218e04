// The pass before attention: appends new keys and values to their pages, and applies RoPE. Given
// slots in place of sequences, it is `write_cache`.
//
// Rotated queries, and rotated dense or varlen keys, go to the workspace. That costs one pass over
// rows that attention reads many times, and keeps RoPE out of every main loop.
#pragma once

#include "common/rope.h"
#include "topology/ragged.h"

namespace kiln::device {

/// Calls `visit(head, column)` for each `Width` columns of the `Config::heads_per_block` heads that
/// `block.x` stands for, shared among the threads of the block.
template <class Config, int Width, int Dim, class Visit>
KILN_FN void for_each_pack(GridIndex block, int heads, Visit visit) {
  constexpr int packs = ceil_div(Dim, Width);
  const i64 first_head = block.x * Config::heads_per_block;
  const int count = int(clamp<i64>(heads - first_head, 0, Config::heads_per_block));
  // One thread alone goes row by row, and so finds each row once.
  constexpr int run = Config::threads == 1 ? packs : 1;
  KILN_NO_UNROLL
  for (int i = thread_index() * run; i < count * packs; i += Config::threads * run) {
    KILN_NO_UNROLL
    for (int j = 0; j < run; ++j) visit(int(first_head) + i / packs, (i % packs + j) * Width);
  }
}

/// x: a share of one token's heads. y: token.
template <class Config>
class Append {
  using Q = typename Config::Q;
  using KV = typename Config::KV;
  using Element = typename KV::Element;
  using Rotated = typename Config::Rotated;
  using Topology = typename Config::Topology;

 public:
  using Arguments = AppendParams;

  KILN_FN static void run(const AppendParams& p, GridIndex block, void* /*shared*/) {
    if (Config::head_dim % 8 == 0 && Config::v_head_dim % 8 == 0 && p.aligned) {
      move_token<8>(p, block);
    } else {
      move_token<1>(p, block);
    }
  }

 private:
  template <int Width>
  KILN_FN static void move_token(const AppendParams& p, GridIndex block) {
    if constexpr (Topology::page_size != 0 && Config::rope == Rope::none) {
      if (p.slots.data != nullptr) return write_slot<Width>(p, block);
    }
    const Token query = find_token<Topology>(p, p.cu_seqlens_q, p.q_tokens, block.y);
    if (p.q_source.data != nullptr && query.index >= 0) rotate_queries<Width>(p, block, query);
    if constexpr (Topology::page_size != 0) {
      if (p.appends && query.index >= 0) append<Width>(p, block, query);
    } else {
      const Token key = find_token<Topology>(p, p.cu_seqlens_k, p.kv_tokens, block.y);
      if (key.index >= 0) rotate_keys<Width>(p, block, key);
    }
  }

  template <int Width>
  KILN_FN static void rotate_queries(const AppendParams& p, GridIndex block, const Token& token) {
    const Sequence& sequence = token.sequence;
    for_each_pack<Config, Width, Config::head_dim>(block, p.q_heads, [&](int head, int column) {
      const Query query{token.index, head};
      float x[Width];
      load_rotated<Config::rope, Q>(x, p, sequence.row<const Q>(p.q_source, query), column,
                                    sequence.position(token.index));
      store_rotated<Q>(sequence.row<Rotated>(p.q, query) + column, x, p.q_scale, sequence,
                       head / p.group);
    });
  }

  /// FP8 is scaled and widened: rounding it to FP8 again would lose accuracy, and could overflow.
  template <class From, int Width>
  KILN_FN static void store_rotated(Rotated* to, float (&x)[Width], const PerHead& scale,
                                    const Sequence& sequence, int kv_head) {
    if constexpr (is_fp8<From>) {
      const float factor = scale.at(sequence.index, kv_head);
      KILN_UNROLL
      for (float& value : x) value *= factor;
    }
    store_floats(to, x);
  }

  /// Values must have the type of the keys.
  template <int Width>
  KILN_FN static void rotate_keys(const AppendParams& p, GridIndex block, const Token& token) {
    restage_rows<Width, Config::head_dim, Config::rope>(p, block, token, p.k_source, p.k,
                                                        p.k_scale);
    if constexpr (!same<Element, Rotated>) {
      restage_rows<Width, Config::v_head_dim, Rope::none>(p, block, token, p.v_source, p.v,
                                                          p.v_scale);
    }
  }

  template <int Width, int Dim, Rope Style>
  KILN_FN static void restage_rows(const AppendParams& p, GridIndex block, const Token& token,
                                   const View& source, const View& staged, const PerHead& scale) {
    const Sequence& sequence = token.sequence;
    const KvPlace at = Topology::place(p, sequence, token.index);
    for_each_pack<Config, Width, Dim>(block, p.kv_heads, [&](int head, int column) {
      float x[Width];
      load_rotated<Style, Q>(x, p, source.at<Element>(at.outer, at.row, head), column, token.index);
      store_rotated<Element>(staged.at<Rotated>(at.outer, at.row, head) + column, x, scale,
                             sequence, head);
    });
  }

  /// A token's place in the pool.
  struct Place {
    i64 page;
    u32 row;
    int sequence, position;
  };

  template <int Width>
  KILN_FN static void append(const AppendParams& p, GridIndex block, const Token& token) {
    const Sequence& sequence = token.sequence;
    const i64 key = i64(Topology::cached(p, sequence.index)) + token.index;
    if (key < 0 || key >= sequence.kv_len) return;
    store_token<Width>(p, block,
                       {Topology::page_of(p, Topology::entry_of(p, sequence, int(key))),
                        u32(key) % Topology::page_size, sequence.index, int(key)});
  }

  template <int Width>
  KILN_FN static void write_slot(const AppendParams& p, GridIndex block) {
    const i64 slot = p.slots.at(block.y);
    if (slot < 0) return;
    const auto [page, row] = p.by_page_size.divide(slot);
    store_token<Width>(p, block, {page, row, 0, 0});
  }

  template <int Width>
  KILN_FN static void store_token(const AppendParams& p, GridIndex block, Place place) {
    if (place.page < 0 || place.page >= p.pages) return;
    store_rows<Width, Config::head_dim, Config::rope>(p, block, place, p.k_source, p.k, p.k_scale);
    sync_block();  // A value may lie within its key, as in MLA. It is then written last.
    store_rows<Width, Config::v_head_dim, Rope::none>(p, block, place, p.v_source, p.v, p.v_scale);
  }

  template <int Width, int Dim, Rope Style>
  KILN_FN static void store_rows(const AppendParams& p, GridIndex block, Place place,
                                 const View& source, const Store& pages, const PerHead& scale) {
    constexpr int run = KV::template run<Dim, Width>;
    for_each_pack<Config, run, Dim>(block, p.kv_heads, [&](int head, int first) {
      const auto read = [&](float(&x)[Width], int column) {
        load_rotated<Style, Q>(x, p, source.at<const Q>(0, block.y, head), column, place.position);
      };
      KV::template store<Q, Dim, Width>(
          KV::row(pages, {true, u32(place.page), u32(place.row)}, head), first, read,
          scale.at(place.sequence, head));
    });
  }
};

}  // namespace kiln::device
