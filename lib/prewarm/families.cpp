#include "lib/prewarm/families.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "lib/base/text.h"

namespace kiln::warm {
namespace {

struct Kin {
  std::string_view model_types;  ///< With spaces between.
  Family family;
};

constexpr auto families = std::to_array<Kin>({
    {"llama", {.defaults = R"({"num_attention_heads": 32, "hidden_size": 4096})"}},
    {"mistral",
     {.defaults = R"({"num_attention_heads": 32, "num_key_value_heads": 8, "hidden_size": 4096,
                      "sliding_window": 4096})"}},
    {"qwen2", {.defaults = R"({"num_attention_heads": 32, "hidden_size": 4096})"}},
    {"gemma",
     {.defaults = R"({"num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 256})"}},
    {"gemma2",
     {.mixes = true,
      .defaults = R"({"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
                      "sliding_window": 4096, "attn_logit_softcapping": 50})"}},
    {"gemma3",
     {.mixes = true,
      .defaults = R"({"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
                      "sliding_window": 4096})"}},
    {"gemma3n gemma4 cohere2 olmo3 exaone4", {.mixes = true}},
    {"gpt_oss", {.mixes = true, .sinks = true}},
    {"bloom", {.alibi = true}},
    {"bert roberta xlm-roberta camembert distilbert albert electra nomic_bert vit",
     {.encoder = true}},
    {"modernbert", {.encoder = true, .mixes = true}},
    {"bart chatglm codegen cohere dbrx deepseek deepseek_v2 deepseek_v3 exaone falcon glm glm4 "
     "glm4_moe gpt2 gpt_bigcode gpt_neo gpt_neox gptj granite granitemoe internlm internlm2 "
     "internlm3 kimi_k2 llama4 minicpm minicpm3 ministral mixtral mpt nemotron olmo olmo2 olmoe "
     "opt "
     "phi phi3 phimoe qwen2_moe qwen2_vl qwen2_5_vl qwen3 qwen3_moe qwen3_next qwen3_vl "
     "qwen3_vl_moe smollm3 stablelm starcoder2 whisper",
     {}},
});

}  // namespace

Family family_of(std::string_view model_type) {
  if (model_type.ends_with("_text")) model_type = model_type.substr(0, model_type.rfind('_'));
  const std::string word = fmt::format(" {} ", model_type);
  for (const Kin& kin : families) {
    if (fmt::format(" {} ", kin.model_types).find(word) != std::string::npos) return kin.family;
  }
  return {.known = false};
}

bool looks_like_attention(std::string_view key) {
  constexpr std::array suspect{"attn",  "attention", "head",   "kv",   "window", "sliding",  "swa_",
                               "alibi", "softcap",   "sparse", "sink", "causal", "prefix_lm"};
  // These change weights, scalars or training, and no kernel.
  constexpr std::array harmless{
      "dropout",          "pdrop",        "norm",           "qkv",
      "attention_bias",   "scal",         "multiplier",     "softmax",
      "final_logit",      "lm_head",      "pruned_heads",   "implementation",
      "flash_attn",       "attn_impl",    "parallel_attn",  "upcast_attn",
      "output_",          "offset_alibi", "alibi_bias_max", "k_eq_v",
      "kv_shared_layers", "sparse_step"};
  const std::string name = lowered(key);
  const auto holds = [&](const char* part) { return name.find(part) != std::string::npos; };
  return std::ranges::any_of(suspect, holds) && std::ranges::none_of(harmless, holds);
}

}  // namespace kiln::warm
