#include "lib/models/doubts.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"

namespace kiln::warm {
namespace {

/// Beyond these, a hostile file could make megabytes of messages.
constexpr std::size_t max_named = 200;

bool holds_any(std::string_view name, Section::Keys parts) {
  return std::ranges::any_of(parts, [&](auto part) { return name.find(part) != name.npos; });
}

bool looks_like_attention(std::string_view name) {
  // Other kinds of layer, and the names of weights.
  if (holds_any(name, {"mamba", "ssm_", "linear_", "expert", "moe_", "mlp_", "ffn_", "feed_forward",
                       "sinkhorn", "ngram", "activation", "lm_head", "token_id", "."})) {
    return false;
  }
  if (holds_any(name, {"window", "sliding", "sink", "causal", "bidirectional", "prefix_lm"})) {
    return true;
  }
  // These change weights, scalars or training, and no kernel.
  if (holds_any(name, {"dropout",
                       "pdrop",
                       "norm",
                       "qkv",
                       "attention_bias",
                       "scal",
                       "multiplier",
                       "softmax",
                       "final_logit",
                       "pruned_heads",
                       "implementation",
                       "flash_attn",
                       "attn_impl",
                       "parallel_attn",
                       "upcast_attn",
                       "output_",
                       "offset_alibi",
                       "alibi_bias_max",
                       "k_eq_v",
                       "kv_shared_layers",
                       "sparse_step",
                       "_factor",
                       "attention_gate",
                       "temperature",
                       "theta",
                       "rope_local",
                       "kv_cache_scheme",
                       "kv_cache_quant"})) {
    return false;
  }
  return name.ends_with("_mask") || name.starts_with("rel_") || name.starts_with("index") ||
         holds_any(name, {"attn", "attention", "head", "kv", "query", "swa_", "alibi", "softcap",
                          "logit_cap", "spars", "chunk", "compress", "dilat", "local", "global",
                          "relative", "layer_type", "block_type", "_pattern"});
}

/// The config of a model beside the language model.
bool is_tower(std::string_view name, const Json& value) {
  return value.is_object() &&
         holds_any(name, {"vision", "visual", "image", "video", "audio", "speech", "talker"});
}

}  // namespace

void Doubts::search(std::string_view key, const Entry& entry) {
  const std::string name = lowered(key);
  // The keys within these are the names of classes and labels.
  if (name == "auto_map" || name == "label2id" || keys_.size() > max_named) return;
  const bool off = (entry.value == false || entry.value == 0) && !holds_any(name, {"causal"});
  if (off || entry.value.empty()) return;

  // RoPE may have an object for each type of layer.
  const bool of_rope = entry.value.contains("rope_type") || entry.value.contains("rope_theta");
  if (is_tower(name, entry.value)) {
    if (towers_.size() < max_named) towers_.insert(entry.path);
  } else if (!of_rope && looks_like_attention(name)) {
    keys_.insert(entry.path);
  } else if (entry.value.is_object()) {
    search_unread(Section(entry));
  } else if (entry.value.is_array() && std::ranges::any_of(entry.value, &Json::is_structured)) {
    for (const Entry& item : entry.items()) search("", item);
  }
}

void Doubts::search_unread(const Section& section) {
  for (const std::string& key : section.unread()) {
    search(key, {section.value()[key], section.path(key)});
  }
}

void Doubts::report(PrewarmPlan& plan) const {
  plan.warnings.insert(plan.warnings.end(), warnings_.begin(), warnings_.end());
  if (!keys_.empty()) {
    plan.warnings.push_back(
        fmt::format("not understood, and may change attention: {}{}; KILN_RECORD shows what a real "
                    "run asks for",
                    fmt::join(keys_, ", "), keys_.size() > max_named ? ", and perhaps more" : ""));
  }
  for (const std::string& tower : towers_) {
    plan.notes.push_back(fmt::format("only the language model is prewarmed, and not {}", tower));
  }
}

}  // namespace kiln::warm
