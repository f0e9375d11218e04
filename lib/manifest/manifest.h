// Manifests and records. A line of a record is one of a manifest's shapes.
#pragma once

#include "kiln/prewarm.h"
#include "lib/json/section.h"

namespace kiln::warm {

// Each adds its kernels to the plan, or throws `invalid_argument`.
void read_manifest(const Entry& root, const ShapeChoices& choices, PrewarmPlan& plan);
void read_record(std::string_view text, const ShapeChoices& choices, PrewarmPlan& plan);

}  // namespace kiln::warm
