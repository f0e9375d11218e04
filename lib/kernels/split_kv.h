// How the decode launch spreads keys over the chip: split-KV by sequence, or stream-K over the
// batch. Lengths stay on the device, so only extents count here.
#pragma once

#include "lib/kernels/host.h"

namespace kiln {

inline constexpr int max_splits = 128;

/// Up to this many keys, a merge would cost more than a cut can save.
inline constexpr int longest_uncut = 2 * device::share_granule;

/// What a decode keeps in the workspace.
struct SplitRoom {
  std::int64_t partials = 0;  ///< Results, for each head.
  std::int64_t splits = 0;    ///< Of `device::Split`.
};

/// For the sequences of up to `max_queries` queries. Fills in all but the pointer.
device::Decode plan_decode(const KernelSpec& decode, const Sizing& sizing, int max_queries,
                           int capacity);

SplitRoom room_for(const device::Decode& plan, const LaunchBounds& bounds);

/// The most that any plan within the bounds needs.
SplitRoom most_room(const KernelSpec& decode, const Sizing& sizing);

}  // namespace kiln
