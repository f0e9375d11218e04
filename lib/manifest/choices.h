// From a few shapes and the engine's choices to every kernel.
#pragma once

#include "kiln/prewarm.h"

namespace kiln::warm {

/// Whether they ask for the merge kernel, and say nothing of a shape.
bool merge_alone(const ShapeChoices& choices);

/// On a target, for a paged shape that has none. If empty, that of `ShapeChoices`.
using DefaultPageSize = std::function<std::int64_t(const std::string& target)>;

/// Adds each combination for each of `bases` to `kernels`, normalised where it is valid. Throws if
/// the heads do not divide among the ranks, or there would be too many kernels.
void add_combinations(const std::vector<KernelRequest>& bases, const ShapeChoices& choices,
                      std::vector<KernelRequest>& kernels, const DefaultPageSize& page_size = {});

/// In the order of their first appearance.
std::vector<KernelRequest> without_repeats(const std::vector<KernelRequest>& kernels);

}  // namespace kiln::warm
