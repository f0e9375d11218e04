#pragma once

#include <random>

#include "reference/workload.h"

namespace kiln::reference {

/// Gives a call, which has its queries and the extents of its keys, random lists of those keys.
void make_lists(const ListSizes& sizes, std::mt19937_64& random, Call& call);

}  // namespace kiln::reference
