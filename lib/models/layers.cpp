#include "lib/models/layers.h"

#include <algorithm>
#include <map>

namespace kiln::warm {
namespace {

constexpr std::size_t max_layers = 2048;

using Spans = std::set<Span>;

bool windows_are_off(Section& model) { return model.flag({"use_sliding_window"}) == false; }

/// Throws if an array or an object, with an item for each layer, is too long.
Entry of_few_layers(const Entry& list) {
  if (list.value.size() > max_layers) reject("{} has over {} layers", list.path, max_layers);
  return list;
}

/// Empty for a layer with no attention, and nothing for an unknown type.
std::optional<Spans> spans_of_type(const std::string& type, Span sliding) {
  const auto among = [&](Section::Keys names) { return std::ranges::count(names, type) != 0; };
  if (among({"full_attention", "attention", "global", "hybrid", "indexed_attention",
             "deepseek_sparse_attention", "qwen_sparse_attention"}))
    return Spans{Span::full};
  if (among({"sliding_attention", "local", "hybrid_sliding"})) return Spans{sliding};
  if (among({"compressed_sparse_attention", "heavily_compressed_attention"}))
    return Spans{Span::full, sliding};
  if (among({"chunked_attention"})) return Spans{Span::chunk};
  if (among({"linear_attention", "mamba", "conv", "recurrent", "mlp", "moe"})) return Spans{};
  return std::nullopt;
}

/// For each layer, if the config lists them.
std::vector<Spans> listed_spans(Section& model, const Spans& unknown, Doubts& doubts) {
  const Span sliding = windows_are_off(model) ? Span::full : Span::window;
  std::vector<Spans> layers;
  std::set<std::string> doubted;
  for (const char* key : {"layer_types", "attention_layers", "layers_block_type"}) {
    const auto list = model.find(key);
    if (!list || list->value.empty()) continue;
    for (const Entry& item : of_few_layers(*list).items()) {
      const std::optional<Spans> spans = spans_of_type(item.word(), sliding);
      layers.push_back(spans.value_or(unknown));
      if (spans || !doubted.insert(item.word()).second) continue;
      doubts.warn(fmt::format("{} is {}, which is not understood; it is taken as full{}", item.path,
                              shown(item.value), unknown.size() > 1 ? ", or as a window" : ""));
    }
    if (std::ranges::all_of(layers, &Spans::empty)) {
      reject("{} lists no layer with attention", list->path);
    }
    break;
  }
  return layers;
}

/// What any layer may have, to judge by the keys other than a list.
Spans implied_spans(Section& model, const Family& family) {
  bool mixes = family.mixes;
  for (const char* key :
       {"sliding_window_pattern", "_sliding_window_pattern", "max_window_layers",
        "global_attn_every_n_layers", "global_attention_every_n_layers", "hybrid_layer_pattern"}) {
    if (const auto pattern = model.find(key)) mixes |= pattern->value != 0;
  }
  model.find("attention_types");  // A short form of `attention_layers`.

  if (has_window(model)) return mixes ? Spans{Span::full, Span::window} : Spans{Span::window};
  const bool chunks =
      family.chunks && model.get({"attention_chunk_size"}, &Entry::positive) == true;
  return {chunks ? Span::chunk : Span::full};
}

/// By layer. transformers writes the indices as text, with leading zeros.
std::map<std::size_t, Entry> changes_by_layer(Section& model) {
  std::map<std::size_t, Entry> changes;
  const auto all = model.find("per_layer_config");
  if (!all) return changes;
  Section layers(of_few_layers(*all));
  for (const std::string& key : layers.unread()) {
    const Json number = key;
    const auto index = Entry{number, fmt::format("a key of {}", all->path)}.integer(0);
    if (!changes.emplace(index, layers.require(key)).second) {
      reject("{} has layer {} twice; remove the wrong one", all->path, index);
    }
  }
  return changes;
}

}  // namespace

bool has_window(Section& model) {
  const auto size = model.get({"sliding_window", "sliding_window_size", "attention_window_size",
                               "window_size", "local_attention"},
                              &Entry::positive);
  return !windows_are_off(model) && size == true;
}

std::vector<Layer> layers_of(Section& model, const Family& family, Doubts& doubts) {
  const Spans implied = implied_spans(model, family);
  const Spans unknown = has_window(model) ? Spans{Span::full, Span::window} : Spans{Span::full};
  const std::vector<Spans> listed = listed_spans(model, unknown, doubts);
  std::map<std::size_t, Entry> changes = changes_by_layer(model);
  const auto heads = model.find("num_attention_heads_per_layer");
  const std::vector<Entry> q_heads = heads ? of_few_layers(*heads).items() : std::vector<Entry>{};

  std::vector<Layer> layers;
  const auto add = [&](std::size_t index) {
    std::optional<Entry> own;
    if (const auto found = changes.extract(index)) own.emplace(found.mapped());
    Spans spans = index < listed.size() ? listed[index] : implied;
    if (own && index >= listed.size()) {
      Section changed(*own, &model);
      spans = implied_spans(changed, family);
    }
    const auto count =
        index < q_heads.size() ? std::optional(q_heads[index].count()) : std::nullopt;
    for (const Span span : spans) layers.push_back({span, own, count});
  };
  if (listed.empty() && q_heads.empty()) add(SIZE_MAX);  // Stands for those with no changes.
  for (std::size_t index = 0; index < std::max(listed.size(), q_heads.size()); ++index) add(index);
  while (!changes.empty()) add(changes.begin()->first);
  return layers;
}

}  // namespace kiln::warm
