"""The keywords that transformers passes to attention, other than those that Kiln honours."""

from collections.abc import Iterable, Mapping
from typing import Any

from kiln._error import Error

# These would change the result. Each has what it asks for.
_REFUSED = {
    "output_attentions": "the attention weights",
    "head_mask": "a mask of heads",
    "block_indices": "a selection of blocks",
    "sinks": "a sink for each token",
}

# A model hands its own keywords, and any of its caller's, down to every layer.
_IGNORED = {
    # What the caller wants back.
    *("output_hidden_states", "output_router_logits", "logits_to_keep", "use_cache"),
    *("labels", "shift_labels", "num_items_in_batch"),
    # Inputs that are already in the queries, the keys or the mask.
    *("input_ids", "position_ids", "cache_position", "token_type_ids", "mm_token_type_ids"),
    *("seq_idx", "block_sequence_ids", "encoder_hidden_states", "encoder_attention_mask"),
    *("grid_thw", "rope_deltas", "second_per_grid_ts", "interpolate_pos_encoding"),
    *("target_sizes", "target_sizes_videos", "downsample_mode", "use_audio_in_video"),
    *("feature_attention_mask", "generation_step", "generation_steps"),
    # What a tokenizer may add to its result.
    *("length", "offset_mapping", "special_tokens_mask", "overflow_to_sample_mapping"),
    # Hints for FlashAttention.
    *("max_length_q", "max_length_k", "deterministic"),
}
# The same, by how they start: mostly the inputs of a model's other towers.
_IGNORED_KINDS = "return_", "pixel_", "image_", "video_", "vision_", "audio_", "input_features"


def ignore(names: Iterable[str]) -> None:
    _IGNORED.update([names] if isinstance(names, str) else names)


def check(layer: object, keywords: Mapping[str, Any]) -> None:
    """Raises for any that is in force, and that may change the result."""
    for name, value in keywords.items():
        if value is None or value is False:
            continue
        if name in _REFUSED:
            raise Error(
                f"{name} asks for {_REFUSED[name]}, which Kiln lacks; "
                'use attn_implementation="eager"'
            )
        if name not in _IGNORED and not name.startswith(_IGNORED_KINDS):
            raise Error(
                f"{type(layer).__name__} passes {name}, which Kiln does not know; use "
                f'attn_implementation="eager", or if it has no bearing on attention, '
                f'kiln.transformers.register(ignore=["{name}"])'
            )
