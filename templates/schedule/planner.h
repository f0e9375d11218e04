// Orders the runs of a launch and cuts them along their keys (split-KV), so that all blocks finish
// together. It is a pure function of the lengths, which one block works out.
//
// 1. Few and short tiles are lowered, and runs are sorted, longest tile first.
// 2. If no tile is longer than a block's share, each full wave of tiles stays whole.
// 3. The others are cut into pieces no longer than a cap. Each warp tries some caps, and the one
//    with the least estimate wins. A cut is thus made only where it pays for its partial results.
#pragma once

#include "schedule/block_scan.h"
#include "schedule/cost.h"

namespace kiln::device {

inline constexpr int plan_caps = 32;

template <int Warps>
struct PlanScratch {
  float estimates[plan_caps];
  u32 scan[Warps][8];
};

template <int Warps>
class Planner {
 public:
  KILN_FN Planner(const Planning& planning, PlanEntry* entries, PlanScratch<Warps>& scratch)
      : m_(planning.machine),
        plan_(planning),
        spare_(planning.count - 1),
        entries_(entries),
        scratch_(scratch),
        warp_(int(shuffle(warp_index(), 0))) {}  // Which tells the compiler that it is uniform.

  /// Run by the whole block. `draft(i)` gives each run, uncut, whose `above` is another such index.
  /// The last index is spare, since step 2 may end inside a run. Each stands for `copies`
  /// sequences.
  template <class Draft>
  KILN_FN void write(Draft draft, int copies = 1) {
    if (thread_index() == 0 && plan_.mixed != nullptr) *plan_.mixed = 0;
    KILN_NO_UNROLL
    for (;;) {
      weigh(draft);
      if (lowered_ != 0 || all_.streamed == all_.work) break;
      lowered_ = cost::lowering(m_, all_.longest, all_.work, all_.tiles);
      if (lowered_ == 0) break;
      m_.rows -= lowered_;
    }
    if (all_.runs == 0) return store_nothing();
    sort();
    keep_waves_whole();
    KILN_NO_UNROLL
    for (int cap = warp_; cap < plan_caps; cap += Warps) try_cap(cap);
    sync_block();
    store(density(best_cap()), copies);
  }

 private:
  static constexpr int threads = Warps * lanes, classes = 16;

  /// Only sequences that overlap, by wrong offsets, can have so many.
  static constexpr u32 most_tiles = 1 << 30;

  /// Of some runs.
  struct Summary {
    float longest = 0, work = 0, streamed = 0;  ///< The last is the work that waits for memory.
    u32 tiles = 0;
    int runs = 0;  ///< That have queries.

    KILN_FN Summary join(const Summary& b) const {
      return {max(longest, b.longest), work + b.work, streamed + b.streamed,
              min(tiles + b.tiles, most_tiles), runs + b.runs};
    }
  };

  /// Of those before some place.
  struct Totals {
    u32 pieces = 0, partials = 0, merges = 0;
    float work = 0;

    KILN_FN Totals join(const Totals& b) const {
      return {pieces + b.pieces, partials + b.partials, merges + b.merges, work + b.work};
    }
  };

  /// Visits the stretch of the places up to `end` that falls to this one of a `Team` of threads.
  template <int Team, class Visit>
  KILN_FN static void for_own(int end, Visit visit) {
    // An odd stretch spreads the lanes of a warp over the banks.
    const int each = int(u32(end + Team - 1) / Team | (Team == lanes ? 1 : 0)),
              first = int(u32(thread_index()) % Team) * each;
    const int last = min(first + each, end);
    KILN_NO_UNROLL
    for (int i = first; i < last; ++i) visit(i);
  }

  template <class T>
  KILN_FN Scan<T> scan(T own) const {
    static_assert(sizeof(T) <= sizeof(scratch_.scan[0]));
    return scan_block<Warps>(own, scratch_.scan);
  }

  template <class Draft>
  KILN_FN void weigh(Draft draft) {
    Summary own;
    KILN_NO_UNROLL
    for (int i = thread_index(); i < spare_; i += threads) {
      const Run run = draft(i);
      if (run.tokens > 0) plan_.drafts[i] = run;
      const Load load = entries_[i].load = cost::load_of(m_, run);
      own = own.join({load.longest, load.work, load.streams ? load.work : 0, load.tiles,
                      load.tokens > 0 ? 1 : 0});
    }
    all_ = scan(own).all;
  }

  /// A counting sort, in classes half an octave wide. Each warp places some of them.
  KILN_FN void sort() {
    KILN_NO_UNROLL
    for (int i = thread_index(); i < spare_; i += threads) {
      const Load& load = entries_[i].load;
      const int steps = (bit_cast<int>(all_.longest) - bit_cast<int>(load.longest)) >> 22;
      entries_[i].size_class = load.tokens > 0 ? min(steps, classes - 1) : classes;
    }
    sync_block();
    KILN_NO_UNROLL
    for (int own = warp_; own < classes; own += Warps) {
      int before = 0, alike = 0;
      for_own<lanes>(spare_, [&](int i) {
        before += entries_[i].size_class < own ? 1 : 0;
        alike += entries_[i].size_class == own ? 1 : 0;
      });
      int place = total_across(before) + sum_through(alike) - alike;
      for_own<lanes>(alike > 0 ? spare_ : 0, [&](int i) {
        if (entries_[i].size_class != own) return;
        entries_[place].order = i;
        entries_[i].rank = place++;
      });
    }
    sync_block();
    KILN_NO_UNROLL
    for (int i = thread_index(); i < all_.runs; i += threads)
      entries_[i].sorted = entries_[entries_[i].order].load;
    sync_block();
  }

  KILN_FN const Load& sorted(int place) const { return entries_[place].sorted; }

  /// Finds the run in which the full waves end. Its last queries stay whole, as the spare run.
  KILN_FN void keep_waves_whole() {
    const bool level = all_.tiles < most_tiles && all_.longest <= all_.work * cost::waves_of(m_);
    const u32 wanted = level ? all_.tiles * m_.heads / m_.blocks * m_.blocks / m_.heads : 0;
    loose_work_ = all_.work;
    if (thread_index() == 0) entries_[spare_].load = {};
    if (wanted == 0) return;

    Totals own;
    for_own<threads>(all_.runs, [&](int place) { own.pieces += sorted(place).tiles; });
    u32 through = scan(own).before.pieces;
    Summary whole;
    for_own<threads>(all_.runs, [&](int place) {
      const Load& load = sorted(place);
      const u32 before = through;
      if ((through += load.tiles) <= wanted) {
        whole = whole.join({.work = load.work, .runs = 1});
      } else if (before < wanted) {
        whole.work += load.work * float(wanted - before) * reciprocal(float(load.tiles));
        if (!load.partial) part(place, wanted - before);
      }
    });
    whole = scan(whole).all;
    edge_ = whole.runs;
    loose_work_ -= whole.work;
  }

  KILN_FN void part(int place, u32 tiles) const {
    const int index = entries_[place].order;
    Run &rest = plan_.drafts[index], &whole = plan_.drafts[spare_];
    whole = rest;
    whole.tokens =
        int(min<u32>(tiles / m_.packing.packs * m_.rows / m_.packing.heads, rest.tokens));
    rest.tokens -= whole.tokens;
    whole.first_token += rest.tokens;
    KILN_NO_UNROLL
    for (int side = 0; side < 2; ++side) {
      const int i = side == 0 ? index : spare_;
      entries_[i].load = cost::load_of(m_, plan_.drafts[i]);
    }
    entries_[place].sorted = entries_[index].load;
  }

  /// From here on, the spare run comes at `edge_`.
  KILN_FN int index_at(int place) const {
    return place == edge_ ? spare_ : entries_[place > edge_ ? place - 1 : place].order;
  }

  /// The inverse of a cap. The first cuts nothing, and the next few leave some blocks idle. The
  /// others aim at one to four waves, with more and more room for counts that don't divide.
  KILN_FN float density(int cap) const {
    constexpr int sparse = 8, stretches = (plan_caps - sparse) / 4;
    const float share = max(loose_work_ * cost::waves_of(m_), 1.0F);
    if (cap < sparse) return float(cap) * 0.09F * reciprocal(share);
    const int waves = 1 + (cap - sparse) / stretches, step = (cap - sparse) % stretches;
    return float(waves) * reciprocal(share * (1.001F + 0.012F * float(step * (step + 1))));
  }

  KILN_FN void try_cap(int cap) {
    const float inverse = density(cap);
    const float time = cost::estimate(m_, [&](auto visit) {
      for_own<lanes>(all_.runs - edge_, [&](int i) {
        const Load& load = sorted(edge_ + i);
        visit(load, cost::parts_of(load, inverse));
      });
    });
    if (lane_index() == 0) scratch_.estimates[cap] = time;
  }

  /// Each estimate carries its cap in its last bits, so the first of equals wins.
  KILN_FN int best_cap() const {
    float best = -3e38F;
    KILN_NO_UNROLL
    for (int cap = lane_index(); cap < plan_caps; cap += lanes) {
      const u32 bits = bit_cast<u32>(scratch_.estimates[cap]);
      best = max(best, -bit_cast<float>(bits / plan_caps * plan_caps + cap));
    }
    return int(bit_cast<u32>(max_across(best)) % plan_caps);
  }

  /// Returns its parts, or 0 if it has no queries.
  KILN_FN int add_run(Totals& totals, int place, float density, int copies) const {
    if (place > all_.runs) return 0;
    const Load& load = entries_[index_at(place)].load;
    const int parts = place > edge_ ? int(cost::parts_of(load, density)) : 1;
    const u32 queries = parts > 1 || load.partial ? u32(load.tokens) * copies : 0;
    totals = totals.join(
        {load.tiles * parts * copies, queries * parts, load.shared ? 0 : queries, load.work});
    return load.tokens > 0 ? parts : 0;
  }

  /// As where all sequences are decoded, and the decode is waiting.
  KILN_FN void store_nothing() const {
    KILN_NO_UNROLL
    for (int i = thread_index(); i <= spare_; i += threads) plan_.runs[i] = {};
  }

  KILN_FN void store(float density, int copies) const {
    Totals own;
    for_own<threads>(spare_ + 1, [&](int place) { add_run(own, place, density, copies); });
    Totals totals = scan(own).before;
    for_own<threads>(spare_ + 1, [&](int place) {
      const Totals before = totals;
      const int parts = add_run(totals, place, density, copies);
      Run run{};
      if (parts > 0) run = plan_.drafts[index_at(place)];
      if (run.above >= 0) {
        const int rank = entries_[run.above].rank;
        run.above = rank >= edge_ ? rank + 1 : rank;
      }
      run.parts = max(parts, 1);
      run.lowered = u16(lowered_);
      run.first_partial = totals.partials != before.partials ? int(before.partials) : -1;
      run.pieces_end = totals.pieces;
      run.merges_end = totals.merges;
      plan_.runs[place] = run;
      mix(before, totals);
    });
  }

  /// For `in_mixed_order`, if a step has much of both kinds of work in short tiles, and this run
  /// has the place where the mixing ends. The shortest pieces keep their order, to level the
  /// finish.
  KILN_FN void mix(const Totals& before, const Totals& through) const {
    const float end = 0.8F * all_.work, least = min(all_.streamed, all_.work - all_.streamed);
    const bool mixes =
        least > 0.1F * all_.work && 3 * all_.longest < all_.work * cost::waves_of(m_);
    if (plan_.mixed == nullptr || !mixes || before.work >= end || through.work < end) return;
    const float within = (end - before.work) * reciprocal(through.work - before.work);
    const u32 pieces = before.pieces + u32(within * float(through.pieces - before.pieces));
    *plan_.mixed = min(pieces, through.pieces) / 2;
  }

  Machine m_;
  const Planning& plan_;
  int spare_;
  PlanEntry* entries_;
  PlanScratch<Warps>& scratch_;
  int warp_;

  Summary all_;
  int lowered_ = 0;
  int edge_ = 0;          ///< Runs that stay whole.
  float loose_work_ = 0;  ///< Of the others.
};

}  // namespace kiln::device
