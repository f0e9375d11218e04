// Joins results over disjoint keys: the splits of a decode, or two results of the caller's.
#pragma once

#include "common/output.h"
#include "common/packs.h"
#include "common/split.h"

namespace kiln::device {

/// x: a run of query heads. y: that of the decode. A thread takes a few columns of one head.
template <class Config>
class MergeSplits {
  static constexpr int width = Config::v_head_dim % 4 == 0 ? 4 : 1;

 public:
  using Arguments = Params;

  KILN_FN static void run(const Params& p, GridIndex block, void* /*shared*/) {
    perform(p, block, true);
  }

  /// Unless `real`, it goes through the motions for one query, but reads and writes no result.
  KILN_FN static void perform(const Params& p, GridIndex block, bool real) {
    const Split split = real ? p.decode.to_merge[block.y] : Split{.q_len = 1};
    for_each_pack<Config, width, Config::v_head_dim>(block, p.q_heads, [&](int head, int column) {
      KILN_NO_UNROLL
      for (Query query{0, head}; query.token < split.q_len; ++query.token) {
        merge(p, split, query, column);
      }
    });
  }

 private:
  /// Latency is all that this costs, so the loads of many parts are in flight together.
  KILN_FN static void merge(const Params& p, const Split& split, Query query, int column) {
    constexpr int batch = 16;
    const i64 slots = partial_slot(p, 0, query);
    Softmax<> keys;
    float sums[width] = {};
    KILN_NO_UNROLL
    for (int first = 0; first < max(split.parts, 1); first += batch) {
      float logits[batch], values[batch][width] = {};
      KILN_UNROLL
      for (int i = 0; i < batch; ++i) {
        const i64 slot = slots + (first + i == 0 ? split.first : split.others + first + i);
        logits[i] = minus_infinity();
        if (first + i >= split.parts) continue;
        logits[i] = p.decode.partial_lse[slot];
        load_floats(values[i], p.decode.partial_out + slot * Config::v_head_dim + column);
      }
      float peak = minus_infinity();
      KILN_UNROLL
      for (float& logit : logits) peak = fmax(peak, logit *= log2_e);
      const float rescale = keys.raise_max(peak);
      KILN_UNROLL
      for (float& sum : sums) sum *= rescale;
      KILN_UNROLL
      for (int i = 0; i < batch; ++i) {
        const float weight = exp2(logits[i] - keys.row_max);
        keys.row_sum += weight;
        KILN_UNROLL
        for (int c = 0; c < width; ++c) sums[c] += weight * values[i][c];
      }
    }

    const Sequence sequence{split.sequence, split.q_start, split.q_len, 0, 0};
    const Softmax<> total =
        split.parts > 0 ? with_sink<Config>(p, sequence, query.head, keys) : keys;
    if (column == 0 && split.parts > 0) store_lse<Config>(p, sequence, query, total);
    KILN_UNROLL
    for (int c = 0; c < width; ++c) {
      if (split.parts == 0) continue;
      store_output<Config>(p, sequence.offset(p.out, query) + column + c,
                           {sums[c] * share_of(total, keys.row_max)});
    }
  }
};

/// x: head. y: row, over the outer axis too. The result may overwrite either input.
template <class Config>
struct MergePair {
  using Arguments = MergePairParams;
  using T = typename Config::T;

  /// FlashAttention marks an empty row with +inf.
  KILN_FN static float read_lse(const float* lse) {
    return *lse == -minus_infinity() ? minus_infinity() : *lse;
  }

  KILN_FN static void run(const MergePairParams& p, GridIndex block, void* /*shared*/) {
    const i64 outer = block.y / p.rows, row = block.y % p.rows, head = block.x;
    const float a = read_lse(p.lse_a.at<const float>(outer, row, head));
    const float b = read_lse(p.lse_b.at<const float>(outer, row, head));
    // Differences come before the change of base, which the largest floats would not survive.
    const float top = max(a, b);
    const auto weight = [&](float lse) {
      return lse == minus_infinity() ? 0 : exp2((lse - top) * log2_e);
    };
    const float total = weight(a) + weight(b);
    sync_block();
    if (thread_index() == 0 && p.lse.data != nullptr) {
      *p.lse.at<float>(outer, row, head) = total == 0 ? top : top + log2(total) * ln_2;
    }

    // An empty side is not read: other libraries leave NaN there.
    const auto term = [&](float lse, const View& out, int column) {
      if (lse == minus_infinity()) return 0.0F;
      return weight(lse) * reciprocal(total) * widen(out.at<const T>(outer, row, head)[column]);
    };
    for (int column = thread_index(); column < p.dim; column += Config::threads) {
      p.out.at<T>(outer, row, head)[column] =
          narrow<T>(term(a, p.out_a, column) + term(b, p.out_b, column));
    }
  }
};

}  // namespace kiln::device
