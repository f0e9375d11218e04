#pragma once

#include "tests/conformance/suite.h"

namespace kiln::test {

/// Both inclusive.
struct Bounds {
  std::int64_t first, last;
};

/// For one query: of its position, and a random number.
using GetBounds = Bounds (*)(std::int64_t, std::int64_t);

/// A call whose variant has every kind of text and of parameter. The mask hides keys if `masks`.
Call with_everything(Workload workload, bool masks, GetBounds bounds);

}  // namespace kiln::test
