#include "lib/models/model.h"

#include <algorithm>

#include "lib/models/layers.h"

namespace kiln::warm {
namespace {

const Section::Keys q_heads_keys{
    "num_attention_heads", "n_head",          "n_heads",
    "num_heads",           "attention_heads", "decoder_attention_heads"};
const Section::Keys kv_heads_keys{"num_key_value_heads", "num_kv_heads", "n_kv_heads", "n_head_kv",
                                  "kv_n_heads"};
const Section::Keys hidden_keys{"hidden_size", "n_embd", "n_embed", "d_model", "dim"};

std::int64_t required(Section& model, Section::Keys synonyms, std::string_view hint = {}) {
  const auto count = model.count(synonyms);
  if (!count) reject("{} is missing{}", model.path_of(synonyms), hint);
  return *count;
}

std::int64_t read_kv_heads(Section& model, std::int64_t q_heads) {
  const auto groups = model.count({"multi_query_group_num"});
  const auto multi_query = model.flag({"multi_query", "multi_query_attention"});
  const bool typed = model.get({"attn_type"}, &Entry::word) == "multiquery_attention";
  // Falcon's new layout ignores `multi_query`, and its old one `num_kv_heads`.
  const auto new_falcon = model.flag({"new_decoder_architecture"});
  if (new_falcon == false && multi_query == true) {
    for (const std::string_view key : kv_heads_keys) model.count({key});
    return groups.value_or(1);
  }

  // Megatron's name comes second, since Zamba 2 has it beside the usual one, and ignores it.
  const Section::Keys megatron{"num_query_groups"};
  model.find("num_query_groups");  // Either way it is understood.
  const Section::Keys& keys = model.count(kv_heads_keys) ? kv_heads_keys : megatron;
  const auto stated = model.count(keys);
  if (stated && q_heads % *stated != 0) {
    reject("{} is {}, which does not divide the {} heads", model.path_of(keys), *stated, q_heads);
  }
  if (new_falcon == true || !multi_query.value_or(groups || typed)) return stated.value_or(q_heads);

  const std::int64_t implied = groups.value_or(1);
  if (stated && stated != implied && !new_falcon) {
    reject("by {} the KV heads are {}, but {} is {}; remove the wrong one",
           model.path_of(
               {"multi_query_group_num", "multi_query", "multi_query_attention", "attn_type"}),
           implied, model.path_of(keys), *stated);
  }
  return implied;
}

std::int64_t read_head_dim(Section& model, std::int64_t q_heads) {
  const auto stated = model.count({"head_dim", "kv_channels", "attention_head_dim", "d_kv"});
  if (stated) return *stated;
  const auto embedding = model.count(hidden_keys) ? std::nullopt : model.count({"embed_dim"});
  const std::int64_t hidden =
      embedding ? *embedding : required(model, hidden_keys, ", and so is head_dim");
  if (hidden % q_heads != 0) {
    reject("{} ({}) is no multiple of the {} heads; add {}", model.path_of(hidden_keys), hidden,
           q_heads, model.path("head_dim"));
  }
  return hidden / q_heads;
}

bool read_alibi(Section& model, Doubts& doubts) {
  const std::string positions = model.get({"position_embedding_type"}, &Entry::word).value_or("");
  if (positions.starts_with("relative")) {
    doubts.warn(fmt::format("{} is {}, a bias that Kiln does not have",
                            model.path("position_embedding_type"), shown(positions)));
  }
  return model.flag({"alibi", "use_alibi"}).value_or(false) || positions == "alibi";
}

bool is_bidirectional(Section& model, const Family& family) {
  // Gemma's "vision" is for the tokens of an image alone.
  const auto scope = model.find("use_bidirectional_attention");
  if (scope && scope->value != "vision" && (scope->value == "all" || scope->flag())) return true;
  const bool decoder = model.flag({"is_decoder"}).value_or(false);
  return !model.flag({"is_causal", "causal"}).value_or(decoder || !family.encoder);
}

void read_latent(Section& model, Attention& layer) {
  layer.latent_rope = model.require("qk_rope_head_dim").integer(0);
  const auto values = model.count({"v_head_dim"});
  model.find("qk_head_dim");  // These two follow from the rest.
  model.find("head_dim");

  Shape& shape = layer.shape;
  shape.kv_heads = shape.q_heads;
  shape.head_dim = required(model, {"qk_nope_head_dim"}) + layer.latent_rope;
  shape.v_head_dim = values ? *values : read_head_dim(model, shape.q_heads);
}

void read_indexer(Section& model, Attention& layer) {
  // The sizes of the indexer itself, and how it chooses, bear on no kernel of Kiln's.
  for (const char* key :
       {"index_n_heads", "index_head_dim", "index_local_blocks", "index_kpool",
        "index_kpool_always_select_tail", "index_topk_freq", "index_topk_pattern", "indexer_types",
        "indexer_n_heads", "indexer_kv_heads", "indexer_head_dim", "indexer_rope_interleave"}) {
    model.find(key);
  }
  const bool chooses = model.count({"index_topk"}) || model.count({"index_topk_blocks"}) ||
                       model.count({"indexer_budget"});
  auto block = model.count({"index_block_size", "indexer_compress_ratio"});
  if (const auto nested = model.find("sparse_config"); nested && nested->value.is_object()) {
    block = Section(*nested).count({"block_size"});
  }
  if (!chooses && !block) return;
  // Compressed keys lie in a cache of their own, and have no positions.
  const bool compresses = model.find("compress_rates") || model.find("compress_ratios");
  layer.sparse = compresses ? Sparse::slots : Sparse::keys;
  layer.index_block = block.value_or(1);
  if (compresses) layer.latent_rope = model.count({"qk_rope_head_dim"}).value_or(0);
}

std::int64_t read_q_heads(Section& model) {
  return required(model, q_heads_keys,
                  "; it is no config of a model with attention, and no manifest");
}

/// Some models give their full layers, or those with a window, heads of their own.
Shape with_heads(Section& model, const Family& family, const Layer& layer, Shape shape) {
  const bool window = layer.span == Span::window;
  const auto own = [&](Section::Keys of_windows, Section::Keys of_others) {
    const auto in_window = model.count(of_windows), elsewhere = model.count(of_others);
    return window ? in_window : elsewhere;
  };
  const std::int64_t q_heads = read_q_heads(model);
  shape.q_heads = own({"swa_num_attention_heads", "num_sliding_attention_heads"}, {})
                      .value_or(layer.q_heads.value_or(q_heads));
  shape.kv_heads =
      own({"swa_num_key_value_heads"}, {"num_global_key_value_heads"})
          .value_or(read_kv_heads(model, q_heads) * (window ? family.window_kv_multiple : 1));
  if (model.find("kv_lora_rank")) return shape;

  const auto head_dim = own({"swa_head_dim"}, {"global_head_dim"});
  shape.head_dim = head_dim ? *head_dim : read_head_dim(model, q_heads);
  shape.v_head_dim = own({"swa_v_head_dim"}, {}).value_or(model.count({"v_head_dim"}).value_or(0));
  return shape;
}

bool read_sinks(Section& model, const Family& family, Span span) {
  const bool in_window =
      model.flag({"add_swa_attention_sink_bias"}).value_or(family.sinks || family.window_sinks);
  const bool elsewhere = model.flag({"add_full_attention_sink_bias"}).value_or(family.sinks);
  return span == Span::window ? in_window : elsewhere;
}

std::vector<Attention> read_layer(Section& model, const Family& family, const Layer& layer,
                                  Doubts& doubts) {
  const bool encoder = is_bidirectional(model, family);
  const Mask unbounded = encoder ? Mask::full : Mask::causal;
  const Shape shape = with_heads(
      model, family, layer,
      {.mask = layer.span == Span::window ? Mask::window : unbounded,
       .softcap = model.get({"attn_logit_softcapping"}, &Entry::positive).value_or(false),
       .alibi = read_alibi(model, doubts) || family.alibi,
       .sinks = read_sinks(model, family, layer.span)});
  const auto scope = model.find("use_bidirectional_attention");
  const bool spans = family.image_spans || family.prefix_lm || (scope && scope->value == "vision");
  Attention attention{.role = encoder ? Attention::Role::encoder : Attention::Role::decoder,
                      .shape = shape,
                      .chunked = layer.span == Span::chunk,
                      .image_spans = spans && family.has_vision,
                      .latent = model.count({"kv_lora_rank"}).value_or(0)};
  if (attention.latent != 0) read_latent(model, attention);
  read_indexer(model, attention);
  if (!encoder || !family.prefix_lm) return {attention};

  Attention generating = attention;
  generating.role = Attention::Role::decoder;
  if (shape.mask == Mask::full) generating.shape.mask = Mask::causal;
  return {attention, generating};
}

}  // namespace

std::vector<Attention> attention_of(Section& model, Family family, Doubts& doubts) {
  // What takes images or sound, and has no vocabulary, generates nothing.
  if ((model.find("patch_size") || model.find("num_mel_bins")) && !model.find("vocab_size")) {
    family.encoder = family.mixes = true;
  }
  std::vector<Attention> kinds;
  for (const Layer& layer : layers_of(model, family, doubts)) {
    const Json unchanged = Json::object();
    Section own(layer.changes.value_or(Entry{unchanged, ""}), &model);
    has_window(own);  // Its size is a launch argument.
    for (const Attention& kind : read_layer(own, family, layer, doubts)) {
      if (std::ranges::count(kinds, kind) == 0) kinds.push_back(kind);
    }
    doubts.search_unread(own);
  }
  std::ranges::stable_partition(
      kinds, [](const Attention& kind) { return kind.shape.mask != Mask::window; });
  // Its encoder, and the decoder's attention to that.
  if (model.flag({"is_encoder_decoder"}) == true) {
    const auto heads = model.count({"encoder_attention_heads"}).value_or(read_q_heads(model));
    kinds.push_back(
        {Attention::Role::cross, {.q_heads = heads, .head_dim = read_head_dim(model, heads)}});
  }
  return kinds;
}

}  // namespace kiln::warm
