// The attention of one language model, from the section of a config that describes it.
#pragma once

#include "kiln/prewarm.h"
#include "lib/json/section.h"
#include "lib/models/doubts.h"
#include "lib/models/families.h"

namespace kiln::warm {

/// A shape for each kind of layer, on the topology that an engine would give it.
std::vector<Shape> attention_shapes(Section& model, Family family, Doubts& doubts);

}  // namespace kiln::warm
