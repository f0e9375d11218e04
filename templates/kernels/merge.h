// Joins results over disjoint keys: the pieces of a launch, or two results of the caller's.
#pragma once

#include "common/output.h"
#include "common/previous_kernel.h"
#include "schedule/pieces.h"

namespace kiln::device {

/// x: items, over the heads. y: a share of the decoded sequences, and then of the queue's queries.
/// Parts are added in a fixed order, so bits repeat.
template <class Config>
class MergeSplits {
  static constexpr int width = merge_width(Config::v_head_dim, Config::threads),
                       packs = Config::v_head_dim / width;
  static constexpr int warps = Config::threads / lanes;

 public:
  using Arguments = Params;
  static constexpr bool ends_a_launch = true;  ///< See vendor/nvidia/pdl.h.

  /// It is all latency, so it does what it can before it waits. It finds its first task in a plan,
  /// which is older than the kernel before. A decode reports only as it ends, so meanwhile it goes
  /// through the motions with nothing `real`, which brings its code into the cache.
  template <class Previous = EndedKernel>
  KILN_FN static void run(const Params& p, GridIndex block, void* /*shared*/,
                          Previous previous = {}) {
    const Queue& queue = p.queue;
    if (queue.runs != nullptr) previous.catch_up();
    const int share = int(block.y) - p.decode.mergers;
    const bool decoded = share < 0;
    const u32 all = decoded                 ? p.decode.shares
                    : queue.runs != nullptr ? queue.runs[queue.count - 1].merges_end
                                            : queue.dense[dense_runs - 1].merges_end;
    const u32 each = decoded ? p.decode.merged : ceil_div<u32>(all, queue.mergers);
    const u32 first = (decoded ? u32(block.y) : share) * each, end = min(first + each, all);

    // Where there are many queries, each has few parts. A thread then keeps its loads in flight by
    // taking more columns, and so each warp has queries of its own.
    if constexpr (warps > 1 && packs % warps == 0) {
      if (each >= 3) {
        const u32 own = ceil_div<u32>(each, warps), next = first + warp_index() * own;
        return merge_range<warps>(p, u32(block.x), decoded, next, min(next + own, end), previous);
      }
    }
    merge_range<1>(p, u32(block.x), decoded, first, end, previous);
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

  /// Of `Packs` packs of columns, which are spread evenly over a row.
  template <int Packs>
  struct Sum {
    static constexpr int spacing = Config::v_head_dim / Packs;
    static constexpr int batch = Config::threads == 1 ? 1 : Packs == 1 ? merge_batch : 16 / Packs;

    Softmax<> keys;
    float values[Packs][width] = {};

    KILN_FN void raise_max(float peak) {
      const float rescale = keys.raise_max(peak);
      KILN_UNROLL
      for (auto& pack : values) {
        KILN_SIMD(width)
        for (float& value : pack) value *= rescale;
      }
    }
  };

  /// Run by whole warps.
  template <int Packs, class Previous>
  KILN_FN static void merge_range(const Params& p, u32 x, bool decoded, u32 next, u32 end,
                                  Previous previous) {
    constexpr u32 items = merge_items / Packs, of_head = packs / Packs;
    KILN_NO_UNROLL
    for (bool real = !Previous::may_be_running || !decoded; next < end; real = true) {
      Task task = decoded ? Task{.tokens = 1} : of_queue(p, next, end);
      if (real) previous.await();
      if (real && decoded) task = of_decode(p, p.decode.to_merge[next]);
      KILN_NO_UNROLL
      for (u32 item = thread_index() % items; item < items; item += Config::threads) {
        const u64 pack = (u64(x) * items + item) >> p.partials.slice_bits;
        const int head = int(min<u64>(pack / of_head, p.q_heads - 1));
        const bool stores = real && pack / of_head < u64(p.q_heads) && slice(p) == 0;
        if (lanes == 1 && !stores) break;
        KILN_NO_UNROLL
        for (int i = 0; i < task.tokens; ++i) {
          merge<Packs>(p, task, {task.first_token + i, head}, int(pack % of_head) * width, stores);
        }
      }
      if (real) next += decoded ? 1 : max(task.tokens, 1);
    }
  }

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

  template <int Packs>
  KILN_FN static void merge(const Params& p, const Task& task, Query query, int column,
                            bool stores) {
    Sum<Packs> sum;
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
    if constexpr (lanes > 1 && Packs == 1) join_slices(p, sum);

    // With no early return, a rehearsal fetches this code too.
    const Softmax<> total = with_sink<Config>(p, query.head, sum.keys);
    if (stores && column == 0) store_lse<Config>(p, task.sequence, query, total);
    const float factor = share_of(total, sum.keys.row_max) * out_gain<Config>(p);
    with_output<Config>(p, [&]<class Out>(Out* out) {
      out += task.sequence.offset(p.out, query) + column;
      const bool aligned = Packs > 1 && bit_cast<u64>(out) % sizeof(Pack<Out, width>) == 0;
      KILN_UNROLL
      for (int i = 0; i < Packs; ++i, out += sum.spacing) {
        KILN_SIMD(width)
        for (float& value : sum.values[i]) value *= factor;
        if (stores && aligned) store_floats(out, sum.values[i]);
        KILN_SIMD(width)
        for (int c = 0; c < width; ++c) {
          if (stores && !aligned) out[c] = narrow<Out>(sum.values[i][c]);
        }
      }
    });
  }

  template <int Packs>
  KILN_FN static void add(const Params& p, const Parts& parts, Query row, int column,
                          Sum<Packs>& sum) {
    constexpr int batch = Sum<Packs>::batch;
    const i64 first_slot = parts.to.slot(p, row);
    KILN_NO_UNROLL
    for (int done = 0; done < max(parts.count, 1); done += batch << p.partials.slice_bits) {
      const int first = done + slice(p) * batch;
      float logits[batch], values[batch][Packs][width] = {};
      KILN_UNROLL
      for (int i = 0; i < batch; ++i) {
        const i64 start = first_slot + (i == 0 && first == 0 ? 0 : parts.others + first);
        logits[i] = minus_infinity();
        if (i >= parts.count - first) continue;
        logits[i] = (p.partials.lse + start)[i];
        const float* from =
            p.partials.out + start * Config::v_head_dim + column + i * Config::v_head_dim;
        KILN_UNROLL
        for (int j = 0; j < Packs; ++j) load_floats(values[i][j], from + j * sum.spacing);
      }
      float peak = minus_infinity();
      KILN_UNROLL
      for (float& logit : logits) peak = fmax(peak, logit *= log2_e);
      sum.raise_max(peak);
      KILN_UNROLL
      for (int i = 0; i < batch; ++i) {
        const float weight = exp2(logits[i] - sum.keys.row_max);
        sum.keys.row_sum += weight;
        KILN_UNROLL
        for (int j = 0; j < Packs; ++j) {
          KILN_SIMD(width)
          for (int c = 0; c < width; ++c) sum.values[j][c] += weight * values[i][j][c];
        }
      }
    }
  }

  KILN_FN static void join_slices(const Params& p, Sum<1>& sum) {
    KILN_NO_UNROLL
    for (int bit = 1; bit < 1 << p.partials.slice_bits; bit *= 2) {
      sum.raise_max(shuffle_xor(sum.keys.row_max, bit));
      sum.keys.row_sum += shuffle_xor(sum.keys.row_sum, bit);
      KILN_UNROLL
      for (float& value : sum.values[0]) value += shuffle_xor(value, bit);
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
