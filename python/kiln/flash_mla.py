"""FlashMLA's functions, on Kiln. No cache is copied, and nothing waits for the device."""

from collections.abc import Callable
from math import inf, nan
from typing import Any

import torch
from torch import Tensor

from kiln import _kvcache, records
from kiln._attention import attention_paged, merge
from kiln._error import Error
from kiln._schedule import Schedule
from kiln.records import Views

__all__ = [
    "FlashMLASchedMeta",
    "flash_mla_sparse_fwd",
    "flash_mla_with_kvcache",
    "get_mla_metadata",
]

_Record = Callable[[Tensor], Views]

_RECORD_OF_BYTES: dict[int, _Record] = {
    656: records.deepseek_v32,
    584: records.deepseek_v4,
    528: records.deepseek_v41,
    288: records.deepseek_v41,
}


class FlashMLASchedMeta:
    """An empty plan: a call that is given it plans by itself, on the device."""


def get_mla_metadata(*args: object, **kwargs: object) -> tuple[FlashMLASchedMeta, None]:
    """As in FlashMLA, the arguments are those of its older releases, and do not bear on a call."""
    return FlashMLASchedMeta(), None


def flash_mla_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor | None,
    cache_seqlens: Tensor | None,
    head_dim_v: int,
    tile_scheduler_metadata: FlashMLASchedMeta | Schedule,
    num_splits: None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    is_fp8_kvcache: bool = False,
    indices: Tensor | None = None,
    attn_sink: Tensor | None = None,
    extra_k_cache: Tensor | None = None,
    extra_indices_in_kvcache: Tensor | None = None,
    topk_length: Tensor | None = None,
    extra_topk_length: Tensor | None = None,
    out: Tensor | None = None,
    enable_batch_invariant: bool = False,
    *,
    record: _Record | None = None,
) -> tuple[Tensor, Tensor]:
    """Attends q `[B, Sq, H, D]` to a latent cache: gives `out`, and `lse [B, H, Sq]`.

    `indices [B, Sq, K]` are slots of the pool, and take the place of the table and the lengths.
    With `is_fp8_kvcache`, a token's bytes name its record, unless a function of `kiln.records` is
    given as `record`.
    """
    _check_axes(q=(q, 4), k_cache=(k_cache, 4), extra_k_cache=(extra_k_cache, 4))
    _check_shape("attn_sink", attn_sink, q.shape[-2])
    if not isinstance(tile_scheduler_metadata, FlashMLASchedMeta | Schedule):
        raise Error("tile_scheduler_metadata must come from get_mla_metadata or kiln.schedule")
    if num_splits is not None:
        raise Error("num_splits must be None, as get_mla_metadata gives it")
    for name, given, needs, partner in (
        ("record", record, "is_fp8_kvcache", is_fp8_kvcache or None),
        ("topk_length", topk_length, "indices", indices),
        ("extra_k_cache", extra_k_cache, "indices", indices),
        ("extra_k_cache", extra_k_cache, "extra_indices_in_kvcache", extra_indices_in_kvcache),
        ("extra_indices_in_kvcache", extra_indices_in_kvcache, "extra_k_cache", extra_k_cache),
        ("extra_topk_length", extra_topk_length, "extra_k_cache", extra_k_cache),
    ):
        if given is not None and partner is None:
            raise Error(f"{name} is given, but it needs {needs}")
    if out is not None and (out.shape != (*q.shape[:3], head_dim_v) or not out.is_contiguous()):
        raise Error(f"out must be contiguous, with shape {[*q.shape[:3], head_dim_v]}")

    def views(cache: Tensor) -> Views:
        if is_fp8_kvcache:
            return _packed(cache, head_dim_v, record)
        if cache.dtype == torch.uint8:
            raise Error("a cache has dtype uint8, which needs is_fp8_kvcache")
        return _plain(cache, head_dim_v)

    pool = views(k_cache)
    options: Any = {
        "scale": softmax_scale,
        "batch_invariant": enable_batch_invariant,
        "return_lse": True,
    }
    if isinstance(tile_scheduler_metadata, Schedule):
        options["schedule"] = tile_scheduler_metadata
    if indices is None:
        if block_table is None or cache_seqlens is None:
            raise Error("without indices, block_table and cache_seqlens are needed")
        cache = _kvcache.Cache(pool.k_cache, pool.v_cache, block_table, None, cache_seqlens)
        options |= {"causal": causal, "out": out, **pool.keywords}
        result, lse = _kvcache.attend_cache(q, None, cache, None, options)
    elif causal:
        raise Error("causal cannot go with indices, since slots have no positions")
    else:
        rows = q.flatten(0, 1)
        first = options | {"out": None if out is None else out.flatten(0, 1)}
        slots, lengths = _lists(q, indices, topk_length, "indices", "topk_length")
        if extra_k_cache is None or extra_indices_in_kvcache is None:
            result, lse = _attend_slots(rows, pool, slots, lengths, first)
        else:
            names = "extra_indices_in_kvcache", "extra_topk_length"
            extra = views(extra_k_cache)
            more = _lists(q, extra_indices_in_kvcache, extra_topk_length, *names)
            if extra_k_cache.shape[3] == k_cache.shape[3]:
                first |= {"extra_indices": more[0], "extra_lens": more[1]} | records.as_extra(extra)
                result, lse = _attend_slots(rows, pool, slots, lengths, first)
            else:  # A kernel reads one format.
                other = _attend_slots(rows, extra, *more, options)
                result, lse = _attend_slots(rows, pool, slots, lengths, first)
                merge(result, lse, *other, out=result, lse=lse)
        result, lse = (x.unflatten(0, q.shape[:2]) for x in (result, lse))
    _finish(result, lse, attn_sink)
    return result if out is None else out, lse.transpose(1, 2).contiguous()


def flash_mla_sparse_fwd(
    q: Tensor,
    kv: Tensor,
    indices: Tensor,
    sm_scale: float,
    d_v: int = 512,
    attn_sink: Tensor | None = None,
    topk_length: Tensor | None = None,
    out: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Attends q `[Sq, H, D]` to the rows of kv `[Sk, Hkv, D]` in `indices [Sq, Hkv, K]`.

    Gives `out`, and `max_logits` and `lse`, which are `[Sq, H]`.
    """
    _check_axes(q=(q, 3), kv=(kv, 3), indices=(indices, 3))
    _check_shape("attn_sink", attn_sink, q.shape[-2])
    _check_shape("topk_length", topk_length, len(q))
    _check_int32({"indices": indices, "topk_length": topk_length})
    pool = _plain(kv[:, None], d_v)
    lengths = None if topk_length is None else topk_length[:, None].expand(-1, indices.shape[1])
    peaks = q.new_empty(q.shape[:-1], dtype=torch.float32)
    options = {"scale": sm_scale, "return_lse": True, "out": out, "max_logits": peaks}
    result, lse = _attend_slots(q, pool, indices, lengths, options)
    _finish(result, lse, attn_sink)
    return result, peaks, lse


def _plain(cache: Tensor, v_dim: int) -> Views:
    if not 0 < v_dim <= cache.shape[3]:
        raise Error(f"the values cannot have {v_dim} columns; the keys have {cache.shape[3]}")
    return Views(cache, cache[..., :v_dim], {})


def _packed(cache: Tensor, v_dim: int, record: _Record | None) -> Views:
    record = record or _RECORD_OF_BYTES.get(cache.shape[3])
    if record is None:
        known = ", ".join(map(str, _RECORD_OF_BYTES))
        raise Error(f"a cache has {cache.shape[3]} bytes a token; Kiln reads those of {known}")
    if v_dim != 512:
        raise Error(f"head_dim_v is {v_dim}; with is_fp8_kvcache it must be 512")
    return record(cache)


def _lists(
    q: Tensor, indices: Tensor, lengths: Tensor | None, name: str, lengths_name: str
) -> tuple[Tensor, Tensor | None]:
    """A list and a length for each query."""
    _check_shape(name, indices, *q.shape[:2], *indices.shape[-1:])
    _check_shape(lengths_name, lengths, len(q))
    _check_int32({name: indices, lengths_name: lengths})
    if lengths is not None:
        lengths = lengths[:, None].expand(q.shape[:2]).flatten()
    return indices.flatten(0, 1), lengths


def _attend_slots(
    q: Tensor, pool: Views, slots: Tensor, lengths: Tensor | None, options: dict[str, Any]
) -> tuple[Tensor, Tensor]:
    k, v, keywords = pool
    out, lse = attention_paged(
        q, k, v, None, None, key_indices=slots, index_lens=lengths, **keywords, **options
    )
    return out, lse


def _finish(out: Tensor, lse: Tensor, sinks: Tensor | None) -> None:
    """Applies the sinks, and gives a row with no keys an lse of +inf.

    Kiln's own sinks enter lse, and could not be taken out of it again where they outweigh the keys.
    """
    if sinks is not None:
        share = torch.sigmoid(lse - sinks).nan_to_num_(0)  # Both may be -inf.
        out.mul_(share[..., None])
    lse.nan_to_num_(nan=nan, posinf=inf, neginf=inf)


def _check_axes(**tensors: tuple[Tensor | None, int]) -> None:
    for name, (tensor, axes) in tensors.items():
        if tensor is not None and tensor.ndim != axes:
            raise Error(f"{name} has {tensor.ndim} axes; it must have {axes}")


def _check_shape(name: str, tensor: Tensor | None, *shape: int) -> None:
    if tensor is not None and tensor.shape != shape:
        raise Error(f"{name} has shape {list(tensor.shape)}; it must be {list(shape)}")


def _check_int32(tensors: dict[str, Tensor | None]) -> None:
    """Kiln would refuse these too, but under its own names."""
    for name, tensor in tensors.items():
        if tensor is not None and tensor.dtype != torch.int32:
            raise Error(f"{name} has dtype {tensor.dtype}; it must be torch.int32")
