// The CPU kernel. A thread takes a tile of rows, and cuts it into panels, which each go
// through one block of keys before any starts the next.
#pragma once

#include "kernels/cpu/narrow.h"
#include "kernels/cpu/panel.h"
#include "kernels/cpu/wide.h"
#include "kernels/merge.h"

namespace kiln::device {

template <class Config>
class CpuAttention {
  using Wide = cpu::Panel<Config, cpu::WideProducts<Config>>;
  using Narrow = cpu::Panel<Config, cpu::NarrowProducts<Config>>;

  /// Up to so many, narrow panels take less time than the packing of keys and one wide panel.
  static constexpr int narrow_rows = max(Wide::rows / 2 / cpu::Word<Config>::depth, 8);

 public:
  using Arguments = Params;

  KILN_FN static void run(const Params& p, GridIndex block, void* scratch) {
    if constexpr (Config::phase == Phase::either) {
      if (p.decode.step == Step::merge) return MergeSplits<Config>::run(p, block, scratch);
    }
    auto queue = work_queue<Config>(p, block);
    for (Work<Config> work; queue.pop(work);) {
      if (work.rows > narrow_rows) {
        attend<Wide, Config::rows>(p, work, 1, scratch);
        continue;
      }
      // The first of some adjacent heads does the work of all, so that it reads K and V straight
      // through.
      const int joint = joint_heads(p, work.sequence);
      if (work.kv_head % joint != 0) continue;
      const int end = min(work.kv_head + joint, p.kv_heads);
      const int fit = cpu::joint_rows / round_up(work.rows, Narrow::rows);
      for (; work.kv_head < end; work.kv_head += fit) {
        attend<Narrow, cpu::joint_rows>(p, work, min(fit, end - work.kv_head), scratch);
      }
    }
  }

 private:
  /// The host went by the table's width. A batch of shorter sequences may not reach every share.
  KILN_FN static int joint_heads(const Params& p, const Sequence& sequence) {
    if (Config::phase == Phase::prefill || p.decode.step != Step::decode) return 1;
    const int most = p.decode.joint_heads;
    if (!p.decode.stream_k) return most;
    const i64 granules = ceil_div(min(sequence.kv_len, p.window_left), share_granule);
    return int(clamp<i64>(granules * p.batch * most / p.decode.shares, 1, most));
  }

  /// Does `work`, and the same for the KV heads after it: `heads` in all. Unless `p` is
  /// restricted, each store might change it, and none is vectorised.
  template <class Panel, int Rows>
  [[gnu::noinline]] static void attend(const Params& __restrict p, const Work<Config>& work,
                                       int heads, void* memory) {
    using Block = typename Panel::Block;
    struct Scratch {
      Block block;
      alignas(64) typename Panel::Scores scores;
      Panel panels[Rows / Panel::rows];
    };
    static_assert(sizeof(Scratch) <= Config::shared_bytes);
    auto& [block, scores, panels] = *static_cast<Scratch*>(memory);
    const int per_head = ceil_div(work.rows, Panel::rows), count = heads * per_head;
    const auto work_of = [&](int panel) {
      Work<Config> own = work;
      own.kv_head += panel / per_head;
      return own;
    };

    for (int i = 0; i < count; ++i) {
      panels[i].start(p, work_of(i), i / per_head, i % per_head * Panel::rows);
    }
    for (int step = 0; step < work.blocks(Block::size); ++step) {
      const int first = work.first_slot(step, Block::size);
      block.load(p, work, heads, first);
      for (int i = 0; i < count; ++i) {
        // A block of narrow panels prefetches as it is read.
        if constexpr (same<Panel, Wide>)
          Block::prefetch_part(p, work, u32(first) + Block::size, i, count);
        panels[i].attend(p, work.keys, block, first, scores);
      }
    }
    for (int i = 0; i < count; ++i) panels[i].store(p, work_of(i), i % per_head * Panel::rows);
  }
};

}  // namespace kiln::device
