// The HIP runtime, as a `Connection` needs it.
#pragma once

#include "lib/targets/connection.h"

namespace kiln::hip {

bool started(const std::string& library);

/// Each has one context. Throws if the library cannot be used, or sees no GPU.
Gpus& start(const std::string& library);

}  // namespace kiln::hip
