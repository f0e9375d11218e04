#pragma once

#include "kiln/custom.h"
#include "lib/kernels/spec.h"

namespace kiln {

/// Checks a program's template, and gives it the form of Kiln's own. The result points into it.
KernelSpec custom_spec(const KernelTemplate& given, const TargetInfo& target);

}  // namespace kiln
