// Getting kernels ahead of their first call.
#pragma once

#include "kiln/shape.h"
#include "python/src/convert.h"

namespace kiln::python {

void define_prewarm(nb::module_& module, Shape (*read_shape)(const nb::dict&));

}  // namespace kiln::python
