// The pass before attention: appends new keys and values to their pages, and applies RoPE.
//
// Turned queries, and turned dense or varlen keys, go to the workspace. That costs one pass over
// rows that attention reads many times, and keeps RoPE out of every main loop.
#pragma once

#include "common/packs.h"
#include "common/rope.h"
#include "topology/ragged.h"

namespace kiln::device {

/// x: a share of one token's heads. y: token.
template <class Config>
class Append {
  using Q = typename Config::Q;
  using KV = typename Config::KV;
  using Turned = typename Config::Turned;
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
  struct Token {
    Sequence sequence;
    int index;  ///< In its sequence; negative if there is no such token.
  };

  template <int Width>
  KILN_FN static void move_token(const AppendParams& p, GridIndex block) {
    const Token query = find_token(p, block.y, /*keys=*/false);
    if (p.q_source.data != nullptr && query.index >= 0) turn_queries<Width>(p, block, query);
    if constexpr (Topology::page_size != 0) {
      if (p.appends && query.index >= 0) append<Width>(p, block, query);
    } else {
      const Token key = find_token(p, block.y, /*keys=*/true);
      if (key.index >= 0) turn_keys<Width>(p, block, key);
    }
  }

  KILN_FN static Token find_token(const Params& p, i64 row, bool keys) {
    const int tokens = keys ? p.kv_tokens : p.q_tokens;
    if constexpr (Topology::uniform) {
      if (row >= i64(p.batch) * tokens) return {{}, -1};
      return {Topology::sequence(p, int(row / tokens)), int(row % tokens)};
    } else {
      const Indices& offsets = keys ? p.cu_seqlens_k : p.cu_seqlens_q;
      const auto start = [&](int s) { return span_of(offsets, s, tokens).start; };
      const int s = find_sequence(p.batch, row, start);
      const i64 index = row - start(s);
      return {Topology::sequence(p, s),
              index < span_of(offsets, s, tokens).length ? int(index) : -1};
    }
  }

  template <int Width>
  KILN_FN static void turn_queries(const AppendParams& p, GridIndex block, const Token& token) {
    const Sequence& sequence = token.sequence;
    for_each_pack<Config, Width, Config::head_dim>(block, p.q_heads, [&](int head, int column) {
      const Query query{token.index, head};
      float x[Width];
      load_turned<Config::rope, Q>(x, p, sequence.row<const Q>(p.q_source, query), column,
                                   sequence.position(token.index));
      store_turned<Q>(sequence.row<Turned>(p.q, query) + column, x, p.q_scale, sequence,
                      head / p.group);
    });
  }

  /// FP8 is scaled and widened: rounding it to FP8 again would lose accuracy, and could overflow.
  template <class From, int Width>
  KILN_FN static void store_turned(Turned* to, float (&x)[Width], const PerHead& scale,
                                   const Sequence& sequence, int kv_head) {
    if constexpr (same<From, fp8>) {
      KILN_UNROLL
      for (float& value : x) value *= scale.at(sequence.index, kv_head);
    }
    store_floats(to, x);
  }

  /// Values must have the type of the keys.
  template <int Width>
  KILN_FN static void turn_keys(const AppendParams& p, GridIndex block, const Token& token) {
    restage_rows<Width, Config::head_dim, Config::rope>(p, block, token, p.k_source, p.k,
                                                        p.k_scale);
    if constexpr (same<KV, fp8>) {
      restage_rows<Width, Config::v_head_dim, Rope::none>(p, block, token, p.v_source, p.v,
                                                          p.v_scale);
    }
  }

  template <int Width, int Dim, Rope Style>
  KILN_FN static void restage_rows(const AppendParams& p, GridIndex block, const Token& token,
                                   const View& source, const View& staged, const PerHead& scale) {
    const Sequence& sequence = token.sequence;
    const int key = token.index;
    for_each_pack<Config, Width, Dim>(block, p.kv_heads, [&](int head, int column) {
      float x[Width];
      load_turned<Style, Q>(x, p, Topology::template kv_row<KV>(p, source, sequence, key, head),
                            column, key);
      store_turned<KV>(Topology::template kv_row<Turned>(p, staged, sequence, key, head) + column,
                       x, scale, sequence, head);
    });
  }

  template <int Width>
  KILN_FN static void append(const AppendParams& p, GridIndex block, const Token& token) {
    const i64 slot = Topology::cached(p, token.sequence.index) + token.index;
    if (slot < 0 || slot >= p.kv_tokens) return;
    append_rows<Width, Config::head_dim, Config::rope>(p, block, token, int(slot), p.k_source, p.k,
                                                       p.k_scale);
    sync_block();  // A value may lie within its key, as in MLA. It is then written last.
    append_rows<Width, Config::v_head_dim, Rope::none>(p, block, token, int(slot), p.v_source, p.v,
                                                       p.v_scale);
  }

  template <int Width, int Dim, Rope Style>
  KILN_FN static void append_rows(const AppendParams& p, GridIndex block, const Token& token,
                                  int slot, const View& source, const View& pages,
                                  const PerHead& scale) {
    const Sequence& sequence = token.sequence;
    for_each_pack<Config, Width, Dim>(block, p.kv_heads, [&](int head, int column) {
      KV* to = Topology::template kv_row<KV>(p, pages, sequence, slot, head);
      if (to == nullptr) return;
      float x[Width];
      load_turned<Style, Q>(x, p, sequence.row<const Q>(source, {token.index, head}), column, slot);
      if constexpr (!same<Q, KV>) {
        KILN_UNROLL
        for (float& value : x) value /= scale.at(sequence.index, head);
      }
      store_floats(to + column, x);
    });
  }
};

}  // namespace kiln::device
