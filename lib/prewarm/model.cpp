#include "lib/prewarm/model.h"

#include "lib/prewarm/layers.h"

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
  const auto stated = model.count(kv_heads_keys);
  const auto groups = model.count({"multi_query_group_num"});
  const auto multi_query = model.flag({"multi_query", "multi_query_attention"});
  const bool typed = model.get({"attn_type"}, &Entry::word) == "multiquery_attention";
  if (stated && q_heads % *stated != 0) {
    reject("{} is {}, which does not divide the {} heads", model.path_of(kv_heads_keys), *stated,
           q_heads);
  }
  // Falcon's new layout ignores `multi_query`, and its old one `num_kv_heads`.
  const auto new_falcon = model.flag({"new_decoder_architecture"});
  if (new_falcon == true || !multi_query.value_or(groups || typed)) return stated.value_or(q_heads);

  const std::int64_t implied = groups.value_or(1);
  if (stated && stated != implied && !new_falcon) {
    reject("by {} the KV heads are {}, but {} is {}; remove the wrong one",
           model.path_of(
               {"multi_query_group_num", "multi_query", "multi_query_attention", "attn_type"}),
           implied, model.path_of(kv_heads_keys), *stated);
  }
  return implied;
}

std::int64_t read_head_dim(Section& model, std::int64_t q_heads) {
  const auto stated = model.count({"head_dim", "kv_channels", "attention_head_dim", "d_kv"});
  if (stated) return *stated;
  const std::int64_t hidden = required(model, hidden_keys, ", and so is head_dim");
  if (hidden % q_heads != 0) {
    reject("{} ({}) is no multiple of the {} heads; add {}", model.path_of(hidden_keys), hidden,
           q_heads, model.path("head_dim"));
  }
  return hidden / q_heads;
}

bool read_alibi(Section& model, std::vector<std::string>& warnings) {
  const std::string positions = model.get({"position_embedding_type"}, &Entry::word).value_or("");
  if (positions.starts_with("relative")) {
    warnings.push_back(fmt::format("{} is {}, a bias that Kiln does not have",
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

/// Latent attention: a prefill expands the keys, and a decode attends to the cached latent itself.
std::vector<Shape> latent_shapes(Section& model, const Shape& common, std::int64_t rank) {
  const std::int64_t turned = required(model, {"qk_rope_head_dim"});
  const auto values = model.count({"v_head_dim"});
  model.count({"qk_head_dim"});  // These two follow from the rest.
  model.count({"head_dim"});

  Shape prefill = common, decode = common;
  prefill.topology = Topology::varlen;
  prefill.kv_heads = common.q_heads;
  prefill.head_dim = required(model, {"qk_nope_head_dim"}) + turned;
  prefill.v_head_dim = values ? *values : read_head_dim(model, common.q_heads);
  decode.kv_heads = 1;
  decode.head_dim = rank + turned;
  decode.v_head_dim = rank;
  return {prefill, decode};
}

/// Gemma 4 gives its full layers heads of their own.
Shape with_heads(Section& model, Shape shape) {
  const auto global_dim = model.count({"global_head_dim"});
  const auto global_heads = model.count({"num_global_key_value_heads"});
  const bool global = shape.mask != Mask::window;
  shape.head_dim = global && global_dim ? *global_dim : read_head_dim(model, shape.q_heads);
  shape.v_head_dim = model.count({"v_head_dim"}).value_or(0);
  if (global && global_heads) shape.kv_heads = *global_heads;
  return shape;
}

}  // namespace

std::vector<Shape> attention_shapes(Section& model, const Family& family,
                                    std::vector<std::string>& warnings) {
  const bool encoder = is_bidirectional(model, family);
  Shape shape{.topology = encoder ? Topology::varlen : Topology::paged,
              .q_heads = required(model, q_heads_keys,
                                  "; it is no config of a model with attention, and no manifest"),
              .softcap = model.get({"attn_logit_softcapping"}, &Entry::positive).value_or(false),
              .alibi = read_alibi(model, warnings) || family.alibi,
              .sinks = family.sinks};
  shape.kv_heads = read_kv_heads(model, shape.q_heads);

  std::vector<Shape> shapes;
  for (const Layer layer : layers_of(model, family, warnings)) {
    shape.mask = layer == Layer::window ? Mask::window : encoder ? Mask::full : Mask::causal;
    if (const auto rank = model.count({"kv_lora_rank"})) {
      std::ranges::copy(latent_shapes(model, shape, *rank), std::back_inserter(shapes));
    } else {
      shapes.push_back(with_heads(model, shape));
    }
  }
  // Its encoder, and the decoder's attention to that.
  if (model.flag({"is_encoder_decoder"}) == true) {
    const std::int64_t heads = model.count({"encoder_attention_heads"}).value_or(shape.q_heads);
    shapes.push_back(
        {.topology = Topology::varlen, .q_heads = heads, .head_dim = read_head_dim(model, heads)});
  }
  return shapes;
}

}  // namespace kiln::warm
