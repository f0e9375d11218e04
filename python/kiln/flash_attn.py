"""FlashAttention-2's functions, on Kiln's kernels: `from kiln.flash_attn import flash_attn_func`.

The arguments, their order and their defaults are those of the `flash_attn` package, version 2.8.
`deterministic` concerns only a backward pass, and Kiln needs no `max_seqlen`: both are ignored.
"""

from typing import Any

import torch
from torch import Tensor

from kiln import _kvcache
from kiln._attention import Options, attention, attention_paged, attention_varlen
from kiln._error import Error

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
]


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Attends q `[B, Sq, H, D]` to k and v `[B, Sk, Hkv, D]`.

    With `return_attn_probs`, gives `(out, lse [B, H, Sq], an empty tensor)`.
    """
    _refuse_dropout(dropout_p)
    options = _options(softmax_scale, causal, window_size, softcap, alibi_slopes, return_attn_probs)
    result = attention(q, k, v, **options)
    return _with_probabilities(*result) if return_attn_probs else result


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
    seqused_k: Tensor | None = None,
) -> Any:
    """Attends q `[Tq, H, D]` to k and v `[Tk, Hkv, D]`, or with `block_table` to pages.

    `seqused_k [B]` says how many of each sequence's keys are used; pages then need no offsets.
    With `return_attn_probs`, gives `(out, lse [H, Tq], an empty tensor)`.
    """
    _refuse_dropout(dropout_p)
    options = _options(softmax_scale, causal, window_size, softcap, alibi_slopes, return_attn_probs)
    if block_table is None:
        result = attention_varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, seqused_k, **options)
    else:
        lengths = cu_seqlens_k.diff() if seqused_k is None else seqused_k
        result = attention_paged(q, k, v, block_table, lengths, cu_seqlens_q, **options)
    return _with_probabilities(*result) if return_attn_probs else result


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Appends k and v `[B, Snew, Hkv, D]`, if given, and attends q `[B, Sq, H, D]` to the caches.

    The caches are `[Bc, S, Hkv, D]`, or pages with `block_table`. The rotary tables rotate q and k
    from position `cache_seqlens` on; with neither `causal` nor a window, every query stands at
    `cache_seqlens`. With `return_softmax_lse`, gives `(out, lse [B, H, Sq])`.
    """
    _kvcache.check_partners(
        _kvcache.batch_of(q, None),
        cache_leftpad,
        k=k,
        v=v,
        cache_seqlens=cache_seqlens,
        rotary_cos=rotary_cos,
        rotary_sin=rotary_sin,
    )
    if block_table is not None and cache_batch_idx is not None:
        raise Error("cache_batch_idx cannot go with block_table; index the table's rows with it")

    options = _options(
        softmax_scale, causal, window_size, softcap, alibi_slopes, return_softmax_lse
    )
    options["num_splits"] = max(num_splits, 0)
    options |= _kvcache.rotary(rotary_cos, rotary_sin, rotary_interleaved)
    options["variant"] = _kvcache.bounds(cache_leftpad, 0, causal)
    cache = _kvcache.Cache(k_cache, v_cache, block_table, cache_batch_idx, cache_seqlens)
    new = None if k is None or v is None else _kvcache.New(k, v)
    result = _kvcache.attend_cache(q, None, cache, new, options)
    return (result[0], _heads_first(result[1])) if return_softmax_lse else result


def flash_attn_qkvpacked_func(qkv: Tensor, *args: Any, **kwargs: Any) -> Any:
    """`flash_attn_func` of qkv `[B, S, 3, H, D]`."""
    q, k, v = _unpack("qkv", qkv)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Any:
    """`flash_attn_func` of q and kv `[B, Sk, 2, Hkv, D]`."""
    k, v = _unpack("kv", kv)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **kwargs: Any
) -> Any:
    """`flash_attn_varlen_func` of qkv `[T, 3, H, D]`."""
    q, k, v = _unpack("qkv", qkv)
    return flash_attn_varlen_func(
        q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *args, **kwargs
    )


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Any:
    """`flash_attn_varlen_func` of q and kv `[Tk, 2, Hkv, D]`."""
    k, v = _unpack("kv", kv)
    return flash_attn_varlen_func(q, k, v, *args, **kwargs)


def _unpack(name: str, packed: Tensor) -> tuple[Tensor, ...]:
    """A view for each letter of `name`."""
    if packed.ndim < 4 or packed.shape[-3] != len(name):
        raise Error(
            f"{name} has shape {list(packed.shape)}; it must end in [{len(name)}, heads, head_dim]"
        )
    return packed.unbind(-3)


def _refuse_dropout(dropout_p: float) -> None:
    if dropout_p != 0:
        raise Error(f"dropout_p is {dropout_p}, and Kiln has no dropout; pass 0")


def _options(
    scale: float | None,
    causal: bool,
    window: tuple[int, int],
    softcap: float,
    alibi_slopes: Tensor | None,
    return_lse: bool,
) -> Options:
    options = _kvcache.scores(scale, causal, window, softcap, return_lse)
    options["alibi_slopes"] = alibi_slopes
    return options


def _heads_first(lse: Tensor) -> Tensor:
    """FlashAttention's layout, and its +inf for a row that sees no key."""
    return torch.where(lse == -torch.inf, torch.inf, lse).mT.contiguous()


def _with_probabilities(out: Tensor, lse: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    # FlashAttention too fills the last only under dropout.
    return out, _heads_first(lse), out.new_empty(0)
