// Which of a model's layers have a sliding window.
#pragma once

#include "lib/prewarm/families.h"
#include "lib/prewarm/section.h"

namespace kiln::warm {

enum class Layer : std::uint8_t { full, window };

/// The kinds that it has. Adds to `warnings` those that it does not know.
std::set<Layer> layers_of(Section& model, const Family& family, std::vector<std::string>& warnings);

}  // namespace kiln::warm
