#include "lib/plan/splits.h"

#include <algorithm>
#include <cmath>

namespace kiln {
namespace {

using device::ceil_div;

// With batch invariance the cut may not depend on the chip or the batch.
constexpr int invariant_splits = 16, invariant_granule = 512;

/// Up to this capacity, a merge would cost more than a cut can save.
constexpr int longest_uncut = 2 * device::share_granule;

int row_tiles(const Problem& problem, const DecodeKernel& kernel, std::int64_t queries) {
  const auto tiles = ceil_div<std::int64_t>(queries * problem.group, kernel.rows);
  return int(std::min<std::int64_t>(tiles, 65536));
}

/// As many as fill the chip once.
int shares(const Problem& problem, const DecodeKernel& kernel, int row_tiles) {
  return std::max(kernel.blocks / problem.kv_heads / row_tiles, 1);
}

/// A few blocks fewer lose no bandwidth. If that makes the shares a multiple or a divisor of the
/// batch, then sequences of equal length are cut in the fewest places.
int aligned_with(std::int64_t batch, int shares) {
  for (int fewer = shares; fewer >= shares - shares / 8; --fewer) {
    if (fewer % batch == 0 || batch % fewer == 0) return fewer;
  }
  return shares;
}

std::int64_t decoded_queries(const LaunchBounds& bounds) {
  return std::min(bounds.q_tokens, bounds.batch * max_decode_queries);
}

SplitRoom balanced_room(std::int64_t shares, const LaunchBounds& bounds) {
  return {std::min<std::int64_t>(bounds.q_tokens, max_decode_queries) * 2 * shares, shares};
}

}  // namespace

bool looks_mixed(const LaunchBounds& bounds) {
  constexpr int least_prefill = 256;
  return bounds.q_tokens - bounds.batch >= least_prefill &&
         (bounds.q_tokens > decoded_queries(bounds) || bounds.q_tokens % bounds.batch != 0);
}

int decode_processors(const Problem& problem, const LaunchBounds& bounds, int processors) {
  if (problem.kv_dtype == DType::fp8) return processors;  // Widening keeps all of them busy.
  // Reading a sequence's keys takes as long as multiplying them by this many rows; and it takes
  // this share of the processors to keep memory busy.
  constexpr double rows_per_read = 160, least_share = 0.6;
  const double reads = double(bounds.batch);
  const double products = double(bounds.q_tokens - bounds.batch) * problem.group / rows_per_read;
  return int(std::ceil(processors * std::max(reads / (reads + products), least_share)));
}

device::Decode plan_decode(const Problem& problem, const DecodeKernel& kernel,
                           const LaunchBounds& bounds, int capacity) {
  device::Decode plan{};
  plan.max_queries = problem.dense() ? int(bounds.q_tokens / bounds.batch) : max_decode_queries;
  // Beside prefills, slots for every token would take more room. Dense tokens have no one index.
  const bool has_prefills = bounds.q_tokens > decoded_queries(bounds);
  plan.by_sequence = has_prefills || problem.dense();
  // A block loops over the row tiles that get none of their own, so a guess will do.
  const std::int64_t queries =
      has_prefills || looks_mixed(bounds) ? 1 : ceil_div(bounds.q_tokens, bounds.batch);
  plan.row_tiles = row_tiles(problem, kernel, queries);
  plan.shares = int(bounds.batch);
  plan.splits = plan.granule = 1;

  if (bounds.num_splits > 0) {
    plan.splits = bounds.num_splits;
  } else if (bounds.batch_invariant) {
    plan.splits = std::clamp(ceil_div(capacity, invariant_granule), 1, invariant_splits);
    plan.granule = invariant_granule;
  } else if (capacity > longest_uncut &&
             bounds.batch * (capacity / device::share_granule + 2) <= INT32_MAX) {
    plan.stream_k = true;
    plan.shares = aligned_with(bounds.batch, shares(problem, kernel, plan.row_tiles));
  }
  plan.slots = plan.stream_k ? 2 * plan.shares : plan.splits;
  plan.by_row_tiles = device::Divisor(plan.row_tiles);
  plan.by_shares = device::Divisor(plan.shares);
  return plan;
}

SplitRoom room_for(const device::Decode& plan, const LaunchBounds& bounds) {
  if (plan.stream_k) return plan.shares > 1 ? balanced_room(plan.shares, bounds) : SplitRoom{};
  return plan.splits > 1 ? SplitRoom{decoded_queries(bounds) * plan.splits, plan.shares}
                         : SplitRoom{};
}

SplitRoom most_room(const Problem& problem, const DecodeKernel& kernel,
                    const LaunchBounds& bounds) {
  const SplitRoom balanced =
      balanced_room(shares(problem, kernel, row_tiles(problem, kernel, 1)), bounds);
  const int splits = std::max(bounds.num_splits, bounds.batch_invariant ? invariant_splits : 0);
  return {std::max(balanced.partials, decoded_queries(bounds) * splits),
          std::max(balanced.splits, bounds.batch)};
}

}  // namespace kiln
