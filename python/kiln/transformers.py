"""Kiln as an attention implementation of Hugging Face transformers, version 5."""

from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.masking_utils import AttentionMaskInterface, eager_mask, sdpa_mask
from transformers.utils.import_utils import is_tracing

from kiln import _masks
from kiln._attention import attention
from kiln._error import Error

__all__ = ["register"]

# An attribute of the masks that are made here: their plan at each version, for all layers to share.
_PLANS = "_kiln_plans"

# Not a functools.cache, which torch.compile would look through.
_EAGER_ONLY: dict[type, bool] = {}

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


def _make_mask(*, config: Any = None, **arguments: Any) -> Any:
    """Called once in a forward pass. Models alter masks, so each gets a kind that it knows."""
    if _knows_only_eager(type(config)):
        return eager_mask(**arguments | {"allow_is_bidirectional_skip": False})
    if is_tracing():
        return sdpa_mask(**arguments)
    with torch.inference_mode(False):  # In which a tensor would have no version.
        mask = sdpa_mask(**arguments)
    if mask is not None and mask.numel() and not mask.is_inference():
        setattr(mask, _PLANS, {})
    return mask


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator, unused-ignore]
def _knows_only_eager(config: type) -> bool:
    """Whether this config's models need additive masks. Raises if they would not call Kiln."""
    if config not in _EAGER_ONLY:
        models = [m for m in _descendants(transformers.PreTrainedModel) if m.config_class is config]
        # This reads a model's source, which one of the user's own may not have.
        stock = [model for model in models if model.__module__.startswith("transformers.")]
        if stock and not any(model._can_set_attn_implementation() for model in stock):
            raise Error(
                f"the model of {config.__name__} computes attention itself, and cannot use Kiln; "
                'load it with attn_implementation="eager"'
            )
        flexible = any(model._supports_sdpa or model._supports_flash_attn for model in models)
        _EAGER_ONLY[config] = bool(models) and not flexible
    return _EAGER_ONLY[config]


def _descendants(base: type) -> list[Any]:
    return [each for child in base.__subclasses__() for each in (child, *_descendants(child))]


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
        # To eager attention, no mask hides nothing.
        causal = causal and not _knows_only_eager(type(getattr(module, "config", None)))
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
