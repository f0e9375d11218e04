#pragma once

#include <random>

#include "reference/workload.h"

namespace kiln::reference {

/// Gives a call a value for each parameter of its variant. A random tensor spans the axes that are
/// named, and along `*` the longest sequence.
void make_variant_values(const Workload& workload, std::mt19937_64& random, Call& call);

}  // namespace kiln::reference
