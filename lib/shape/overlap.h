// Whether strided tensors share memory. Views of one buffer often interleave and share none, as K
// and V do in one cache, so a comparison of address ranges is only the first step.
//
// The general question is a bounded linear Diophantine equation. Layouts that nest take a few
// steps; one so tangled that the search gives up counts as overlapping. Nothing here allocates.
#pragma once

#include "base/byte_range.h"

namespace kiln {

bool overlap(const Tensor& a, const Tensor& b);

/// Whether two indices lead to one element.
bool overlaps_itself(const Tensor& tensor);

/// Of tensors of one shape.
bool same_elements(const Tensor& a, const Tensor& b);

/// Whether each row of one lies within the other's row of the same index, and meets no other. They
/// have one shape but for the last axis.
bool same_rows(const Tensor& a, const Tensor& b);

}  // namespace kiln
