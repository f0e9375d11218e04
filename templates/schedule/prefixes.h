// Finds the sequences whose block tables begin with the same pages, and chooses the groups that
// read those once. `match` and `group` each take a block for each sequence, and `keep` one block.
#pragma once

#include "schedule/block_scan.h"
#include "schedule/cost.h"

namespace kiln::device {

template <class Config>
class Prefixes {
  using Topology = typename Config::Topology;
  static constexpr int warps = Config::threads / lanes;

 public:
  /// `scratch` is 64 bytes of shared memory for each warp.
  KILN_FN Prefixes(const PlanParams& p, void* scratch)
      : p_(p), all_(p.lineages), scratch_(scratch) {}

  /// Walks down the tree. The first sequence that has the next page owns that branch, and a
  /// comparison of every entry then says how far the two go together. So a parent always has fewer
  /// pages of its own parent than its child has of it.
  KILN_FN void match(int s) const {
    const Sequence sequence = Topology::sequence(p_, s);
    const int own = shareable(sequence);
    int parent = -1, pages = 0;
    KILN_NO_UNROLL
    for (int depth = 0; depth < most_branches && pages < own; ++depth) {
      const i64 page = entry(sequence, pages);
      const int other = first_that<1>(s, [&](int t) {
        const Sequence earlier = Topology::sequence(p_, t);
        return (entry(earlier, pages) == page) & (shareable(earlier) > pages);
      });
      if (other == s) break;
      const Sequence owner = Topology::sequence(p_, other);
      const int common = first_that<4>(
          min(own, shareable(owner)), [&](int i) { return entry(sequence, i) != entry(owner, i); });
      if (common <= pages) break;
      parent = other;
      pages = common;
    }
    if (thread_index() != 0) return;
    all_[s].as_planned = sequence;
    all_[s].tokens = own > 0 ? sequence.q_len : 0;
    all_[s].parent = parent;
    all_[s].pages = pages;
  }

  /// Places a sequence among all the others, and describes the group from which it branches off.
  KILN_FN void group(int s) const {
    const int pages = all_[s].pages;
    Census own{};
    KILN_NO_UNROLL
    for (int t = thread_index(); t < p_.batch; t += Config::threads) {
      const auto [common, before] = compare(t, s);
      const int tokens = all_[t].tokens, its_pages = all_[t].pages;
      // The deeper group wins, and then the earlier sequence.
      const int name =
          its_pages > 0 && common >= its_pages ? (its_pages + 1) * most_sharers - 1 - t : 0;
      const bool inside = common >= pages;
      own = own.join({.before = before ? tokens : 0,
                      .before_group = before && !inside ? tokens : 0,
                      .members = inside ? tokens : 0,
                      .sequences = inside ? 1 : 0,
                      .longest = inside ? all_[t].as_planned.kv_len : 0,
                      .deepest = name,
                      .same = its_pages == pages ? name : 0,
                      .above = its_pages < pages ? name : 0});
    }
    const Census census = across_block(own);
    if (thread_index() != 0) return;
    const auto named = [](int name) {
      return name > 0 ? most_sharers - 1 - name % most_sharers : -1;
    };
    all_[s].first_member = census.before;
    all_[s].deepest = named(census.deepest);
    all_[s].group = {.sequences = named(census.same) == s ? census.sequences : 0,
                     .first_member = census.before_group,
                     .members = census.members,
                     .longest = census.longest,
                     .above = named(census.above),
                     .kept = false};
  }

  /// Keeps the groups that pay, and lists their members. Where the partial results lack room, it
  /// keeps fewer and longer levels.
  KILN_FN void keep() const {
    const int room = p_.machine.all_partials - p_.machine.cut_partials;
    KILN_NO_UNROLL
    for (float least = least_keys;; least *= 2) {
      Sharers own;
      for_each_sequence([&](int s) {
        all_[s].group.kept = pays(all_[s], least);
        own.members += all_[s].group.kept ? all_[s].group.members : 0;
        own.tokens += all_[s].tokens;
      });
      const auto [members, tokens] = across_block(own);
      // Sequences overlap only if their offsets are wrong.
      if (members == 0 ||
          (i64(members) + min(members, tokens) <= room && tokens <= u32(p_.q_tokens)))
        break;
    }
    for_each_sequence([&](int s) {
      Lineage& own = all_[s];
      own.joins = kept_from(own.deepest);
      KILN_NO_UNROLL
      for (int token = 0; own.joins >= 0 && token < own.tokens; ++token) {
        p_.members[own.first_member + token] = {s, own.as_planned.q_start, token};
      }
    });
    sync_block();
  }

  /// Leaves a sequence's run the keys that are its own.
  KILN_FN Run own_run(Run run) const {
    const Lineage& own = all_[run.sequence.index];
    run.first_member = own.first_member;
    return below(own.joins, run);
  }

  /// Of the kept group that sequence `s` stands for.
  KILN_FN Run shared_run(int s) const {
    const Lineage::Group& group = all_[s].group;
    const Sequence& own = all_[s].as_planned;
    return below(kept_from(group.above),
                 {.sequence = {s, 0, 1, own.kv_start, keys_of(s), own.table_row},
                  .first_token = group.first_member,
                  .tokens = group.members,
                  .shared = 1});
  }

 private:
  static constexpr int most_branches = 16, most_pages = 0x7fffffff / most_sharers - 1;
  /// Fewer keys stay in the L2 cache, and a merge would cost more than reading them again.
  static constexpr float least_keys = 256;

  /// Over some of the batch. The last three are groups: its deepest, its own, and the next larger.
  struct Census {
    int before, before_group, members, sequences, longest;
    int deepest, same, above;

    KILN_FN Census join(const Census& b) const {
      return {before + b.before,       before_group + b.before_group,
              members + b.members,     sequences + b.sequences,
              max(longest, b.longest), max(deepest, b.deepest),
              max(same, b.same),       max(above, b.above)};
    }
  };
  /// The members of kept groups, and the queries that could be.
  struct Sharers {
    u32 members = 0, tokens = 0;

    KILN_FN Sharers join(Sharers b) const { return {members + b.members, tokens + b.tokens}; }
  };
  struct Least {
    int index = 0x7fffffff;

    KILN_FN Least join(Least b) const { return {min(index, b.index)}; }
  };
  struct Kinship {
    int common;
    bool before;
  };

  /// Past the table's end it is the last, so the read need not wait for the sequence's length.
  KILN_FN i64 entry(const Sequence& s, int page) const {
    const u32 column = u32(s.kv_start) / Topology::page_size + page;
    return p_.block_table.at(s.table_row,
                             int(min(column, u32(p_.kv_tokens - 1) / Topology::page_size)));
  }

  /// The whole pages, from the first, that every query of a sequence sees and that none appends
  /// to. One that fills a tile by itself has nothing to gain.
  KILN_FN int shareable(const Sequence& s) const {
    const bool gains = s.q_len > 0 && i64(s.q_len) * p_.group < p_.machine.rows;
    if (!gains || s.kv_len - 1 > p_.machine.left) return 0;
    return clamp((s.kv_len - s.q_len) / Topology::page_size, 0, most_pages);
  }

  /// The pages that `a` has of `b`, and whether it comes first: a parent does, and then its
  /// children, from the one that has the most of it.
  KILN_FN Kinship compare(int a, int b) const {
    Kinship kinship{most_pages, false};
    KILN_NO_UNROLL
    while (a != b) {
      const int a_pages = a < 0 ? -1 : all_[a].pages, b_pages = b < 0 ? -1 : all_[b].pages;
      const bool b_climbs = b_pages > a_pages || (b_pages == a_pages && b > a);
      kinship = {max(a_pages, b_pages), b_climbs};
      const int parent = all_[b_climbs ? b : a].parent;
      a = b_climbs ? a : parent;
      b = b_climbs ? parent : b;
    }
    return kinship;
  }

  KILN_FN int keys_of(int group) const {
    return group < 0 ? 0 : all_[group].pages * Topology::page_size;
  }

  KILN_FN bool pays(const Lineage& own, float least) const {
    const Machine& m = p_.machine;
    const Lineage::Group& group = own.group;
    if (group.sequences < 2) return false;
    const int begin = keys_of(group.above), end = own.pages * Topology::page_size;
    // Where many branch off within `least` keys, one group in each stretch stands for the others.
    const float per_stretch = reciprocal(max(least, 4 * least_keys));
    const bool stands = int(float(begin) * per_stretch) < int(float(end) * per_stretch);
    const float keys = stands ? max(float(end - begin), least) : float(end - begin);

    const u32 rows = group.members * p_.group, full = (rows - 1) / m.rows;
    const float apart = float(group.sequences) * cost::key(m, rows / group.sequences);
    const float together = float(full) + cost::key(m, rows - full * m.rows);
    const float partials =
        2 * (cost::store + cost::merge_tile) * cost::tiles_of(m, float(group.members));
    // Its sequences would leave a decode kernel that reads their keys faster.
    const float undecoded = float(end) * together + float(group.longest - end) * apart;
    if (p_.decode.max_queries > 0 && undecoded * m.slowdown > float(group.longest) * apart)
      return false;
    return keys >= least && keys * (apart - together) > partials + cost::piece;
  }

  KILN_FN int kept_from(int group) const {
    KILN_NO_UNROLL
    while (group >= 0 && !all_[group].group.kept) group = all_[group].group.above;
    return group;
  }

  /// The drafts of groups follow those of the sequences.
  KILN_FN Run below(int group, Run run) const {
    run.first_key = keys_of(group);
    run.above = group < 0 ? -1 : p_.batch + group;
    return run;
  }

  template <class Visit>
  KILN_FN void for_each_sequence(Visit visit) const {
    KILN_NO_UNROLL
    for (int s = thread_index(); s < p_.batch; s += Config::threads) visit(s);
  }

  /// The first index below `end` that passes, or `end`.
  template <int InFlight, class Test>
  KILN_FN int first_that(int end, Test passes) const {
    int found = end;
    KILN_NO_UNROLL
    for (int first = 0; first < end && found == end; first += InFlight * Config::threads) {
      KILN_UNROLL
      for (int i = 0; i < InFlight; ++i) {
        const int index = min(first + i * Config::threads + thread_index(), end - 1);
        found = passes(index) ? min(found, index) : found;
      }
      found = across_block(Least{found}).index;
    }
    return found;
  }

  template <class T>
  KILN_FN T across_block(T own) const {
    return scan_block<warps>(own, scratch_).all;
  }

  const PlanParams& p_;
  Lineage* all_;
  void* scratch_;
};

}  // namespace kiln::device
