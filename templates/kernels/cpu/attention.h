// The CPU kernel. A thread takes a tile of rows, and cuts it into panels, which each go
// through one block of keys before any starts the next.
#pragma once

#include "kernels/cpu/key_stream.h"
#include "kernels/cpu/narrow.h"
#include "kernels/cpu/panel.h"
#include "kernels/cpu/wide.h"
#include "kernels/merge.h"

namespace kiln::device {

template <class Config>
class CpuAttention {
  using Wide = cpu::WideProducts<Config>;
  using InPlace = cpu::NarrowProducts<Config, cpu::StoredKeys>;
  /// Quantised values take longer to widen for each panel than to pack once.
  using Narrow = Choose<sizeof(typename Config::KV::Element) == 1,
                        cpu::NarrowProducts<Config, cpu::PackedKeys>, InPlace>;
  /// For a head with one panel, packing gains only where values must also be zipped.
  using LoneNarrow = Choose<cpu::Word<Config>::depth == 1, InPlace, Narrow>;

  /// Up to so many, narrow panels take less time than the packing of keys and one wide panel.
  static constexpr int narrow_rows = max(Wide::rows * 3 / 4, 8);

 public:
  using Arguments = Params;

  KILN_FN static void run(const Params& p, GridIndex block, void* scratch) {
    if constexpr (Config::phase == Phase::either) {
      if (p.decode.step == Step::merge) return MergeSplits<Config>::run(p, block, scratch);
    }
    auto queue = work_queue<Config>(p, block);
    for (Work<Config> work; queue.pop(work);) {
      if (work.rows > narrow_rows) {
        attend<Wide>(p, work, 1, scratch);
        continue;
      }
      // The first of some adjacent heads does the work of all, so that it reads K and V straight
      // through.
      const int joint = joint_heads(p, work.sequence);
      if (work.kv_head % joint != 0) continue;
      const int end = min(work.kv_head + joint, p.kv_heads);
      const int fit = cpu::joint_rows / round_up(work.rows, Narrow::rows);
      for (; work.kv_head < end; work.kv_head += fit) {
        if (const int heads = min(fit, end - work.kv_head); work.rows > Narrow::rows) {
          attend<Narrow>(p, work, heads, scratch);
        } else {
          attend<LoneNarrow>(p, work, heads, scratch);
        }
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

  /// Does `work`, and the same for the KV heads after it: `heads` in all.
  template <class Products>
  [[gnu::noinline]] static void attend(const Params& __restrict p, const Work<Config>& work,
                                       int heads, void* memory) {
    using Panel = cpu::Panel<Config, Products>;
    using Block = typename Products::Block;
    using Stream = cpu::KeyStream<Config>;
    constexpr bool joint = !same<Products, Wide>;
    struct Scratch {
      typename Stream::Rows table[2 * Block::size * (joint ? cpu::joint_heads : 1)];
      Block block;
      alignas(64) typename Panel::Scores scores;
      Panel panels[(joint ? cpu::joint_rows : Config::rows) / Panel::rows];
    };
    static_assert(sizeof(Scratch) <= Config::shared_bytes);
    auto& [table, block, scores, panels] = *static_cast<Scratch*>(memory);
    const int per_head = ceil_div(work.rows, Panel::rows), size = Products::block_size(p, per_head);
    Stream stream(p, work, table, size, heads,
                  heads * (Block::steps(size) + per_head * Products::steps(size)));

    // A panel starts with its first block and ends with its last, while it is in the L1 cache.
    const int last = max(work.blocks(size) - 1, 0);
    Work<Config> own = work;
    for (int step = 0; step <= last; ++step) {
      const int first = work.first_slot(step, size);
      stream.advance(p, work, first);
      Panel* panel = panels;
      for (int head = 0; head < heads; ++head) {
        own.kv_head = work.kv_head + head;
        block.load(stream, head);
        for (int row = 0; row < work.rows; row += Panel::rows, ++panel) {
          if (step == 0) panel->start(p, own, row);
          if (step == last) Panel::prefetch_results(p, own, row);
          panel->attend(p, work.keys, block, first, scores, stream);
          if (step == last) panel->store(p, own, row);
        }
      }
    }
  }
};

}  // namespace kiln::device
