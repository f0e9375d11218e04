#pragma once

#include "kiln/kernel.h"
#include "lib/kernels/host.h"
#include "lib/shape/problem.h"

namespace kiln {

/// What `shape_for` needs of a tensor `[axes, heads, head_dim]`. A launch checks the rest, but only
/// after the compile that a bad shape would cost.
void require_rows(const char* argument, const Tensor& tensor, int rank, const char* axes);

/// Of a tensor of type `of`, with `batch` sequences of so many `heads`.
void check_scale(const char* name, const Scale& scale, DType of, std::int64_t batch,
                 std::int64_t heads, Device device);

/// Throws for the first argument that does not suit the problem and its kernels. Reads no tensor's
/// content. Returns the launch's exact extents.
LaunchBounds validate(const Problem& problem, const Selection& kernels, const Arguments& arguments,
                      Device device);

/// Likewise, for what writes no result: it passes over `out` and `lse`.
LaunchBounds validate_inputs(const Problem& problem, const Selection& kernels,
                             const Arguments& arguments, Device device);

void validate(const LaunchBounds& bounds);

/// Throws unless `given` has so many bytes, which no tensor of validated arguments shares.
void check_memory(const char* name, const Arguments& arguments, Workspace given,
                  std::size_t needed);

/// Likewise, for their workspace.
void check_workspace(const Arguments& arguments, std::size_t needed);

/// Reads the lengths and tables of validated arguments back, and throws for the first bad one.
/// Does nothing on a stream that is being captured.
void check_indices(const Problem& problem, const Arguments& arguments, Context& context,
                   Stream stream, bool fills_lists = false);

/// Likewise, if its schedule was made for other lengths or other shared pages.
void check_scheduled_lengths(const Launch& launch);

}  // namespace kiln
