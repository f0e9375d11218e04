"""Kiln as an attention implementation of Hugging Face transformers, version 5."""

import contextlib
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.masking_utils import AttentionMaskInterface, sdpa_mask
from transformers.utils.import_utils import is_tracing

from kiln import _masks
from kiln._attention import attention
from kiln._error import Error

__all__ = ["register"]

# An attribute of the masks that are made here: their plan at each version, for all layers to share.
_PLANS = "_kiln_plans"

# Keywords that would change the result, and what each asks for.
_REFUSED = {
    "output_attentions": "the attention weights",
    "head_mask": "a mask of heads",
    "block_indices": "a selection of blocks",
    "sinks": "a sink for each token",
}


def register() -> None:
    """Makes `attn_implementation="kiln"` available to every model. It may be called again."""
    transformers.AttentionInterface.register("kiln", _attend)
    AttentionMaskInterface.register("kiln", _make_mask)


def _make_mask(*, config: Any = None, **arguments: Any) -> Tensor | None:
    """Called once in a forward pass. Models read and alter their masks, so this is SDPA's."""
    tracing = is_tracing()
    if not tracing:
        _require_interface(config)
    # A tensor that is made in inference mode has no version.
    with contextlib.nullcontext() if tracing else torch.inference_mode(False):
        mask: Tensor | None = sdpa_mask(config=config, **arguments)
    if not tracing and mask is not None and mask.numel() and not mask.is_inference():
        setattr(mask, _PLANS, {})
    return mask


def _require_interface(config: Any) -> None:
    """A model with attention of its own accepts any name, and would then misread the mask."""
    model = transformers.MODEL_MAPPING.get(type(config), None)
    if hasattr(model, "_can_set_attn_implementation") and not model._can_set_attn_implementation():
        raise Error(
            f"{model.__name__} computes attention itself, and cannot use Kiln; "
            'load it with attn_implementation="eager"'
        )


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Called by each layer, with `[B, H, S, D]`. Gives `[B, Sq, H, D]`, and no weights."""
    if dropout:
        raise Error(f"dropout is {dropout}, and Kiln has no dropout; call model.eval()")
    for name, meaning in _REFUSED.items():
        if others.get(name) is not None and others[name] is not False:
            raise Error(
                f'{name} asks for {meaning}, which Kiln lacks; use attn_implementation="eager"'
            )

    q, k, v = (x.transpose(1, 2) for x in (query, key, value))
    q = q.expand(k.shape[0], -1, -1, -1) if q.shape[0] == 1 else q
    if torch.is_autocast_enabled(q.device.type):
        q, k, v = (x.to(torch.get_autocast_dtype(q.device.type)) for x in (q, k, v))

    if attention_mask is not None:
        keys, options = _plan(attention_mask, position_bias, q, k)
    else:
        causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        keys, options = _masks.plan_without_mask(causal, position_bias, q.shape[1], k.shape[1])
    if keys is not None:
        k, v = k[:, :keys], v[:, :keys]
    sinks = None if s_aux is None else s_aux.float().flatten()
    options = options | {"scale": scaling, "softcap": softcap or 0.0, "sinks": sinks}
    return attention(q, k, v, **options), None


def _plan(mask: Tensor, bias: Tensor | None, q: Tensor, k: Tensor) -> _masks.Plan:
    fits = mask.shape == (q.shape[0], 1, q.shape[1], k.shape[1])
    if is_tracing(mask) or bias is not None or not fits or not hasattr(mask, _PLANS):
        return _masks.plan_for_tensor(mask, bias)
    plans: dict[int, _masks.Plan] = getattr(mask, _PLANS)
    if mask._version not in plans:
        plans[mask._version] = _masks.plan_for_pattern(mask.detach())  # Or it would hold itself.
    return plans[mask._version]
