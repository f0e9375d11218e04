// How a decode is spread over the chip. Lengths stay on the device, so only extents count.
#pragma once

#include <cstdint>

#include "common/params.h"
#include "kiln/dispatch.h"
#include "kiln/kernel.h"
#include "lib/shape/problem.h"

namespace kiln {

inline constexpr int max_splits = 128;

struct DecodeKernel {
  int rows;    ///< Of a tile.
  int blocks;  ///< That the device runs at once.
};

/// A guess, which only speed depends on: that the batch holds prefills of some size, and its
/// decodes have a query each. A speculative batch has the same few queries in every sequence.
bool looks_mixed(const LaunchBounds& bounds);

/// How many processors the decodes of such a batch should take, if its prefills can use the rest.
int decode_processors(const Problem& problem, const LaunchBounds& bounds, int processors);

/// Fills in all but the pointers. `bounds` holds the launch's exact extents, and has queries.
device::Decode plan_decode(const Problem& problem, const DecodeKernel& kernel,
                           const LaunchBounds& bounds, int capacity);

/// What a decode keeps in the workspace.
struct SplitRoom {
  std::int64_t partials = 0;  ///< Results, for each head.
  std::int64_t splits = 0;    ///< Of `device::Split`.
};

SplitRoom room_for(const device::Decode& plan, const LaunchBounds& bounds);

/// The most that any plan within the bounds needs.
SplitRoom most_room(const Problem& problem, const DecodeKernel& kernel, const LaunchBounds& bounds);

}  // namespace kiln
