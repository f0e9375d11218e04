// From a few shapes and the engine's choices to every kernel.
#pragma once

#include <span>

#include "kiln/prewarm.h"

namespace kiln::warm {

/// What they apply to: `shape`, unless they say nothing of a shape and ask for a kernel with none.
KernelRequest base_for(const ShapeChoices& choices, const Shape& shape);

/// Of a paged `kernel`, which the choices have made from `base`, and whose own is 0 if none gave
/// one.
using PageSize =
    std::function<std::int64_t(const KernelRequest& kernel, const Shape& base, std::int64_t ranks)>;

/// Adds each combination for each of `bases` to `kernels`, normalised where it is valid. Throws if
/// the heads do not divide among the ranks, or there would be too many kernels.
void add_combinations(const std::vector<KernelRequest>& bases, const ShapeChoices& choices,
                      std::vector<KernelRequest>& kernels, const PageSize& page_size = {});

/// Throws for a choice that bears on none of the kernels that came of it.
void reject_unused_choices(const ShapeChoices& choices, std::span<const KernelRequest> kernels);

/// In the order of their first appearance.
std::vector<KernelRequest> without_repeats(const std::vector<KernelRequest>& kernels);

}  // namespace kiln::warm
