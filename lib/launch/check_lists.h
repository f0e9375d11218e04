#pragma once

#include "kiln/kernel.h"
#include "lib/shape/problem.h"

namespace kiln {

/// Throws for the first of the lists, or of a second pool's tensors, that does not suit the
/// problem. The other arguments are valid.
void check_lists(const Problem& problem, const Arguments& arguments, std::int64_t batch,
                 Device device);

/// What they must be besides, for `Kernel::map_blocks` to fill them.
void check_lists_to_fill(const Problem& problem, const Arguments& arguments, std::int64_t batch,
                         Device device);

}  // namespace kiln
