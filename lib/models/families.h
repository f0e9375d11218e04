// What a Hugging Face config leaves unsaid, since the model's code knows it.
#pragma once

#include <string_view>

namespace kiln::warm {

struct Family {
  bool known = true;
  bool encoder = false;      ///< Sees later tokens too, and keeps no cache.
  bool prefix_lm = false;    ///< Has causal layers and a cache, even as an encoder.
  bool mixes = false;        ///< If it has a window, some layers are full all the same.
  bool chunks = false;       ///< If it has a chunk size, some layers see only their own chunk.
  bool image_spans = false;  ///< The tokens of an image see one another,
  bool has_vision = false;   ///< which matters if the config has a vision tower.
  bool alibi = false;
  bool sinks = false;
  bool window_sinks = false;   ///< In the layers with a window alone.
  int window_kv_multiple = 1;  ///< Of the KV heads, in those layers.
  std::string_view unused{};   ///< Keys that do not bear on its attention, with spaces between.
  /// A JSON object. A config that lies within another omits the values that equal these.
  std::string_view defaults = "{}";
};

Family family_of(std::string_view model_type);

}  // namespace kiln::warm
