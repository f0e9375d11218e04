// Dispatch: which kernel serves a shape on a target.
#pragma once

#include <string_view>

#include "kiln/target.h"
#include "lib/kernels/spec.h"
#include "lib/shape/problem.h"

namespace kiln {

/// `prefill` and `decode` force a kernel, if not empty. Throws, with the reason, if it cannot
/// serve.
Selection select_kernels(const Problem& problem, const TargetInfo& target, std::string_view prefill,
                         std::string_view decode);

}  // namespace kiln
