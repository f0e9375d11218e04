// How the work of a launch is divided: which sequences go to the decode kernel, whether the others
// are planned, and where partial results lie. Any division gives the right result for any lengths,
// so the host, which sees only extents, may guess.
#pragma once

#include "lib/kernels/host.h"

namespace kiln {

// As in `KernelHost`, for the merge: a shape that has none is never cut.
void reserve_partials(const KernelSpec& merge, Sizing& sizing);
void divide_work(const KernelSpec& merge, Launch& launch);

}  // namespace kiln
