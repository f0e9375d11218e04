// The cases of `kiln check`, which the conformance suite runs too.
#pragma once

#include <vector>

#include "reference/workload.h"

namespace kiln::reference {

/// Any run of this many seeds has every topology with every pair of types.
inline constexpr int sweep_period = 18;

/// A few launches of one shape, of which the last has long keys. Every option is drawn from the
/// seed.
std::vector<Workload> draw_workloads(int seed, std::int64_t most_queries);

/// Any run of this many seeds has every kind of shape of `draw_model_workloads`.
inline constexpr int model_period = 12;

/// Likewise, for the attention of the largest models: latent, wide, sparse, or with scales for each
/// token.
std::vector<Workload> draw_model_workloads(int seed, std::int64_t most_queries);

/// Gives a workload the sequences of a server's step, as the last of those launches has.
Workload draw_step(Workload workload, int seed, std::int64_t most_queries);

/// One small head, whose queries each see one key, so that very many are quick to run and check.
Workload diagonal(Topology topology, std::vector<Lengths> sequences);

// Launches with about `count` blocks, for the limit of a grid's axis and the sizes beside it.
Workload many_sequences(Topology topology, std::int64_t count);
Workload many_tokens(Topology topology, std::int64_t count);
Workload many_heads(Topology topology, std::int64_t count, int group);

}  // namespace kiln::reference
