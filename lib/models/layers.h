// A model's layers with attention: how far each sees, and what it has of its own.
#pragma once

#include "lib/json/section.h"
#include "lib/models/doubts.h"
#include "lib/models/families.h"

namespace kiln::warm {

enum class Span : std::uint8_t { full, window, chunk };

struct Layer {
  Span span = Span::full;
  std::optional<Entry> changes{};  ///< To the model's keys, from `per_layer_config`.
  std::optional<std::int64_t> q_heads{};
};

/// At least one of each kind that the model has.
std::vector<Layer> layers_of(Section& model, const Family& family, Doubts& doubts);

/// Whether a size is given, and is not turned off.
bool has_window(Section& model);

}  // namespace kiln::warm
