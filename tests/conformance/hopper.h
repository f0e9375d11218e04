#pragma once

#include <optional>

#include "tests/conformance/suite.h"

namespace kiln::test {

/// If KILN_TEST_HOPPER is set. A process has only one CUDA driver, so this is then the only
/// backend.
std::optional<Backend> emulated_hopper();

}  // namespace kiln::test
