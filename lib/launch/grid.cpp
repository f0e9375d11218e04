#include "kiln/grid.h"

#include <algorithm>

#include "base/fail.h"
#include "common/types.h"

namespace kiln {
namespace {

using device::ceil_div;

constexpr std::string_view axis_names = "xyz";

// What `unfold` can take: block indices have 32 bits, and an overhang must not overflow.
constexpr std::int64_t max_blocks = UINT32_MAX, max_extent = std::int64_t{1} << 62;

std::int64_t product(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  return __builtin_mul_overflow(a, b, &result) ? INT64_MAX : result;
}

Dim3 most_blocks(const GridRequest& request, const GridLimits& limits) {
  Dim3 most{};
  for (int axis = 0; axis < 3; ++axis) {
    const std::int64_t extent = request.extent[axis], block = request.block[axis];
    if (extent < 0 || extent > max_extent) {
      reject("the extent on {} is {}; it must be from 0 to 2^62", axis_names[axis], extent);
    }
    if (block < 1) reject("the block on {} is {}; it must be at least 1", axis_names[axis], block);
    most[axis] = std::min({limits.blocks[axis], limits.threads / block, max_blocks});
    if (most[axis] < 1) reject("the limits allow no block on {}", axis_names[axis]);
  }
  return most;
}

}  // namespace

GridPlan::GridPlan(const GridRequest& request, const GridLimits& limits)
    : extent_(request.extent), most_(most_blocks(request, limits)), step_(most_) {
  if (std::ranges::count(extent_, 0) != 0) return;
  counts_ = {1, 1, 1};
  const auto fits = [&](int axis) { return extent_[axis] <= step_[axis]; };
  if (fits(0) && fits(1) && fits(2)) return;

  // Folds the axis that needs the most launches, into the free one that leaves the fewest.
  const auto launches = [&](int axis) { return ceil_div(extent_[axis], step_[axis]); };
  const int longest = std::ranges::max({0, 1, 2}, {}, launches);
  for (int axis = 2; request.fold && axis >= 0; --axis) {
    const std::int64_t step = product(most_[longest], most_[axis]);
    if (extent_[axis] != 1 || ceil_div(extent_[longest], step) >= launches(longest)) continue;
    folded_axis_ = longest;
    spare_axis_ = axis;
    step_[longest] = step;
  }

  for (int axis = 0; axis < 3; ++axis) {
    counts_[axis] = launches(axis);
    if (counts_[axis] > 1 && !request.tile) {
      reject(
          "{} blocks on {} are over the limit of {}; let the kernel fold or tile, or cap its chunk",
          extent_[axis], axis_names[axis], step_[axis]);
    }
  }
  if (product(product(counts_[0], counts_[1]), counts_[2]) == INT64_MAX) {
    reject("this grid would take 2^63 launches or more");
  }
}

GridLaunch GridPlan::operator[](std::int64_t launch) const {
  if (launch < 0 || launch >= size())
    reject("there is no launch {} in a plan of {}", launch, size());
  GridLaunch result{{}, {{}, {}, folded_axis_, spare_axis_, 0}};
  for (int axis = 0; axis < 3; ++axis) {
    std::int64_t first = 0;
    if (counts_[axis] > 1) {
      first = launch % counts_[axis] * step_[axis];
      launch /= counts_[axis];
    }
    result.grid[axis] = std::min(step_[axis], extent_[axis] - first);
    result.map.offset[axis] = first;
    result.map.end[axis] = first + result.grid[axis];
  }
  if (folded_axis_ >= 0) {
    // Laps of equal length leave less than one block of overhang for each.
    const std::int64_t length = result.grid[folded_axis_];
    result.grid[spare_axis_] = ceil_div(length, most_[folded_axis_]);
    result.map.span = result.grid[folded_axis_] = ceil_div(length, result.grid[spare_axis_]);
  }
  return result;
}

ChunkCap cap_chunk(std::int64_t chunk, std::int64_t alignment, const GridLimits& limits) {
  if (chunk < 1) reject("the chunk is {}; it must be at least 1", chunk);
  if (alignment < 1) reject("the alignment is {}; it must be at least 1", alignment);
  const std::int64_t most = most_blocks({}, limits)[1];
  if (chunk <= most) return {chunk, {}};
  if (alignment > most) {
    reject("the alignment is {}, so no chunk fits the grid's limit of {} rows", alignment, most);
  }
  const std::int64_t capped = most / alignment * alignment;
  return {capped, fmt::format("chunk {} is over the grid's limit of {} rows; capped to {}, a "
                              "multiple of {}",
                              chunk, most, capped, alignment)};
}

}  // namespace kiln
