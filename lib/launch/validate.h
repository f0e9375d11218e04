#pragma once

#include "kiln/kernel.h"
#include "lib/kernels/spec.h"
#include "lib/shape/problem.h"

namespace kiln {

/// Throws for the first argument that does not suit the problem and its kernels. Reads no tensor's
/// content. Returns the launch's exact extents.
LaunchBounds validate(const Problem& problem, const Selection& kernels, const Arguments& arguments,
                      Device device);

void validate(const LaunchBounds& bounds);

/// Throws unless validated arguments have so many bytes of workspace, which no tensor shares.
void check_workspace(const Arguments& arguments, std::size_t needed);

/// Reads the lengths and tables of validated arguments back, and throws for the first bad one.
/// Does nothing on a stream that is being captured.
void check_indices(const Problem& problem, const Arguments& arguments, Context& context,
                   Stream stream);

}  // namespace kiln
