// The cases of `kiln check` for quantize and merge, which the conformance suite runs too.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kiln/runtime.h"

namespace kiln::reference {

/// Launches on a target of the default runtime, and says what is wrong. Empty if nothing is.
using OperationCase = std::function<std::string(const KernelOptions&)>;

std::vector<OperationCase> operation_cases();

}  // namespace kiln::reference
