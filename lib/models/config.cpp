#include "lib/models/config.h"

#include <fmt/ranges.h>

#include <deque>

#include "base/text.h"
#include "lib/models/doubts.h"
#include "lib/models/engines.h"

namespace kiln::warm {
namespace {

std::optional<Entry> inner_config(Section& outer) {
  std::optional<Entry> inner;
  for (const char* key : {"text_config", "llm_config", "language_config", "thinker_config"}) {
    const std::optional<Entry> entry = outer.find(key);
    if (!entry || entry->value.empty()) continue;
    if (!inner) inner.emplace(*entry);
    if (inner->value != entry->value) {
      reject("{} and {} both describe the language model; remove one", inner->path, entry->path);
    }
  }
  return inner;
}

/// The root, then each config within the last, down to the language model's.
std::deque<Entry> nested_configs(const Entry& root) {
  std::deque<Entry> configs{root};
  while (true) {
    Section outer(configs.back());
    const std::optional<Entry> inner = inner_config(outer);
    if (!inner) return configs;
    configs.push_back(*inner);
  }
}

/// The innermost that has a type decides.
Family read_family(const std::deque<Entry>& configs, PrewarmPlan& plan) {
  std::string type;
  bool masked = false, prefix_lm = false;
  for (const Entry& config : configs) {
    Section section(config);
    type = section.get({"model_type"}, &Entry::word).value_or(type);
    prefix_lm |= family_of(type).prefix_lm;
    const auto classes = section.find("architectures");
    masked |= classes && classes->value.dump().find("ForMaskedLM") != std::string::npos;
  }
  Family family = family_of(type);
  family.encoder |= masked;
  family.prefix_lm = prefix_lm;
  family.has_vision = Section(configs.front()).find("vision_config").has_value();
  if (!family.known) {
    plan.notes.push_back(
        fmt::format("model_type is {}, so the general rules apply",
                    type.empty() ? "missing" : shown(type) + ", which is unknown"));
  }
  return family;
}

/// The outermost that has one decides, since that is what an engine loads the weights as.
DType read_dtype(const std::deque<Entry>& configs, PrewarmPlan& plan) {
  for (const Entry& config : configs) {
    try {
      const auto dtype = Section(config).get({"dtype", "torch_dtype"}, &Entry::dtype);
      if (dtype && *dtype) return **dtype;
    } catch (const Error& error) {
      reject("{}, or choose with --dtype", error.what());
    }
  }
  plan.notes.emplace_back("it gives no dtype, so bf16 is used; --dtype chooses another");
  return DType::bf16;
}

/// The language model's keys in one object: its own, those of MPT's and DBRX's `attn_config`, and
/// the defaults that a nested config omits.
Json flattened(const Entry& config, const Family& family, PrewarmPlan& plan) {
  Section section(config);
  Json keys = config.value;
  for (const std::string_view key : split(family.unused, ' ')) keys.erase(std::string(key));
  if (const auto attention = section.find("attn_config")) {
    Section within(*attention);
    keys.erase("attn_config");
    for (const std::string& key : within.unread()) {
      Json& slot = keys[key];
      const Json& value = attention->value[key];
      slot = slot.is_null() || slot == value ? value : Json(Json::value_t::discarded);
    }
  }
  if (config.path.empty()) return keys;
  std::vector<std::string> assumed;
  const Json defaults = Json::parse(family.defaults);
  for (const auto& item : defaults.items()) {
    if (keys.emplace(item.key(), item.value()).second) {
      assumed.push_back(fmt::format("{} {}", item.key(), shown(item.value())));
    }
  }
  if (!assumed.empty()) {
    plan.notes.push_back(
        fmt::format("{} takes from its model_type {}", config.path, fmt::join(assumed, ", ")));
  }
  return keys;
}

/// In a config around the language model's, whose own keys come first.
void search_outer(const Entry& config, const Json& model_keys, Doubts& doubts) {
  Section outer(config);
  inner_config(outer);
  for (const std::string& key : outer.unread()) {
    if (!model_keys.contains(key)) doubts.search(key, {config.value[key], outer.path(key)});
  }
}

/// Quantised weights leave attention as it is. A quantised cache does not.
void warn_of_quantised_cache(Section& root, PrewarmPlan& plan) {
  const auto quantization = root.find("quantization_config");
  if (!quantization || !quantization->value.is_object()) return;
  Section section(*quantization);
  for (const char* key : {"kv_cache_scheme", "kv_cache_quant_algo"}) {
    if (!section.find(key)) continue;
    plan.warnings.push_back(
        fmt::format("{} quantises the KV cache; if the engine follows it, add --kv-dtype fp8",
                    section.path(key)));
  }
}

/// Mamba, linear attention and short convolutions keep a state, whose size their code alone knows.
bool has_recurrent_layers(const Json& model_keys) {
  return std::ranges::any_of(model_keys.items(), [](const auto& item) {
    const auto begins = [&](const char* prefix) { return item.key().starts_with(prefix); };
    return std::ranges::any_of(
        std::array{"mamba_", "ssm_", "linear_conv", "linear_attn", "conv_L_cache"}, begins);
  });
}

}  // namespace

void read_config(const Entry& root, const ShapeChoices& choices, PrewarmPlan& plan) {
  const std::deque<Entry> configs = nested_configs(root);
  const Family family = read_family(configs, plan);
  const Json keys = flattened(configs.back(), family, plan);
  Section model({keys, configs.back().path});
  Doubts doubts;
  const std::vector<Attention> layers = attention_of(model, family, doubts);
  const DType dtype = choices.dtype.empty() ? read_dtype(configs, plan) : choices.dtype[0];
  const Engine& engine = engine_named(choices.engine);
  for (KernelRequest kernel : engine.kernels(layers, kv_format_named(choices.kv_format), doubts)) {
    kernel.dtype = dtype;
    plan.kernels.push_back(std::move(kernel));
  }
  if (choices.dtype.empty() && dtype == DType::fp32 && engine.lowers_fp32) {
    plan.warnings.push_back(
        fmt::format("its dtype is fp32, which {} lowers to 16 bits unless it is told otherwise; "
                    "give the server's with --dtype",
                    engine.name));
  }
  if (engine.fitted_page_size && choices.page_size.empty() && has_recurrent_layers(keys)) {
    plan.warnings.push_back(
        fmt::format("it has Mamba-like layers, so {} may lengthen its blocks; give the attention "
                    "block size that it logs with --page-size",
                    engine.name));
  }

  doubts.search_unread(model);
  for (std::size_t i = 0; i + 1 < configs.size(); ++i) {
    search_outer(configs[i], keys, doubts);
  }
  doubts.report(plan);
  Section outermost(root);
  if (choices.kv_dtype.empty()) warn_of_quantised_cache(outermost, plan);
}

}  // namespace kiln::warm
