// Lists the blocks of keys that a variant's mask leaves to each block of queries: in the first list
// those that it shows in part, and in the second those that it shows whole.
//
// One step classifies each block, into its own place in the first list. The next compacts.
#pragma once

#include "schedule/lists.h"

namespace kiln::device {

/// A block is one warp. x: a block of keys, or 0 to compact. y: the list's place, and its head.
template <class Config>
class BlockMap {
  enum Seen : int { none = 0, some = 1, not_all = 2 };

 public:
  using Arguments = BlockMapParams;

  KILN_FN static void run(const BlockMapParams& p, GridIndex block, void* /*shared*/) {
    const auto [list_head, place] = p.lists.by_places.divide(block.y);
    const Listeners who = Listeners::at<Config>(p, place);
    if (who.tokens == 0 || who.row >= p.lists.height) return;
    const auto row_of = [&, head = list_head](const View& view) {
      return view.at<int>(who.sequence.index, who.row, head);
    };
    const KeyList &partial = p.lists.first, &whole = p.lists.second;
    if (p.compacts) {
      return compact(row_of(partial.entries), row_of(whole.entries), partial.width,
                     *row_of(partial.lengths), *row_of(whole.lengths));
    }
    const int seen = classify(p, who, int(list_head) * (p.q_heads / p.list_heads), int(block.x));
    if (lane_index() == 0) row_of(partial.entries)[block.x] = seen;
  }

 private:
  /// Each lane takes a query. Keys outside its range do not count, since attention hides those by
  /// itself.
  KILN_FN static int classify(const BlockMapParams& p, const Listeners& who, int first_head,
                              int block) {
    const KeyRange keys{block * Config::index_block, (block + 1) * Config::index_block};
    bool shows = false, hides = false;
    KILN_NO_UNROLL
    for (int first = 0; first < who.tokens && !(shows && hides); first += lanes) {
      const int token = who.first_token + min(first + lane_index(), who.tokens - 1);
      const QueryPlace query = place_of(who.sequence, token);
      const KeyRange range = visible_keys<Config>(p, who.sequence, token).within(keys);
      KILN_NO_UNROLL
      for (int head = first_head; head < first_head + p.tried_heads; ++head) {
        int count = 0;
#pragma unroll 8
        for (int key = range.begin; key < range.end; ++key) {
          count += Config::Variant::mask_of(p.variant, query, head, key) ? 1 : 0;
        }
        shows |= count > 0;
        hides |= count < range.size();
      }
      shows = any_lane(shows);
      hides = any_lane(hides);
    }
    return (shows ? some : none) | (hides ? not_all : none);
  }

  /// In place: an entry never moves up.
  KILN_FN static void compact(int* partial, int* whole, int width, int& partials, int& wholes) {
    const auto append = [](int* list, int& length, bool takes, int entry) {
      const int through = sum_through(takes ? 1 : 0);
      if (takes) list[length + through - 1] = entry;
      length += int(shuffle(through, lanes - 1));
    };
    int partial_count = 0, whole_count = 0;
    KILN_NO_UNROLL
    for (int first = 0; first < width; first += lanes) {
      const int block = first + lane_index(), seen = block < width ? partial[block] : none;
      sync_warp();
      append(partial, partial_count, seen == (some | not_all), block);
      append(whole, whole_count, seen == some, block);
    }
    if (lane_index() != 0) return;
    partials = partial_count;
    wholes = whole_count;
  }
};

}  // namespace kiln::device
