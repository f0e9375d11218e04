// A Hugging Face config.json: where its language model is, its dtype, and what is not understood.
#pragma once

#include "kiln/prewarm.h"
#include "lib/json/section.h"

namespace kiln::warm {

/// Adds its kernels to the plan, or throws `invalid_argument`.
void read_config(const Entry& root, const ShapeChoices& choices, PrewarmPlan& plan);

}  // namespace kiln::warm
