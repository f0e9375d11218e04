#include "lib/kernels/split_kv.h"

#include <algorithm>
#include <cmath>

namespace kiln {
namespace {

// With batch invariance the cut may not depend on the chip or the batch.
constexpr int invariant_splits = 16, invariant_granule = 512;

int row_tiles(const Problem& problem, const KernelSpec& kernel, std::int64_t queries) {
  const auto tiles = ceil_div<std::int64_t>(queries * problem.group, kernel.rows);
  return int(std::min<std::int64_t>(tiles, 65536));
}

/// As many as fill the chip once.
int shares(const Sizing& sizing, const KernelSpec& kernel, int row_tiles, int joint_heads) {
  const int columns = ceil_div(sizing.problem.kv_heads, joint_heads);
  return std::max(sizing.blocks_of(kernel) / columns / row_tiles, 1);
}

/// As many as still leave each block some of the `parts` that each KV head has.
int joint_heads(const Sizing& sizing, const KernelSpec& kernel, double parts) {
  if (kernel.joint_heads == 1) return 1;
  const int heads = sizing.problem.kv_heads;
  const double columns = std::ceil(sizing.blocks_of(kernel) / parts);
  return ceil_div(heads,
                  int(std::clamp<double>(columns, ceil_div(heads, kernel.joint_heads), heads)));
}

/// A few blocks fewer lose no bandwidth. If that makes the shares a multiple or a divisor of the
/// batch, then sequences of equal length are cut in the fewest places.
int aligned_with(std::int64_t batch, int shares) {
  for (int fewer = shares; fewer >= shares - shares / 8; --fewer) {
    if (fewer % batch == 0 || batch % fewer == 0) return fewer;
  }
  return shares;
}

/// On a GPU, a merge takes as long as one block does over about 128 KiB of keys and values. Blocks
/// that have a whole sequence start sooner too, unless they must wait for a second wave.
bool repays_merge(const Sizing& sizing, const KernelSpec& kernel, int capacity, int row_tiles) {
  const bool one_wave =
      double(sizing.bounds.batch) * sizing.problem.kv_heads * row_tiles <= sizing.blocks_of(kernel);
  const bool brief =
      capacity * sizing.problem.key_bytes() <= 256 << 10 && capacity <= 2 * longest_uncut;
  return capacity > longest_uncut && !(kernel.threads > 1 && one_wave && brief);
}

std::int64_t decoded_queries(const LaunchBounds& bounds, int max_queries) {
  return std::min(bounds.q_tokens, bounds.batch * max_queries);
}

SplitRoom stream_k_room(std::int64_t shares, const LaunchBounds& bounds, int max_queries) {
  return {std::min<std::int64_t>(bounds.q_tokens, max_queries) * 2 * shares, shares};
}

}  // namespace

device::Decode plan_decode(const KernelSpec& decode, const Sizing& sizing, int max_queries,
                           int capacity) {
  const Problem& problem = sizing.problem;
  const LaunchBounds& bounds = sizing.bounds;
  device::Decode plan{};
  plan.max_queries = max_queries;
  // Beside prefills, slots for every token would take more room. Dense tokens have no one index.
  const bool has_prefills = bounds.q_tokens > decoded_queries(bounds, max_queries);
  plan.by_sequence = has_prefills || problem.dense();
  // A block loops over the row tiles that get none of their own, so a guess will do.
  const std::int64_t queries = has_prefills ? 1 : ceil_div(bounds.q_tokens, bounds.batch);
  plan.row_tiles = row_tiles(problem, decode, queries);
  plan.shares = int(bounds.batch);
  plan.splits = plan.granule = 1;

  if (bounds.num_splits > 0) {
    plan.splits = bounds.num_splits;
    plan.granule = 32;  // Fewer keys would cost less than their partial result.
  } else if (bounds.batch_invariant) {
    plan.splits = std::clamp(ceil_div(capacity, invariant_granule), 1, invariant_splits);
    plan.granule = invariant_granule;
  } else if (repays_merge(sizing, decode, capacity, plan.row_tiles) &&
             bounds.batch * (capacity / device::share_granule + 2) <= INT32_MAX) {
    plan.stream_k = true;
  }
  // Stream-K levels its blocks by itself. Other parts differ in length, so it takes several each.
  const double parts =
      plan.stream_k ? ceil_div(capacity, device::share_granule) : plan.splits / 2.0;
  plan.joint_heads = joint_heads(sizing, decode, parts * plan.shares * plan.row_tiles);
  if (plan.stream_k) {
    plan.shares =
        aligned_with(bounds.batch, shares(sizing, decode, plan.row_tiles, plan.joint_heads));
  }
  plan.slots = plan.stream_k ? 2 * plan.shares : plan.splits;
  plan.by_row_tiles = device::Divisor(plan.row_tiles);
  plan.by_shares = device::Divisor(plan.shares);
  return plan;
}

SplitRoom room_for(const device::Decode& plan, const LaunchBounds& bounds) {
  if (plan.slots <= (plan.stream_k ? 2 : 1)) return {};
  if (plan.stream_k) return stream_k_room(plan.shares, bounds, plan.max_queries);
  return {decoded_queries(bounds, plan.max_queries) * plan.splits, plan.shares};
}

SplitRoom most_room(const KernelSpec& decode, const Sizing& sizing) {
  const LaunchBounds& bounds = sizing.bounds;
  const SplitRoom stream_k = stream_k_room(
      shares(sizing, decode, row_tiles(sizing.problem, decode, 1), decode.joint_heads), bounds,
      max_decode_queries);
  const int splits = std::max(bounds.num_splits, bounds.batch_invariant ? invariant_splits : 0);
  return {std::max(stream_k.partials, decoded_queries(bounds, max_decode_queries) * splits),
          std::max(stream_k.splits, bounds.batch)};
}

}  // namespace kiln
