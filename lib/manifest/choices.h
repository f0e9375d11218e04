// From a few shapes and the engine's choices to every kernel.
#pragma once

#include "kiln/prewarm.h"

namespace kiln::warm {

/// What they apply to: `shape`, unless they say nothing of a shape and ask for a kernel with none.
KernelRequest base_for(const ShapeChoices& choices, const Shape& shape);

/// On a target, for a paged shape that has none. If empty, that of `ShapeChoices`.
using DefaultPageSize = std::function<std::int64_t(const std::string& target)>;

/// Adds each combination for each of `bases` to `kernels`, normalised where it is valid. Throws if
/// the heads do not divide among the ranks, or there would be too many kernels.
void add_combinations(const std::vector<KernelRequest>& bases, const ShapeChoices& choices,
                      std::vector<KernelRequest>& kernels, const DefaultPageSize& page_size = {});

/// In the order of their first appearance.
std::vector<KernelRequest> without_repeats(const std::vector<KernelRequest>& kernels);

}  // namespace kiln::warm
