// What a Hugging Face config leaves unsaid, since the model's code knows it.
#pragma once

#include <string_view>

namespace kiln::warm {

struct Family {
  bool known = true;
  bool encoder = false;  ///< Sees later tokens too, and keeps no cache.
  bool mixes = false;    ///< If it has a window, some layers are full all the same.
  bool alibi = false;
  bool sinks = false;
  /// A JSON object. A config that lies within another omits the values that equal these.
  std::string_view defaults = "{}";
};

Family family_of(std::string_view model_type);

/// Whether a key that Kiln does not read may change the kernel, to judge by its name.
bool looks_like_attention(std::string_view key);

}  // namespace kiln::warm
