// What the host and the planner must agree on.
#pragma once

#include "common/params.h"

namespace kiln::device {

/// What a plan is made for: a kernel's tiles on a chip, a mask, and the room for partial results.
struct Machine {
  int blocks;          ///< That run at once.
  int heads;           ///< KV heads; for a dense launch, those of all sequences.
  int rows, row_step;  ///< Of a tile, and of the smallest multiply that it can make.
  int least_rows;      ///< To which the kernel can lower its tiles.
  Packing packing;
  float idle_cost, slowdown;  ///< As `KernelSpec` has them.
  int left, right;            ///< How far a query sees.

  int most_parts;
  int cut_pieces;    ///< The most that cuts may add, for each of `heads`.
  int cut_partials;  ///< The most that they may take, counted in queries.
  int all_partials;  ///< The same, with those of shared keys.
};

/// All of a sequence, uncut.
constexpr Run whole_run(const Sequence& sequence) {
  return {.sequence = sequence, .tokens = sequence.q_len};
}

/// What a run asks of each KV head. Times are in keys: one is what a key takes in a full tile.
struct Load {
  float longest, work;  ///< Of one tile, and of all.
  float storing;        ///< A piece's partial results.
  float most_parts, about_tiles, about_tokens;
  u32 tiles;
  int tokens;
  bool partial, shared;  ///< `partial` even if it is not cut.
  bool streams;          ///< It has so few rows that it waits for memory.
};

/// The planner's scratch, for each run.
struct PlanEntry {
  Load load;
  int size_class, rank;  ///< The last is the place of this run.
  // Of the run that comes at this place. A copy keeps neighbours in different banks.
  int order;
  Load sorted;
};
static_assert(sizeof(PlanEntry) / 4 % 2 == 1);

inline constexpr int plan_threads = 512;
/// Entries lie in shared memory if they fit. On any chip, this many do.
inline constexpr int near_entries = 520;

/// Shared keys are looked for in batches of up to so many sequences.
inline constexpr int most_sharers = 4096;

/// A sequence's place in the tree of shared pages. Groups are the tree's nodes, and each is known
/// by a sequence that branches off there.
struct Lineage {
  Sequence as_planned;  ///< For a decode, and so that KILN_CHECK can tell a stale schedule.
  int tokens;           ///< Its queries, or 0 if it can share nothing.
  int parent, pages;    ///< The earlier sequence that it has the most pages of, or -1.

  int first_member;  ///< Depth first, which makes each group's queries adjacent.
  int deepest;       ///< Of the groups that it is in, or -1.

  struct Group {
    int sequences;  ///< 0 if it is known by another sequence.
    int first_member, members;
    int longest;  ///< Of its sequences.
    int above;    ///< The next larger group, or -1.
    bool kept;    ///< Its pages are read once.
  } group;

  int joins;  ///< The deepest of its groups that is kept, or -1.
};

enum class PlanStep : u8 { match, group, plan };

/// What the planner is given.
struct Planning {
  Machine machine{};
  int count = 0;  ///< Of each of the next three: see `Planner`.
  Run* runs = nullptr;
  Run* drafts = nullptr;  ///< One for each sequence; then, for each, its group or its low tile.
  PlanEntry* entries = nullptr;  ///< Null if they are surely near.
  u32* mixed = nullptr;          ///< As in `Queue`.
  Lineage* lineages = nullptr;   ///< Null unless the schedule is kept for later launches.
  Member* members = nullptr;     ///< Null unless it looks for shared keys.
};

struct PlanParams : Params, Planning {
  PlanStep step = PlanStep::plan;
  bool settles = false;  ///< It completes a schedule: see vendor/nvidia/pdl.h.
};

}  // namespace kiln::device
