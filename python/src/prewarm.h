// Getting kernels ahead of their first call.
#pragma once

#include "python/src/convert.h"

namespace kiln::python {

void define_prewarm(nb::module_& module);

}  // namespace kiln::python
