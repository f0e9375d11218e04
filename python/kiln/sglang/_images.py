"""Gemma 3 and 4 let the tokens of an image see each other."""

from collections.abc import Callable
from typing import Any

import torch
from sglang.srt.model_executor.forward_context import get_attn_backend
from torch import Tensor

from kiln.sglang._step import Step


def attends_within_images(model: Any) -> bool:
    """The smaller Gemma 4 models have the method too, but their configs keep them causal."""
    if not hasattr(model, "prepare_attn_masks"):
        return False
    if model.config.model_type == "gemma3":
        return True
    scope: str | None = model.config.text_config.use_bidirectional_attention
    return scope == "vision"


def take_over_masks(model: Any) -> None:
    """The model hands a mask to the back ends that it knows, and leaves any other causal."""
    theirs: Callable[..., None] = model.prepare_attn_masks

    def prepare_attn_masks(batch: Any, *arguments: Any, **keywords: Any) -> None:
        backend = get_attn_backend()
        step = getattr(backend, "prefill_backend", backend).forward_metadata
        if isinstance(step, Step):
            step.ahead = _rest_of_image(batch).to(step.lens.device, non_blocking=True)
        else:
            theirs(batch, *arguments, **keywords)

    model.prepare_attn_masks = prepare_attn_masks


def _rest_of_image(batch: Any) -> Tensor:
    """For each query, how many tokens of its image follow it. As with SGLang's own back ends, an
    image that the step holds only a part of stays causal."""
    ahead = torch.zeros(sum(batch.extend_seq_lens_cpu), dtype=torch.int32)
    requests = ahead.split(batch.extend_seq_lens_cpu), batch.extend_prefix_lens_cpu, batch.mm_inputs
    for own, prefix, inputs in zip(*requests, strict=True):
        images = [item for item in inputs.mm_items if item.is_image()] if inputs else []
        for first, last in (span for image in images for span in image.offsets):
            if prefix <= first and last < prefix + len(own):
                own[first - prefix : last + 1 - prefix] = torch.arange(last - first, -1, -1)
    return ahead
