"""FlashAttention-3's functions, on Kiln's kernels: `from kiln.flash_attn_interface import ...`.

The arguments, their order and their defaults are those of its `flash_attn_interface`. Those that
can only be keywords are the ones that SGLang's build adds. `deterministic` concerns only a backward
pass, and `pack_gqa` and `max_seqlen` only FlashAttention's own tiles: none bears on the result.
"""

from functools import reduce
from typing import Any

import torch
from torch import Tensor

from kiln import _kvcache
from kiln._attention import Options, attention, attention_varlen, merge
from kiln._error import Error
from kiln._kvcache import Cache, New
from kiln._schedule import Schedule

__all__ = [
    "flash_attn_combine",
    "flash_attn_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "get_scheduler_metadata",
]


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
    *,
    sinks: Tensor | None = None,
    out: Tensor | None = None,
) -> Any:
    """Attends q `[B, Sq, H, D]` to k and v `[B, Sk, Hkv, D]`.

    With `return_attn_probs`, gives `(out, lse [B, H, Sq])`.
    """
    options = _kvcache.scores(softmax_scale, causal, window_size, softcap, return_attn_probs)
    options |= _descales(q, k, qv, q_descale, k_descale, v_descale)
    options |= _launch(num_splits, sm_margin, sinks, out)
    options["variant"] = _kvcache.bounds(None, attention_chunk, causal)
    return _result(attention(*_kvcache.with_values(q, qv, k, v), v, **options))


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    deterministic: bool = False,
    num_heads_q: int | None = None,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    """`flash_attn_func` of qkv `[B, S, 3, H, D]`, or with `num_heads_q` `[B, S, H + 2 Hkv, D]`."""
    if qkv.ndim == 5 and qkv.shape[2] == 3:
        q, k, v = qkv.unbind(2)
    elif qkv.ndim == 4 and num_heads_q is not None:
        q, (k, v) = qkv[:, :, :num_heads_q], qkv[:, :, num_heads_q:].tensor_split(2, dim=2)
    else:
        raise Error(
            f"qkv has shape {list(qkv.shape)}; it must be [batch, tokens, 3, heads, head_dim], "
            "or have 4 axes and come with num_heads_q"
        )
    scores = q_descale, k_descale, v_descale, window_size, attention_chunk, softcap
    return flash_attn_func(
        q, k, v, softmax_scale, causal, None, *scores, 1, None, False, sm_margin, return_attn_probs
    )


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
    *,
    page_table: Tensor | None = None,
    only_qv: bool = False,
    return_softmax_lse: bool = False,
    sinks: Tensor | None = None,
    out: Tensor | None = None,
) -> Any:
    """Attends q `[Tq, H, D]` to k and v `[Tk, Hkv, D]`, or with `page_table` to pages.

    `seqused_q` and `seqused_k` `[B]` say how many of each sequence's rows are used; the other
    queries get zeros. `return_attn_probs` gives `(out, lse [H, Tq])`, and `return_softmax_lse` two
    empty tensors after those.
    """
    if cu_seqlens_q is None:
        raise Error("cu_seqlens_q is None; for padded queries, use flash_attn_with_kvcache")
    if cu_seqlens_k is None and (page_table is None or seqused_k is None):
        raise Error("cu_seqlens_k is None, which needs page_table and seqused_k")
    if only_qv:
        q, k, qv = _require_qv(qv), v, None
    wants_lse = return_attn_probs or return_softmax_lse
    descales = [q_descale, k_descale, v_descale]
    if seqused_k is None and page_table is not None:
        seqused_k = cu_seqlens_k.diff()
    if seqused_q is not None:
        # Each sequence is followed by one of its unused queries, which has no keys.
        ends = cu_seqlens_q[:-1] + seqused_q.minimum(cu_seqlens_q.diff())
        cu_seqlens_q = torch.cat((cu_seqlens_q[:1], _interleave(ends, cu_seqlens_q[1:])))
        if seqused_k is not None:
            seqused_k = _interleave(seqused_k, torch.zeros_like(seqused_k))
        if page_table is None:
            cu_seqlens_k = _interleave(cu_seqlens_k, cu_seqlens_k)[1:]
        page_table, *descales = (
            None if rows is None else _interleave(rows, rows) for rows in (page_table, *descales)
        )
    options = _kvcache.scores(softmax_scale, causal, window_size, softcap, wants_lse)
    options |= _descales(q, k, qv, *descales) | _launch(num_splits, sm_margin, sinks, out)
    options["variant"] = _kvcache.bounds(None, attention_chunk, causal)
    if page_table is None:
        q, k = _kvcache.with_values(q, qv, k, v)
        result = attention_varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, seqused_k, **options)
    else:
        cache = Cache(k, v, page_table, None, seqused_k)
        result = _kvcache.attend_cache(q, cu_seqlens_q, cache, None, options, qv)
    return _result(result, with_partials=return_softmax_lse)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    qv: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    page_table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    max_seqlen_q: int | None = None,
    rotary_seqlens: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int | None = 0,
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    scheduler_metadata: Tensor | Schedule | None = None,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
    return_softmax_lse: bool = False,
    *,
    only_qv: bool = False,
    sinks: Tensor | None = None,
    out: Tensor | None = None,
) -> Any:
    """Appends k and v, if given, and attends q to the caches: `[Bc, S, Hkv, D]`, or pages.

    q, and k and v, are `[B, S, heads, D]`, or packed if they have their `cu_seqlens`. With
    `return_softmax_lse`, gives `(out, lse, two empty tensors)`; lse is `[B, H, Sq]`, or `[H, Tq]`.
    `scheduler_metadata` may be a `kiln.Schedule`.
    """
    if only_qv:
        if rotary_cos is not None:
            raise Error("rotary_cos cannot go with only_qv, which leaves nothing to rotate")
        q, k_cache, k, qv = _require_qv(qv), v_cache, v, None
    _kvcache.check_partners(
        _kvcache.batch_of(q, cu_seqlens_q),
        cache_leftpad,
        k=k,
        v=v,
        cache_seqlens=cache_seqlens,
        cu_seqlens_k_new=cu_seqlens_k_new,
        rotary_cos=rotary_cos,
        rotary_sin=rotary_sin,
        rotary_seqlens=rotary_seqlens,
    )
    chunk = attention_chunk or 0
    options = _kvcache.scores(softmax_scale, causal, window_size, softcap, return_softmax_lse)
    options |= _descales(q, k_cache, qv, q_descale, k_descale, v_descale)
    options |= _launch(num_splits, sm_margin, sinks, out)
    options |= _kvcache.rotary(rotary_cos, rotary_sin, rotary_interleaved)
    options["variant"] = _kvcache.bounds(cache_leftpad, chunk, causal)
    if isinstance(scheduler_metadata, Schedule):
        options["schedule"] = scheduler_metadata
    cache = Cache(k_cache, v_cache, page_table, cache_batch_idx, cache_seqlens)
    new = None if k is None or v is None else New(k, v, cu_seqlens_k_new, rotary_seqlens)
    result = _kvcache.attend_cache(q, cu_seqlens_q, cache, new, options, qv, chunked=chunk > 0)
    return _result(result, with_partials=True)


def get_scheduler_metadata(
    batch_size: int,
    max_seqlen_q: int,
    max_seqlen_k: int,
    num_heads_q: int | None = None,
    num_heads_kv: int | None = None,
    headdim: int | None = None,
    cache_seqlens: Tensor | None = None,
    *hints: object,
    **named_hints: object,
) -> Tensor:
    """An empty tensor: a call that is given it plans by itself, on the device.

    A plan for all of a step's layers needs the page table, which this is not given. `kiln.schedule`
    makes one.
    """
    if cache_seqlens is None:
        raise Error("cache_seqlens is missing")
    return cache_seqlens.new_empty(0, dtype=torch.int32)


def flash_attn_combine(
    out_partial: Tensor,
    lse_partial: Tensor,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Merges fp32 results `[parts, B, S, H, D]` by their LSEs `[parts, B, S, H]`."""
    # A part that saw no key comes first, so that the result is never a view of an argument.
    nothing = torch.zeros_like(out_partial[0]), torch.full_like(lse_partial[0], -torch.inf)
    parts = zip(out_partial, lse_partial, strict=True)
    merged, lse = reduce(lambda a, b: merge(*a, *b, out=a[0], lse=a[1]), parts, nothing)
    return merged.to(out_dtype or merged.dtype) if out is None else out.copy_(merged), lse


def _descales(q: Tensor, k: Tensor, qv: Tensor | None, *descales: Tensor | None) -> Options:
    """As in FlashAttention-3, they apply to FP8 alone. Engines pass them with every type."""
    q_scale, k_scale, v_scale = descales
    options: Options = {"q_scale": q_scale} if q.itemsize == 1 else {}
    if k.itemsize == 1:
        if qv is not None and k_scale is not v_scale:
            raise Error("with qv, k_descale and v_descale must be the same tensor")
        options |= {"k_scale": k_scale, "v_scale": v_scale}
    return options


def _launch(num_splits: int, sm_margin: int, sinks: Tensor | None, out: Tensor | None) -> Options:
    if sm_margin != 0:
        raise Error(f"sm_margin is {sm_margin}, and Kiln's kernels use every SM; pass 0")
    return {"num_splits": max(num_splits, 0), "sinks": sinks, "out": out}


def _require_qv(qv: Tensor | None) -> Tensor:
    if qv is None:
        raise Error("only_qv is given, but it needs qv")
    return qv


def _interleave(even: Tensor, odd: Tensor) -> Tensor:
    return torch.stack((even, odd), 1).flatten(0, 1)


def _result(result: Any, with_partials: bool = False) -> Any:
    """FlashAttention-3 has heads before tokens in its LSE, and may add its split-KV buffers."""
    if not isinstance(result, tuple):
        return result
    out, lse = result
    return out, lse.mT.contiguous(), *[lse.new_empty(0)] * (2 * with_partials)
