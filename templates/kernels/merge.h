// Joins results over disjoint keys: the pieces of a launch, or two results of the caller's.
#pragma once

#include "common/output.h"
#include "schedule/pieces.h"

namespace kiln::device {

/// x: items, over the heads. y: that of the decode, and then a share of the queue's queries. Parts
/// are added in a fixed order, so bits repeat.
template <class Config>
class MergeSplits {
  static constexpr int width = merge_width(Config::v_head_dim, Config::threads),
                       packs = Config::v_head_dim / width;
  static constexpr int batch = Config::threads == 1 ? 1 : merge_batch;

 public:
  using Arguments = Params;

  KILN_FN static void run(const Params& p, GridIndex block, void* /*shared*/) {
    perform(p, block, true);
  }

  /// Unless `real`, it goes through the motions for one query, but reads and writes no result.
  KILN_FN static void perform(const Params& p, GridIndex block, bool real) {
    const int share = int(block.y) - (p.decode.to_merge != nullptr ? p.decode.shares : 0);
    u32 next = 0, end = 1;
    if (share >= 0) {
      if (!real) return;  // A prefill leaves it no registers to start early with.
      const Queue& queue = p.queue;
      const u32 all = queue.runs != nullptr ? queue.runs[queue.count - 1].merges_end
                                            : queue.dense[dense_runs - 1].merges_end;
      const u32 each = ceil_div<u32>(all, queue.mergers);
      next = share * each;
      end = min(next + each, all);
    }
    KILN_NO_UNROLL
    while (next < end) {
      const Task task = !real       ? Task{.tokens = 1}
                        : share < 0 ? of_decode(p, p.decode.to_merge[block.y])
                                    : of_queue(p, next, end);
      KILN_NO_UNROLL
      for (int item = thread_index(); item < merge_items; item += Config::threads) {
        const u64 pack = u64(block.x * merge_items + item) >> p.partials.slice_bits;
        const int head = int(min<u64>(pack / packs, p.q_heads - 1));
        const bool stores = real && pack / packs < u64(p.q_heads) && slice(p) == 0;
        if (lanes == 1 && !stores) break;
        KILN_NO_UNROLL
        for (int i = 0; i < task.tokens; ++i) {
          merge(p, task, {task.first_token + i, head}, int(pack % packs) * width, stores);
        }
      }
      next += max(task.tokens, 1);
    }
  }

 private:
  /// Part 0 is at `to`, and part i is `others + i` slots after it.
  struct Parts {
    Destination to;
    i64 others;
    int count;
  };

  /// Some queries of one sequence. The last two members are as its run has them.
  struct Task {
    Sequence sequence{};
    int first_token = 0, tokens = 0;
    Parts parts{};
    int above = -1, first_member = 0;
  };

  struct Sum {
    Softmax<> keys;
    float values[width] = {};

    KILN_FN void raise_max(float peak) {
      const float rescale = keys.raise_max(peak);
      KILN_SIMD(width)
      for (float& value : values) value *= rescale;
    }
  };

  KILN_FN static Task of_decode(const Params& p, const Split& split) {
    return {.sequence = {split.sequence, split.q_start, split.q_len, 0, 0},
            .tokens = split.q_len,
            .parts = {{split.first, p.decode.slots}, split.others - split.first, split.parts}};
  }

  /// Run by whole warps. As many of the queries from `first` up to `end` as one sequence has.
  KILN_FN static Task of_queue(const Params& p, u32 first, u32 end) {
    const bool dense = p.queue.runs == nullptr;
    Run run = dense ? run_at<true>(p.queue, &Run::merges_end, first)
                    : run_at<false>(p.queue, &Run::merges_end, first);
    const u32 within = first - (run.merges_end - run.tokens * (dense ? p.batch : 1));
    const u32 copy = within / run.tokens, token = within % run.tokens;
    run.sequence.index += int(copy);
    return {.sequence = run.sequence,
            .first_token = run.first_token + int(token),
            .tokens = int(min(run.tokens - token, end - first)),
            .parts = {destination_of(p, run, int(copy), 0), 0, run.parts},
            .above = run.above,
            .first_member = run.first_member};
  }

  KILN_FN static int slice(const Params& p) {
    return lane_index() & ((1 << p.partials.slice_bits) - 1);
  }

  /// Run by whole warps.
  KILN_FN static void merge(const Params& p, const Task& task, Query query, int column,
                            bool stores) {
    Sum sum;
    Parts parts = task.parts;
    Query row = query;
    KILN_NO_UNROLL
    for (int above = task.above;;) {
      add(p, parts, row, column, sum);
      if (above < 0) break;
      const Run& shared = p.queue.runs[above];
      parts = {destination_of(p, shared, 0, 0), 0, shared.parts};
      row.token = task.first_member + query.token;
      above = shared.above;
    }
    if constexpr (lanes > 1) join_slices(p, sum);
    if (!stores) return;

    const Softmax<> total = with_sink<Config>(p, query.head, sum.keys);
    if (column == 0) store_lse<Config>(p, task.sequence, query, total);
    const float factor = share_of(total, sum.keys.row_max) * out_gain<Config>(p);
    KILN_SIMD(width)
    for (int c = 0; c < width; ++c) {
      store_output<Config>(p, task.sequence.offset(p.out, query) + column + c,
                           {sum.values[c] * factor});
    }
  }

  KILN_FN static void add(const Params& p, const Parts& parts, Query row, int column, Sum& sum) {
    const i64 first_slot = parts.to.slot(p, row);
    KILN_NO_UNROLL
    for (int done = 0; done < max(parts.count, 1); done += batch << p.partials.slice_bits) {
      const int first = done + slice(p) * batch;
      float logits[batch], values[batch][width] = {};
      KILN_UNROLL
      for (int i = 0; i < batch; ++i) {
        const i64 start = first_slot + (i == 0 && first == 0 ? 0 : parts.others + first);
        logits[i] = minus_infinity();
        if (i >= parts.count - first) continue;
        logits[i] = (p.partials.lse + start)[i];
        load_floats(values[i],
                    p.partials.out + start * Config::v_head_dim + column + i * Config::v_head_dim);
      }
      float peak = minus_infinity();
      KILN_UNROLL
      for (float& logit : logits) peak = fmax(peak, logit *= log2_e);
      sum.raise_max(peak);
      KILN_UNROLL
      for (int i = 0; i < batch; ++i) {
        const float weight = exp2(logits[i] - sum.keys.row_max);
        sum.keys.row_sum += weight;
        KILN_SIMD(width)
        for (int c = 0; c < width; ++c) sum.values[c] += weight * values[i][c];
      }
    }
  }

  KILN_FN static void join_slices(const Params& p, Sum& sum) {
    KILN_NO_UNROLL
    for (int bit = 1; bit < 1 << p.partials.slice_bits; bit *= 2) {
      sum.raise_max(shuffle_xor(sum.keys.row_max, bit));
      sum.keys.row_sum += shuffle_xor(sum.keys.row_sum, bit);
      KILN_UNROLL
      for (float& value : sum.values) value += shuffle_xor(value, bit);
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
