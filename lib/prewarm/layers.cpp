#include "lib/prewarm/layers.h"

#include <algorithm>

namespace kiln::warm {
namespace {

std::set<Layer> listed_layers(const Entry& list, Layer sliding,
                              std::vector<std::string>& warnings) {
  std::set<Layer> layers;
  bool warned = false;
  for (const Entry& item : list.items()) {
    const std::string type = item.word();
    const auto among = [&](Section::Keys names) { return std::ranges::count(names, type) != 0; };
    // An engine runs each chunk as a sequence of its own.
    if (among({"full_attention", "attention", "global", "hybrid", "chunked_attention"})) {
      layers.insert(Layer::full);
    } else if (among({"sliding_attention", "local"})) {
      layers.insert(sliding);
    } else if (!among({"linear_attention", "mamba", "conv", "recurrent", "mlp", "moe"})) {
      layers.insert(Layer::full);
      if (std::exchange(warned, true)) continue;
      warnings.push_back(fmt::format("{} is {}, which is not understood; it is taken as full",
                                     item.path, shown(item.value)));
    }
  }
  if (layers.empty()) reject("{} lists no layer with attention", list.path);
  return layers;
}

}  // namespace

std::set<Layer> layers_of(Section& model, const Family& family,
                          std::vector<std::string>& warnings) {
  const auto size = model.get({"sliding_window", "sliding_window_size", "attention_window_size",
                               "window_size", "local_attention"},
                              &Entry::positive);
  const bool off = model.flag({"use_sliding_window"}) == false;
  bool mixes = family.mixes;
  for (const char* key : {"sliding_window_pattern", "_sliding_window_pattern", "max_window_layers",
                          "global_attn_every_n_layers"}) {
    if (const auto pattern = model.find(key)) mixes |= pattern->value != 0;
  }
  model.find("attention_chunk_size");  // A launch argument, as is the size of a window.
  model.find("attention_types");       // A short form of `attention_layers`.

  for (const char* key : {"layer_types", "attention_layers", "layers_block_type"}) {
    const auto list = model.find(key);
    if (!list || list->value.empty()) continue;
    return listed_layers(*list, off ? Layer::full : Layer::window, warnings);
  }
  if (off || size != true) return {Layer::full};
  return mixes ? std::set{Layer::full, Layer::window} : std::set{Layer::window};
}

}  // namespace kiln::warm
