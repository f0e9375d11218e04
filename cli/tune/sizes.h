// The launches on which candidates are checked and timed.
#pragma once

#include "cli/cost.h"
#include "cli/tune.h"
#include "cli/tune/space.h"

namespace kiln::cli {

/// Empty if each of the flags' sizes is for the other phase.
std::vector<Sizes> sizes_to_time(const Space& space, const TuneFlags& flags);

/// A few short sequences whose lengths fill no tile, for faults at the edges.
std::vector<reference::Lengths> awkward_lengths(const Space& space);

/// The copies of its inputs that a launch must go round, for none to be in the device's caches
/// when its turn comes. One for a prefill, which arithmetic bounds.
int copies_to_time(const Space& space, const Cost& cost);

}  // namespace kiln::cli
