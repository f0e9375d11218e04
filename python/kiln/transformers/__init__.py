"""Kiln as an attention implementation of Hugging Face transformers, 5.17 to 5.27."""

from collections.abc import Iterable
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.masking_utils import AttentionMaskInterface, eager_mask, sdpa_mask
from transformers.utils.import_utils import is_tracing

from kiln._attention import Options, attention
from kiln._error import Error
from kiln.transformers import _batching, _keywords, _lazy_mask, _masks, _models, _patterns
from kiln.transformers._lazy_mask import LazyMask
from kiln.transformers._masks import Plan
from kiln.transformers._patterns import Band
from kiln.transformers._step import Step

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
    _batching.take_part()
    for name in _models.NAMES:
        transformers.AttentionInterface.register(name, _attend)
        AttentionMaskInterface.register(name, _make_mask)


def _make_mask(*, config: Any = None, **arguments: Any) -> Any:
    """Called once in a forward pass. Models alter masks, so each gets a kind that it knows."""
    if _models.knows_only_eager(type(config)):
        return eager_mask(**arguments)
    shape = arguments["batch_size"], 1, arguments["q_length"], arguments["kv_length"]
    may_be_none = arguments.get("allow_is_bidirectional_skip", False)
    # One query's mask is small, needs no wait for the device, and can be an input of a CUDA graph.
    wanted = not may_be_none and not arguments.get("allow_is_causal_skip", True)
    small = shape[2] == 1 and (wanted or arguments.get("attention_mask") is not None)
    pattern = None if small or 0 in shape else _patterns.read(**arguments)
    if pattern is None:
        return _built_mask(arguments)
    if may_be_none and isinstance(pattern, Band) and pattern.low is None and pattern.high is None:
        return None
    device = arguments.get("device", "cpu")
    if type(torch.empty((), device=device)) is not Tensor:  # A fake tensor takes no subclass.
        return _patterns.build(pattern, shape, device)
    return _lazy_mask.lazy_mask(shape, pattern, device)


def _built_mask(arguments: dict[str, Any]) -> Any:
    always = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    with _lazy_mask.versioned():
        mask = sdpa_mask(**arguments | always)
    if not is_tracing() and mask.numel() and not mask.is_inference():
        setattr(mask, _PLANS, {})
    return mask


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
    kiln_step: Step | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Called by each layer, with `[B, H, S, D]`. Gives `[B, Sq, H, D]`, and no weights."""
    if dropout:
        raise Error(f"dropout is {dropout}, and Kiln has no dropout; call model.eval()")
    options: Options = {"scale": scaling, "softcap": softcap or 0.0}
    options["sinks"] = None if s_aux is None else s_aux.float().flatten()
    if kiln_step is not None:
        _keywords.check(module, {name: others[name] for name in others.keys() - kiln_step.keywords})
        extras = {"position_bias": position_bias, "indices": indices}
        kiln_step.admit(module, attention_mask, extras)
        return kiln_step.attend(module, query, key, value, sliding_window, options), None
    _keywords.check(module, others)

    q, k, v = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    if q.shape[0] == 1 != k.shape[0]:
        q = q.expand(k.shape[0], -1, -1, -1)
    if torch.is_autocast_enabled(q.device.type):
        q, k, v = (x.to(torch.get_autocast_dtype(q.device.type)) for x in (q, k, v))
    kv_len = k.shape[1]

    if attention_mask is None:
        plan = _plan_without_mask(module, is_causal, sliding_window, q, kv_len)
    else:  # Which has the last word on `is_causal` and `sliding_window`.
        plan = _plan(attention_mask, q, k, skip=position_bias is None and indices is None)
    if position_bias is not None:
        plan = plan.under(position_bias)
    if indices is not None:
        options["key_indices"] = _masks.key_lists(indices, q)
    if cu_seq_lens_q is not None or cu_seq_lens_k is not None:
        if cu_seq_lens_q is None or cu_seq_lens_k is None or q.shape[0] != 1:
            raise Error("cu_seq_lens_q and cu_seq_lens_k go together, with a batch of one row")
        plan = plan.within(*_masks.documents(cu_seq_lens_q, cu_seq_lens_k, q))

    options.update(plan.options(kv_len))
    if plan.keys is not None and plan.keys < kv_len:
        k, v = k[:, : plan.keys], v[:, : plan.keys]
    return attention(q, k, v, **options), None


def _plan(mask: Tensor, q: Tensor, k: Tensor, skip: bool) -> Plan:
    """`skip` says whether a built mask is worth a look for keys to skip."""
    q_len, kv_len = q.shape[1], k.shape[1]
    if isinstance(mask, LazyMask):
        pattern = _lazy_mask.pattern_of(mask)
        rows = isinstance(pattern, Band) or mask.extents[0] in (1, q.shape[0])
        if pattern is None or not rows or mask.extents[2:] != (q_len, kv_len):
            return Plan(tensor=_lazy_mask.built(mask))
        return pattern.plan(q_len, kv_len, q.device)
    fits = mask.dtype == torch.bool and mask.shape == (q.shape[0], 1, q_len, kv_len)
    if not skip or not fits or not kv_len:
        return Plan(tensor=mask)
    # Every layer of a decode comes here, and `is_tracing` takes longer than its launch.
    traced = torch.compiler.is_compiling() or type(mask) is not Tensor
    captured = not traced and mask.is_cuda and torch.cuda.is_current_stream_capturing()
    if traced or captured or not hasattr(mask, _PLANS):
        return _masks.plan_for_tensor(mask) if q_len == 1 else Plan(tensor=mask)
    plans: dict[int, Plan] = getattr(mask, _PLANS)
    if mask._version not in plans:
        plans[mask._version] = _masks.plan_for_tensor(mask.detach())  # Or it would hold itself.
    return plans[mask._version]


def _plan_without_mask(
    module: torch.nn.Module, causal: bool | None, window: int | None, q: Tensor, kv_len: int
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
    return Band(None, kv_len - 1 if q.shape[1] == 1 else 0).plan(q.shape[1], kv_len, q.device)
