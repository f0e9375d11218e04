"""Kiln as an attention implementation of Hugging Face transformers, 5.17 to 5.27."""

from collections.abc import Iterable
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.masking_utils import AttentionMaskInterface, eager_mask, sdpa_mask
from transformers.utils.import_utils import is_tracing

from kiln._attention import attention
from kiln._error import Error
from kiln.transformers import _causal_mask, _keywords, _masks, _models
from kiln.transformers._causal_mask import CausalMask
from kiln.transformers._masks import Plan

__all__ = ["register"]

# An attribute of the masks that are built here: their plan at each version, which layers share.
_PLANS = "_kiln_plans"


def register(*, ignore: Iterable[str] = ()) -> None:
    """Makes `attn_implementation="kiln"` available to every model. It may be called again.

    A keyword that reaches attention and that Kiln does not know is an error. `ignore` adds to
    those that are known to have no bearing on it.
    """
    _keywords.ignore(ignore)
    _models.watch_loading()
    transformers.AttentionInterface.register("kiln", _attend)
    AttentionMaskInterface.register("kiln", _make_mask)


def _make_mask(*, config: Any = None, **arguments: Any) -> Any:
    """Called once in a forward pass. Models alter masks, so each gets a kind that it knows."""
    if _models.knows_only_eager(type(config)):
        return eager_mask(**arguments)
    if is_tracing():
        mask = sdpa_mask(**arguments)
    else:
        with torch.inference_mode(False):  # In which a tensor would have no version.
            mask = sdpa_mask(**arguments)
        if mask is not None and mask.numel() and not mask.is_inference():
            setattr(mask, _PLANS, {})
    if mask is not None or not arguments.get("allow_is_causal_skip", True):
        return mask

    device = arguments.get("device", "cpu")
    if type(torch.empty((), device=device)) is not Tensor:  # A fake tensor takes no subclass.
        return sdpa_mask(**arguments | {"allow_is_causal_skip": False})
    shape = arguments["batch_size"], 1, arguments["q_length"], arguments["kv_length"]
    diagonal = int(arguments.get("q_offset", 0)) - arguments.get("kv_offset", 0)
    return _causal_mask.causal_mask(shape, diagonal, device)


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
    indices: Tensor | None = None,
    sliding_window: int | None = None,
    cu_seq_lens_q: Tensor | None = None,
    cu_seq_lens_k: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Called by each layer, with `[B, H, S, D]`. Gives `[B, Sq, H, D]`, and no weights."""
    if dropout:
        raise Error(f"dropout is {dropout}, and Kiln has no dropout; call model.eval()")
    _keywords.check(module, others)

    q, k, v = (x.transpose(1, 2) for x in (query, key, value))
    q = q.expand(k.shape[0], -1, -1, -1) if q.shape[0] == 1 else q
    if torch.is_autocast_enabled(q.device.type):
        q, k, v = (x.to(torch.get_autocast_dtype(q.device.type)) for x in (q, k, v))
    kv_len = k.shape[1]

    if attention_mask is None:
        plan = _plan_without_mask(module, is_causal, sliding_window, q.shape[1], kv_len)
    else:  # Which has the last word on `is_causal` and `sliding_window`.
        plan = _plan(attention_mask, q, k, skip=position_bias is None and indices is None)
    if position_bias is not None:
        plan = plan.under(position_bias)
    if indices is not None:
        plan = plan.under(_masks.selection(indices, kv_len))
    if cu_seq_lens_q is not None or cu_seq_lens_k is not None:
        if cu_seq_lens_q is None or cu_seq_lens_k is None or q.shape[0] != 1:
            raise Error("cu_seq_lens_q and cu_seq_lens_k go together, with a batch of one row")
        plan = plan.within(*_masks.documents(cu_seq_lens_q, cu_seq_lens_k, q))

    sinks = None if s_aux is None else s_aux.float().flatten()
    options = plan.options(kv_len) | {"scale": scaling, "softcap": softcap or 0.0, "sinks": sinks}
    return attention(q, k[:, : plan.keys], v[:, : plan.keys], **options), None


def _plan(mask: Tensor, q: Tensor, k: Tensor, skip: bool) -> Plan:
    """`skip` says whether a built mask is worth a look for keys to skip."""
    fits = mask.shape == (q.shape[0], 1, q.shape[1], k.shape[1])
    if isinstance(mask, CausalMask):
        diagonal = _causal_mask.diagonal_of(mask)
        if diagonal is not None and mask.shape[2:] == (q.shape[1], k.shape[1]):
            return _masks.plan_for_diagonal(diagonal, q.shape[1], k.shape[1])
        return Plan(tensor=_causal_mask.built(mask))
    if is_tracing(mask) or not skip or not fits or not hasattr(mask, _PLANS):
        return Plan(tensor=mask)
    plans: dict[int, Plan] = getattr(mask, _PLANS)
    if mask._version not in plans:
        plans[mask._version] = _masks.plan_for_pattern(mask.detach())  # Or it would hold itself.
    return plans[mask._version]


def _plan_without_mask(
    module: torch.nn.Module, causal: bool | None, window: int | None, q_len: int, kv_len: int
) -> Plan:
    """transformers' own layers make a mask for all that they hide. A user's may rely on flags."""
    stock = _models.is_stock(type(module))
    if not stock and window is not None and not (isinstance(window, int) and window >= kv_len):
        raise Error(f"sliding_window is {window}, with no mask that says how it applies; pass one")
    if causal is None:
        eager = stock or _models.knows_only_eager(type(getattr(module, "config", None)))
        causal = not eager and getattr(module, "is_causal", True)
    if not causal:
        return Plan()
    # As SDPA has it: one query sees every key, and more line up with the first keys.
    return _masks.plan_for_diagonal(kv_len - 1 if q_len == 1 else 0, q_len, kv_len)
