// From a few shapes and the engine's choices to every kernel.
#pragma once

#include <set>

#include "kiln/prewarm.h"

namespace kiln::warm {

/// What they apply to: `shape`, unless they say nothing of a shape and ask for a kernel with none.
KernelRequest base_for(const ShapeChoices& choices, const Shape& shape);

/// Of a paged `kernel`, which the choices have made from `base`, and whose own is 0 if none gave
/// one.
using PageSize =
    std::function<std::int64_t(const KernelRequest& kernel, const Shape& base, std::int64_t ranks)>;

/// Adds each combination for each of `bases` to `kernels`, normalised where it is valid, and gives
/// their topologies. Throws if the heads do not divide among the ranks, or there would be too many
/// kernels.
std::set<Topology> add_combinations(const std::vector<KernelRequest>& bases,
                                    const ShapeChoices& choices,
                                    std::vector<KernelRequest>& kernels,
                                    const PageSize& page_size = {});

/// Throws for a choice that bears on none of the topologies that came of it.
void reject_unused_choices(const ShapeChoices& choices, const std::set<Topology>& used);

/// In the order of their first appearance.
std::vector<KernelRequest> without_repeats(const std::vector<KernelRequest>& kernels);

}  // namespace kiln::warm
