// Plans a varlen or paged launch on the device, where its lengths are.
#pragma once

#include "schedule/pieces.h"
#include "schedule/planner.h"
#include "schedule/prefixes.h"

namespace kiln::device {

/// x: a sequence, unless the step is `plan`, which takes one block.
template <class Config>
class Schedule {
  using Topology = typename Config::Topology;
  static constexpr bool paged = Topology::page_size != 0;

  using Scratch = PlanScratch<Config::threads / lanes>;
  static constexpr int room = (Config::shared_bytes - sizeof(Scratch)) / sizeof(PlanEntry);
  static_assert(room >= near_entries);

  struct Shared {
    Scratch scratch;
    PlanEntry entries[room];
  };

 public:
  using Arguments = PlanParams;

  KILN_FN static void run(const PlanParams& p, GridIndex block, void* memory) {
    if constexpr (paged) {
      const Prefixes<Config> prefixes(p, memory);
      if (p.step == PlanStep::match) return prefixes.match(int(block.x));
      if (p.step == PlanStep::group) return prefixes.group(int(block.x));
      if (p.members != nullptr) prefixes.keep();
    }
    Shared& shared = *static_cast<Shared*>(memory);
    Planner<Config::threads / lanes>(p, p.count <= room ? shared.entries : p.entries,
                                     shared.scratch)
        .write([&](int index) { return draft(p, index); });
  }

 private:
  /// A sequence that can share keys has one tile, and so no use for a second draft of its own.
  KILN_FN static Run draft(const PlanParams& p, int index) {
    const bool second = index >= p.batch;
    const Sequence sequence = Topology::sequence(p, second ? index - p.batch : index);
    Run run = whole_run(sequence);
    if (is_decoded(p, sequence)) run.tokens = 0;
    run = cost::by_height(p.machine, run, second);
    if constexpr (paged) {
      if (p.lineages != nullptr && !second) p.lineages[index].as_planned = sequence;
      const Prefixes<Config> prefixes(p, nullptr);
      if (p.members != nullptr && !second) run = prefixes.own_run(run);
      if (p.members != nullptr && second && p.lineages[sequence.index].group.kept) {
        run = prefixes.shared_run(sequence.index);
      }
    }
    return run;
  }
};

}  // namespace kiln::device
