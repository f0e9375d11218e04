// How the decode launch cuts keys into parts. Its tiles all cost the same for each key, so each
// block can work the cut out for itself, and a step of decodes alone waits for no planner.
#pragma once

#include "common/math.h"
#include "keys/slots.h"
#include "schedule/pieces.h"

namespace kiln::device {

struct Part {
  Sequence sequence;
  KeyRange keys;  ///< As slots.
  Destination to;
};

/// The parts that fall to one block. There are two ways to cut:
///
/// *By sequence*: block (`sequence`, `split`) takes one of a fixed number of parts, so that a
/// sequence's bits depend on nothing but its own length.
///
/// *Stream-K*: the keys of the whole batch are laid end to end, and each of the blocks that the
/// chip runs at once takes an equal share. All finish together, however ragged the batch is.
template <class Config>
class Parts {
 public:
  Parts() = default;

  /// Run by whole warps. Of the threads with the same `y`, one `reports` to the merge, in `to`.
  KILN_FN Parts(const Params& p, int y, int split, bool reports, Split* to)
      : y_(y), reports_(reports), report_(to) {
    if (reports_) *report_ = {};
    if (p.decode.stream_k) {
      find_share(p);
    } else {
      sequence_ = y;
      split_ = split;
    }
  }

  /// Run by whole warps. False if none is left.
  KILN_FN bool next(const Params& p, Part& part) {
    return p.decode.stream_k ? next_in_share(p, part) : next_by_sequence(p, part);
  }

 private:
  /// In granules: what it costs to pass from one sequence to the next. It follows each one's keys.
  static constexpr int overhead = 1;

  /// With no queries, if it is the prefill's.
  KILN_FN static Sequence decoded(const Params& p, int index) {
    Sequence sequence = Config::Topology::page_size != 0 && p.decode.planned != nullptr
                            ? p.decode.planned[index].as_planned
                            : Config::Topology::sequence(p, index);
    if (!is_decoded(p, sequence)) sequence.q_len = 0;
    return sequence;
  }

  KILN_FN static Part whole(const Params& p, const Sequence& sequence) {
    return {sequence, Config::Keys::template of<1>(p, {sequence, 0, sequence.q_len - 1}).slots, {}};
  }

  KILN_FN static KeyRange cut(KeyRange keys, i64 from, i64 to) {
    return {int(keys.begin + from), int(min<i64>(keys.begin + to, keys.end))};
  }

  KILN_FN void report(const Sequence& sequence, i64 first, i64 others, int parts) const {
    *report_ = {first, others, sequence.index, sequence.q_start, sequence.q_len, parts};
  }

  KILN_FN bool next_by_sequence(const Params& p, Part& part) {
    if (sequence_ != y_) return false;
    part = whole(p, decoded(p, sequence_++));
    const u32 keys = max(part.keys.size(), 1);
    const u32 size = round_up<u32>(ceil_div<u32>(keys, p.decode.splits), p.decode.granule);
    const int count = int(ceil_div(keys, size));
    if (part.sequence.q_len == 0 || split_ >= count) return false;
    if (count == 1) return true;

    const i64 first_query =
        p.decode.by_sequence ? i64(y_) * p.decode.max_queries : part.sequence.q_start;
    const i64 first = first_query * p.q_heads * p.decode.slots;
    if (reports_) report(part.sequence, first, first, count);
    part.keys = cut(part.keys, i64(split_) * size, i64(split_ + 1) * size);
    part.to = {first + split_, p.decode.slots};
    return true;
  }

  /// In granules. Even with no keys it is above the overhead, so that some share writes the zeros.
  KILN_FN static int cost(const Part& part) {
    if (part.sequence.q_len == 0) return 0;
    return overhead + max(ceil_div(part.keys.size(), share_granule), 1);
  }

  /// Each lane adds up a run of sequences. The walk starts at the run in which the share does.
  KILN_FN void find_share(const Params& p) {
    const u32 run = ceil_div(p.batch, lanes);
    const auto start_of_run = [&](int lane) { return int(min<u32>(lane * run, p.batch)); };
    int own = 0;
    KILN_NO_UNROLL
    for (int s = start_of_run(lane_index()); s < start_of_run(lane_index() + 1); ++s) {
      own += cost(whole(p, held_ = decoded(p, s)));
    }
    const int through = sum_through(own);
    total_ = max(int(shuffle(through, lanes - 1)), p.decode.shares);

    // Share y starts at y * total / shares, rounded down.
    const Divisor& by = p.decode.by_shares;
    const auto edge = [&](u32 y) {
      return int(y * by.quotient(total_) + by.quotient(y * by.remainder(total_)));
    };
    begin_ = edge(y_);
    end_ = edge(y_ + 1);
    const int lane = int(sum_across(through <= begin_ ? 1 : 0));
    sequence_ = start_of_run(lane);
    first_ = p.batch <= lanes ? 0 : sequence_;
    start_ = lane < lanes ? int(shuffle(through - own, lane)) : end_;
  }

  /// Loads return in order, so one between two parts would wait for all the keys in flight. Each
  /// lane therefore holds one of the sequences to come. Of a small batch, it has since
  /// `find_share`.
  KILN_FN Sequence next_sequence(const Params& p) {
    const int lane = u32(sequence_ - first_) % lanes;
    if (lane == 0 && p.batch > lanes) {
      held_ = decoded(p, sequence_ + min(lane_index(), p.batch - 1 - sequence_));
    }
    return shuffle_sequence<typename Config::Topology>(held_, sequence_++, lane);
  }

  KILN_FN bool next_in_share(const Params& p, Part& part) {
    while (sequence_ < p.batch && start_ < end_) {
      part = whole(p, next_sequence(p));
      const int begin = start_, end = (start_ += cost(part)) - overhead;
      if (end <= max(begin, begin_)) continue;
      if (begin >= begin_ && end <= end_) return true;

      // A share has two places: for the sequence that it goes on with, and for the one it leaves.
      part.to = {begin < begin_ ? y_ : p.decode.shares + y_, p.decode.slots};
      if (reports_ && begin >= begin_) {
        const int last_share = int((i64(end) * p.decode.shares - 1) / total_);
        report(part.sequence, part.to.first, y_, last_share - y_ + 1);
      }
      part.keys = cut(part.keys, i64(max(begin_ - begin, 0)) * share_granule,
                      i64(end_ - begin) * share_granule);
      return true;
    }
    return false;
  }

  int y_ = 0, split_ = 0;
  bool reports_ = false;
  Split* report_ = nullptr;
  int sequence_ = 0;  ///< The next to look at.

  // For stream-K. The host sees to it that the batch has fewer than 2^31 granules.
  int total_ = 0;
  int begin_ = 0, end_ = 0;  ///< Of this block's share.
  int start_ = 0;            ///< Of `sequence_`.
  int first_ = 0;            ///< The sequence that the first lane held when the walk began.
  Sequence held_{};
};

}  // namespace kiln::device
