"""What a model's attention layers hold, and what they pass."""

from typing import Any

import torch
from sglang.srt.layers.radix_attention import RadixAttention
from torch import Tensor

_SINKS = "sinks", "attention_sink_bias", "learnable_sink_param"


def find(model: torch.nn.Module) -> dict[Any, Tensor | None]:
    """Each attention layer, with the sinks that the module around it will pass."""
    return {
        layer: next((getattr(parent, name) for name in _SINKS if hasattr(parent, name)), None)
        for parent in model.modules()
        for layer in parent.children()
        if isinstance(layer, RadixAttention)
    }


def queries(q: Tensor, q_rope: Tensor | None, layer: Any) -> tuple[Tensor, Tensor | None]:
    """q, and its `q_tail`. A latent model with no rotated columns passes an empty one."""
    if q_rope is None or layer.qk_head_dim == layer.v_head_dim:
        return q.reshape(len(q), layer.tp_q_head_num, layer.qk_head_dim), None
    return q.reshape(len(q), layer.tp_q_head_num, layer.v_head_dim), q_rope


def output(batch: Any, q: Tensor, layer: Any) -> Tensor | None:
    """Where a prefill graph wants the result."""
    out: Tensor | None = batch._attn_output
    return None if out is None else out.view(len(q), layer.tp_q_head_num, layer.v_head_dim)
