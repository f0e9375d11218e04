#include "lib/models/families.h"

#include <fmt/format.h>

#include <array>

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
      .image_spans = true,
      .defaults = R"({"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
                      "sliding_window": 4096})"}},
    {"gemma3n gemma4 cohere2 olmo3 exaone4", {.mixes = true}},
    {"gpt_oss granite_swa granitemoe_swa deepseek_v4 flint", {.mixes = true, .sinks = true}},
    {"hy_v4 hy_v4_vl", {.sinks = true}},
    {"openai_privacy_filter", {.encoder = true, .sinks = true}},
    {"mimo_v2_flash", {.mixes = true, .window_sinks = true, .window_kv_multiple = 2}},
    {"llama4", {.chunks = true}},
    // Its `kv_channels` is half of its head dim, and `chunk_size` is Mamba's.
    {"zamba2", {.unused = "kv_channels attention_hidden_size chunk_size"}},
    {"nemotron_h", {.unused = "chunk_size"}},
    {"diffusion_gemma", {.encoder = true, .prefix_lm = true}},
    {"paligemma", {.prefix_lm = true}},
    {"bloom", {.alibi = true}},
    {"bert roberta xlm-roberta xlm-roberta-xl roberta-prelayernorm camembert distilbert albert "
     "electra nomic_bert bert-generation data2vec-text dpr embedding_gemma2 ernie esm eurobert gte "
     "jina_embeddings_v3 layoutlm markuplm neomme roc_bert splinter ultrabert xmod",
     {.encoder = true}},
    // Encoders within larger models.
    {"aimv2_text_model align_text_model altclip_text_model bridgetower_text_model "
     "chinese_clip_text_model clap_text_model dia_encoder instructblip_qformer "
     "instructblipvideo_qformer siglip_text_model siglip2_text_model tipsv2_text_model "
     "videoprism_text_model",
     {.encoder = true}},
    // Encoders of images, sound and series, whose keys do not show that they are.
    {"vit beit data2vec-audio hubert lightglue moonshine_streaming_encoder omniasr_audio "
     "ovis2_vision ovis2_5_vision patchtst sew unispeech unispeech-sat videoprism_vision_model "
     "vivit voxtral_encoder wav2vec2 wav2vec2-conformer",
     {.encoder = true}},
    {"modernbert", {.encoder = true, .mixes = true}},
    {"bart chatglm codegen cohere dbrx deepseek deepseek_v2 deepseek_v3 deepseek_v32 exaone falcon "
     "glm glm4 glm_moe_dsa "
     "glm4_moe gpt2 gpt_bigcode gpt_neo gpt_neox gptj granite granitemoe internlm internlm2 "
     "internlm3 kimi_k2 minicpm minicpm3 ministral mixtral mpt nemotron olmo olmo2 olmoe "
     "opt phi phi3 phimoe qwen2_moe qwen2_vl qwen2_5_vl qwen3 qwen3_moe qwen3_next qwen3_vl "
     "qwen3_vl_moe smollm3 stablelm starcoder2 whisper zamba",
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

}  // namespace kiln::warm
