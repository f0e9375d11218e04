"""Any family of transformers, shrunk from its default config, with random weights and inputs."""

import copy
import importlib
import inspect
import re

import torch
import transformers
from torch.nn.modules.module import register_module_parameter_registration_hook
from transformers.models.auto import configuration_auto, modeling_auto

TOKENS, VOCABULARY, IMAGE, MAX_WEIGHTS = 12, 128, 32, 8_000_000
DEPTH = r"(num_|n_)?(hidden_|encoder_|decoder_)?layers?|(de|en)coder_num_(hidden_)?layers|depth"
# The first pattern that matches a key gives its value. Few sizes, so that families share kernels;
# but those of a second kind of layer differ, so that prewarm cannot get them right by luck.
SIZES = {
    r"(swa|global)_head_dim|kv_lora_rank|q_lora_rank|o_lora_rank": 32,
    r"swa_num_key_value_heads|num_global_key_value_heads": 1,
    r"qk_(nope|rope)_head_dim|rotary_dim": 8,
    r".*(head_dim|head_size|d_head)|d_kv|dim_head|kv_channels": 16,
    r".*(key_value|kv)_heads|kv_n_heads|linear_num_key_heads": 2,
    r"mamba_(n|num)_heads|n_mamba_heads": 8,
    r".*heads|n_head": 4,
    r"(.*_)?(hidden_(size|dim)|d_model|embed_dim)|n_embd|dim|embedding_(size|dim)|emb_dim": 64,
    r"word_embed_proj_dim|projection_dim|output_channels|lru_width|hidden_size_\w+": 64,
    r".*(intermediate_(size|dim)|ffn_dim|ffn_hidden_size|mlp_dim)\w*|d_ff|d_inner|dff": 32,
    r"(.*_)?vocab_size(_per_layer_input|_base)?": VOCABULARY,
    r"sliding_window(_size)?|attention_(chunk|window)_size|local_attention": 5,
    r"index_topk|indexer_budget|(mamba_)?chunk_size|mamba_d_state|(ssm_)?state_size": 4,
    r"(num|n|moe_num)_(local_|routed_)?experts|zero_expert_num": 4,
    r"num_experts_per_tok(en)?|moe_(k|topk)|top_k_experts|o_groups": 2,
    r"n_groups?|topk_group": 1,
    r"image_size": IMAGE,
    r"num_pos_feats": 32,
    r"adapter_in_dim|(projector_(input|output)|vision_output)_dim": 64,
    r"patch_size": 8,
    r"image_embedding_size|mm_tokens_per_image": 4,
    r"max_position_embeddings": 256,
}
# A config works these out again.
DERIVED = (
    *("attention_hidden_size", "attention_head_dim", "mamba_headdim", "qk_head_dim"),
    *("out_features", "out_indices", "stage_names"),
)
# A default config may leave these unset, and then its model cannot run.
NEEDED = {
    "num_experts_per_tok": 2,
    "n_routed_experts": 4,
    "n_shared_experts": 1,
    "n_group": 1,
    "topk_group": 1,
    "vocab_size": VOCABULARY,
}
PAIR = {"num_hidden_layers": 2}
ALTERNATING = {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
HYBRID = PAIR | {"layer_types": ["linear_attention", "full_attention"]}
WIDE = {"per_layer_config": {layer: {"head_dim": 32} for layer in (1, 3)}}
SHARED = {"num_kv_shared_layers": 2}
# What a default config leaves off, or the rules above get wrong.
CHANGES = {
    "bamba": {"attn_layer_indices": [1]},
    "chameleon": {"vocabulary_map": {"<image>": 100}},
    "dbrx": {
        "num_key_value_heads": 2,
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 64, "moe_num_experts": 4},
    },
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense", "sparse"]},
    "deepseek_v4": {
        "compress_rates": {"compressed_sparse_attention": 2, "heavily_compressed_attention": 4}
    },
    "diffusion_gemma_text": {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32},
    "falcon_h1": {"mamba_d_ssm": 128},
    "gemma3n_text": ALTERNATING
    | SHARED
    | {"intermediate_size": 32, "activation_sparsity_pattern": None},
    "gemma4_text": ALTERNATING | SHARED | WIDE,
    "gemma4_unified_text": ALTERNATING | SHARED | WIDE,
    "glm5_next_text": {"index_kpool": 2},
    "granitemoehybrid": HYBRID,
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "expert_layer_period": 2},
    "lfm2_moe": PAIR | {"layer_types": ["conv", "full_attention"]},
    "nemotron": {"num_key_value_heads": 2},
    "recurrent_gemma": {"num_hidden_layers": 3},
    "step3p5": {"sliding_window": 5},
    "xmod": {"default_language": "en_XX"},
    "zamba": {
        "num_hidden_layers": 3,
        "layers_block_type": ["linear_attention", "hybrid", "hybrid"],
    },
    "zaya": {"num_experts_per_tok": 1},
}
CHANGES |= {
    family: {"head_dim": 16}
    for family in ("hunyuan_v1_dense", "hunyuan_v1_moe", "hunyuan_vl_text", "ministral")
}
CHANGES |= {
    family: {"num_key_value_heads": 4}
    for family in ("cohere_asr", "hunyuan_vl_vision", "hy_v4_vl_vision")
}
# These split the rotated pairs of a head three ways, by a default that is not in the config.
MROPE = r"(qwen2(_5)?_(vl|omni)|paddleocr_vl|glm4v(_moe)?|glm_image|glm_ocr)_(text|talker)"

# For `tiny`: one shape of attention, so that its models share kernels.
TINY = {
    "vocab_size": 99,
    "hidden_size": 64,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.2,  # Scores large enough that each option shows.
    "pad_token_id": 0,
    "eos_token_id": None,
    "bos_token_id": None,
}
MODELS = {
    "llama": {},
    "mistral": {"sliding_window": 5},
    "gemma2": {"sliding_window": 5, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 9},
    "gpt_oss": {"sliding_window": 5, "num_local_experts": 2, "num_experts_per_tok": 1},  # Sinks.
}


class TooLargeError(Exception):
    pass


def tiny(kind, device, auto=transformers.AutoModelForCausalLM, **fields):
    """On Kiln, with these fields or else those of MODELS."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **(fields or TINY | MODELS[kind]))
    return auto.from_config(config, attn_implementation="kiln").to(device).eval()


def families():
    return sorted(configuration_auto.CONFIG_MAPPING_NAMES)


def model_class(family):
    """The one that generates, if any does."""
    for kind in "SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ", "IMAGE_TEXT_TO_TEXT", "CAUSAL_LM":
        name = getattr(modeling_auto, f"MODEL_FOR_{kind}_MAPPING_NAMES").get(family)
        if name and (
            kind != "CAUSAL_LM" or family not in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        ):
            return getattr(transformers, name)
    config = transformers.CONFIG_MAPPING[family]
    source = importlib.import_module(config.__module__.replace("configuration_", "modeling_"))
    models = [
        model
        for model in vars(source).values()
        if getattr(model, "config_class", None) is config
        and model.forward is not torch.nn.Module.forward
    ]
    return min(
        models, key=lambda model: (not model.__name__.endswith("ForCausalLM"), len(model.__name__))
    )


def _with_few_layers(fields):
    """Keeps a layer of each kind, and at least two."""
    depths = {
        fields[key] for key in fields if re.fullmatch(DEPTH, key) and type(fields[key]) is int
    }
    for depth in sorted(depth for depth in depths if depth > 2):
        lists = [
            key for key, value in fields.items() if type(value) is list and len(value) == depth
        ]
        kinds = [str([fields[key][i] for key in lists if "type" in key]) for i in range(depth)]
        kept = sorted({0, depth - 1, *map(kinds.index, kinds)})
        for key, value in fields.items():
            if key in lists:
                fields[key] = [value[i] for i in kept]
            elif re.fullmatch(DEPTH, key) and value == depth:
                fields[key] = len(kept)
            elif key == "per_layer_config" and value:
                fields[key] = {kept.index(int(i)): value[i] for i in value if int(i) in kept}
            elif type(value) is list and re.search(r"index|indices|layer(s|_ids)$", key):
                fields[key] = [kept.index(i) for i in value if i in kept] or value[:0]
    return fields


def _shrunk(fields):
    small = {}
    for key, value in _with_few_layers(dict(fields)).items():
        if key in DERIVED:
            continue
        if key == "per_layer_config" and value:
            value = {i: _shrunk(layer) for i, layer in value.items()}
            value = {
                i: layer | {"head_dim": 32} if "head_dim" in layer else layer
                for i, layer in value.items()
            }
        elif isinstance(value, dict) and all(isinstance(name, str) for name in value):
            value = _shrunk(value)
        elif value is None:
            value = NEEDED.get(key)
        elif re.search(r"token_(id|index)$", key) and type(value) is int and value >= VOCABULARY:
            value = VOCABULARY - 1 - value % 16
        elif type(value) is int and value > 0:
            size = next((size for name, size in SIZES.items() if re.fullmatch(name, key)), value)
            value = min(value, size) if "key_value" in key or "kv_" in key else size
        elif key == "mrope_section":
            value = [2, 3, 3]
        elif key == "depths" and value:
            value = [min(depth, 2) for depth in value]
        small[key] = value
    if re.fullmatch(MROPE, small.get("model_type", "")):
        rotated = small["rope_parameters"].get("partial_rotary_factor", 1)
        small["rope_parameters"]["mrope_section"] = [2, 3, 3] if rotated == 1 else [2, 1, 1]
    if "kv_lora_rank" in small:
        small["num_key_value_heads"] = small.get("num_attention_heads")
        if "head_dim" in small and fields["head_dim"] == fields.get("qk_rope_head_dim"):
            small["head_dim"] = small["qk_rope_head_dim"]
    return small | CHANGES.get(small.get("model_type"), {})


def tiny_config(family):
    kind = transformers.CONFIG_MAPPING[family]
    fields = _shrunk(kind().to_dict())
    marks = [
        key
        for key in fields
        if re.search(r"token_(id|index)$", key) and re.match("image|video|vision", key)
    ]
    return kind.from_dict(fields | {key: VOCABULARY - 17 - i for i, key in enumerate(marks)})


def build(config, implementation):
    """The same weights for each implementation, and none so small as to hide a fault."""
    weights = 0

    def count(module, name, parameter):
        nonlocal weights
        weights += parameter.numel()
        if weights > MAX_WEIGHTS:
            raise TooLargeError(f"{type(module).__name__}.{name} is {list(parameter.shape)}")

    torch.manual_seed(0)
    with register_module_parameter_registration_hook(count):
        model = model_class(config.model_type)._from_config(
            copy.deepcopy(config), attn_implementation=implementation, dtype=torch.float32
        )
    for parameter in model.parameters():
        if parameter.is_floating_point():
            parameter.data += 0.1 * torch.randn_like(parameter)
    return model.eval()


def _find(config, *keys):
    parts = [config, *(getattr(config, name, None) for name in config.sub_configs)]
    return next((getattr(part, key) for part in parts for key in keys if hasattr(part, key)), None)


def _image_sides(config):
    side = _find(config, "image_size") or IMAGE
    return side if isinstance(side, list | tuple) else (side, side)


def with_images(model, tokens):
    """The inputs of a language model that takes images, with one in the middle of each row."""
    config, takes = model.config, inspect.signature(model.forward).parameters
    sides = _image_sides(config)
    torch.manual_seed(0)
    if "image_grid_thw" in takes:
        width = 3 * _find(config, "patch_size") ** 2 * (_find(config, "temporal_patch_size") or 1)
        images = {
            "pixel_values": torch.randn(32, width),
            "image_grid_thw": torch.tensor([[1, 4, 4]] * 2),
        }
    else:
        images = {"pixel_values": torch.randn(2, 3, *sides)}
        images |= {"image_sizes": torch.tensor([sides] * 2)} if "image_sizes" in takes else {}
    count = 0
    if hasattr(config, "image_token_id"):
        features = model.base_model.get_image_features(**images, return_dict=True).pooler_output
        count = sum(part.numel() for part in features) // (2 * config.get_text_config().hidden_size)
    marks = torch.full((2, count), getattr(config, "image_token_id", 0))
    tokens = torch.cat([tokens[:, :4], marks, tokens[:, 4:]], 1)
    kinds = torch.zeros_like(tokens)
    kinds[:, 4 : 4 + count] = 1
    images |= {name: kinds for name in ("token_type_ids", "mm_token_type_ids") if name in takes}
    return images | {"input_ids": tokens}


def inputs_for(model):
    """Guesses at what a model takes, the likeliest first."""
    config, takes = model.config, inspect.signature(model.forward).parameters
    torch.manual_seed(0)
    tokens = torch.randint(3, VOCABULARY - 32, (2, TOKENS))
    text = {"input_ids": tokens} if "input_ids" in takes else {}
    decoder = {"decoder_input_ids": tokens[:, :3]} if "decoder_input_ids" in takes else {}
    sides = _image_sides(config)
    bins = (
        _find(config, "num_mel_bins", "feature_size", "input_feat_per_channel", "input_dim") or 80
    )
    frames = 2 * (_find(config, "max_source_positions") or 32)
    patch = _find(config, "patch_size")
    patch = 3 * patch**2 if isinstance(patch, int) else 1
    video = 2, _find(config, "num_frames") or 2, 3, *sides
    shapes = {
        "pixel_values": [(2, 3, *sides), video],
        "pixel_values_videos": [video],
        "input_values": [(2, 4000), (2, 1, 4000)],
        "input_features": [(2, 64, bins), (2, bins, frames)],
        "inputs_embeds": [] if text else [(2, TOKENS, 64)],
        "hidden_states": [(2, TOKENS, 64)],
        "past_values": [(2, _find(config, "context_length") or 32, 1)],
    }
    if "grid_thw" in takes:  # The patches of two images, packed.
        grid = {"grid_thw": torch.tensor([[1, 4, 4], [1, 2, 4]])}
        for width in 1, 2:
            yield {next(iter(takes)): torch.randn(24, width * patch)} | grid
    if text and model.can_generate():  # Its images are for `with_images`.
        yield text | decoder
    for name in (name for name in shapes if name in takes):
        for shape in shapes[name]:
            yield {name: torch.randn(shape)} | text | decoder
    if text:
        yield text | decoder
