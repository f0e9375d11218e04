#pragma once

#include <string_view>

#include "kiln/prewarm.h"

namespace kiln::warm {

/// The kernels of one file, of whichever kind it is. The choices are not applied: they only settle
/// what a config need not say, and void a manifest's own `tp`. Throws `invalid_argument`.
PrewarmPlan read_file(std::string_view bytes, const ShapeChoices& choices);

}  // namespace kiln::warm
