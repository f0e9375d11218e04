"""FlashAttention's KV cache as Kiln's pages, for both drop-ins. Nothing waits for the device."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from kiln._attention import Options, attention, attention_paged, write_cache
from kiln._error import Error
from kiln._variant import Variant


class Cache(NamedTuple):
    k: Tensor
    v: Tensor
    table: Tensor | None
    """Without one, each sequence's cache is one page."""
    rows: Tensor | None
    """Each sequence's row of the table, or of the cache. By default its own."""
    lengths: int | Tensor | None
    """By default the caches are full."""


class New(NamedTuple):
    """What is appended: `[B, S, Hkv, D]`, or with `starts` packed."""

    k: Tensor
    v: Tensor
    starts: Tensor | None = None
    rotary_starts: Tensor | None = None
    """The position of each sequence's first new token. By default the length of its cache."""


def scores(
    scale: float | None, causal: bool, window: tuple[int, int], softcap: float, return_lse: bool
) -> Options:
    # To FlashAttention, any negative number turns these off.
    left, right = window
    return {
        "scale": scale,
        "causal": causal,
        "window": (max(left, -1), max(right, -1)),
        "softcap": max(softcap, 0.0),
        "return_lse": return_lse,
    }


def bounds(leftpad: Tensor | None, chunk: int, causal: bool) -> Variant | None:
    """Hides the padding, and the keys outside a query's chunk. Chunks start where padding ends."""
    if chunk <= 0:
        return None if leftpad is None else Variant(first_key="leftpad[b]", leftpad=leftpad)
    first, origin, values = "q_pos / chunk * chunk", "0", {"chunk": chunk}
    if leftpad is not None:
        first, origin = "leftpad[b] + max(q_pos - leftpad[b], 0) / chunk * chunk", "leftpad[b]"
    last = None if causal else f"q_pos < {origin} ? -1 : {first} + chunk - 1"
    tensors = {} if leftpad is None else {"leftpad": leftpad}
    return Variant(score=None, mask=None, first_key=first, last_key=last, **values, **tensors)


def rotary(cos: Tensor | None, sin: Tensor | None, interleaved: bool) -> Options:
    if cos is None:
        return {}
    return {
        "rope_cos": cos,
        "rope_sin": sin,
        "rope_style": "interleaved" if interleaved else "neox",
    }


def check_partners(batch: int, leftpad: Tensor | None, **given: object) -> None:
    """Of the arguments that only go with others."""
    for name, other in (
        *(("k", "v"), ("v", "k"), ("k", "cache_seqlens"), ("cu_seqlens_k_new", "k")),
        *(("rotary_cos", "rotary_sin"), ("rotary_sin", "rotary_cos"), ("rotary_cos", "k")),
        ("rotary_seqlens", "rotary_cos"),
    ):
        if given.get(name) is not None and given[other] is None:
            raise Error(f"{name} is given, but it needs {other}")
    if leftpad is not None and leftpad.shape != (batch,):
        raise Error(f"cache_leftpad has shape {list(leftpad.shape)}; it must be [batch]")


def batch_of(q: Tensor, starts: Tensor | None) -> int:
    if starts is None and q.ndim != 4:
        raise Error(f"q has {q.ndim} axes; it must have 4, as [batch, tokens, heads, head_dim]")
    return len(q) if starts is None else len(starts) - 1


def attend_cache(
    q: Tensor,
    starts: Tensor | None,
    cache: Cache,
    new: New | None,
    options: Options,
    qv: Tensor | None = None,
    chunked: bool = False,
) -> Any:
    """q is `[B, S, H, D]`, or with `starts` packed. `qv` adds its product with the values."""
    batch = batch_of(q, starts)
    k_cache, v_cache, table, rows, lengths = cache
    if table is None:
        if rows is None:
            if len(k_cache) < batch:
                raise Error(f"k_cache has {len(k_cache)} sequences, but q has {batch}")
            if lengths is None and starts is None:
                q, k = with_values(q, qv, k_cache[:batch], v_cache[:batch])
                return attention(q, k, v_cache[:batch], **options)
            rows = torch.arange(batch, device=q.device)
        table, rows = rows[:, None], None
        options["any_page_size"] = True
    if lengths is None:
        lengths = table.shape[1] * k_cache.shape[1]
    if not isinstance(lengths, Tensor):
        lengths = torch.full((batch,), lengths, device=q.device)

    options["table_rows"] = rows
    pages = Cache(k_cache, v_cache, table, rows, lengths)
    if new is None:
        return _attend_pages(q, qv, starts, pages, None, options)

    _check_new(new, batch, cache)
    advance = chunked or options["causal"] or options["window"] != (-1, -1)
    dense = starts is None and new.starts is None
    paired = q.shape[1] == new.k.shape[1] if dense else starts is new.starts
    turns_alike = "rope_cos" not in options or (
        new.rotary_starts is None and (advance or (dense and q.shape[1] == 1))
    )
    if paired and turns_alike and qv is None:
        return _attend_pages(q, qv, starts, pages, new, options)

    # Kiln's kernels append a key for each query, and rotate a query by its own position.
    if "rope_cos" in options:
        origins = lengths if new.rotary_starts is None else new.rotary_starts
        q = _rotate(q, starts, origins, advance, options)
        new = new._replace(k=_rotate(new.k, new.starts, origins, True, options))
        del options["rope_cos"], options["rope_sin"]
    # A call over no keys meets every refusal while the cache is still as it was.
    _attend_pages(q, qv, starts, pages._replace(lengths=torch.zeros_like(lengths)), None, options)
    q, qv = q.clone(), None if qv is None else qv.clone()  # They may be views of the cache.
    _append(new, k_cache, v_cache, table, rows, lengths, options)
    lengths = lengths + (new.k.shape[1] if new.starts is None else new.starts.diff())
    return _attend_pages(q, qv, starts, pages._replace(lengths=lengths), None, options)


def _attend_pages(
    q: Tensor,
    qv: Tensor | None,
    starts: Tensor | None,
    cache: Cache,
    new: New | None,
    options: Options,
) -> Any:
    """For a cache that has a table and a tensor of lengths, and a new key for each query."""
    q, k_cache = with_values(q, qv, cache.k, cache.v)
    pages = k_cache, cache.v, cache.table, cache.lengths
    appended = (None, None) if new is None else (new.k.flatten(0, -3), new.v.flatten(0, -3))
    if starts is not None:
        return attention_paged(q, *pages, starts, *appended, **options)

    (batch, queries), out = q.shape[:2], options.get("out")
    starts = None if queries == 1 else torch.arange(batch + 1, device=q.device) * queries
    if out is not None and (out.ndim != 4 or out.shape[:3] != q.shape[:3]):
        raise Error(f"out has shape {list(out.shape)}; it must have the axes of q")
    # Of an `out` whose sequences lie apart, this is a copy.
    rows = None if out is None else out.flatten(0, 1)
    options = {**options, "out": rows}
    result = attention_paged(q.flatten(0, 1), *pages, starts, *appended, **options)
    packed, lse = result if options["return_lse"] else (result, None)
    if out is None:
        out = packed.unflatten(0, (batch, queries))
    elif 1 not in (batch, queries) and out.stride(0) != queries * out.stride(1):
        out.copy_(packed.unflatten(0, (batch, queries)))
    return out if lse is None else (out, lse.unflatten(0, (batch, queries)))


def with_values(q: Tensor, qv: Tensor | None, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """Queries and keys whose product is `q . k + qv . v`.

    Where each row of k follows its row of v in memory, as in an MLA cache, the keys are a view.
    """
    if qv is None:
        return q, k
    if qv.shape != (expected := (*q.shape[:-1], v.shape[-1])):
        raise Error(f"qv has shape {list(qv.shape)}; it must be {list(expected)}")
    follows = k.data_ptr() == v.data_ptr() + v.shape[-1] * v.itemsize
    # The stride of an axis of one element is whatever the view that made it chose.
    alike = all(a == b or n == 1 for a, b, n in zip(k.stride(), v.stride(), v.shape, strict=True))
    if follows and alike and k.untyped_storage() is v.untyped_storage():
        joined = v.as_strided((*v.shape[:-1], v.shape[-1] + k.shape[-1]), v.stride())
    else:
        joined = torch.cat((v, k), -1)
    return torch.cat((qv, q), -1), joined


def _check_new(new: New, batch: int, cache: Cache) -> None:
    tokens = (batch, *new.k.shape[1:2]) if new.starts is None else new.k.shape[:1]
    for name, given, pool in (("k", new.k, cache.k), ("v", new.v, cache.v)):
        if given.shape != (expected := (*tokens, *pool.shape[2:])):
            raise Error(f"{name} has shape {list(given.shape)}; it must be {list(expected)}")
    if new.starts is not None and new.starts.shape != (batch + 1,):
        raise Error(f"cu_seqlens_k_new has shape {list(new.starts.shape)}; it must be [batch + 1]")


def _tokens(x: Tensor, starts: Tensor | None) -> tuple[Tensor, Tensor]:
    """Each row's sequence, and its index there: -1 for a row of none."""
    if starts is None:
        row = torch.arange(x.shape[0] * x.shape[1], device=x.device)
        return row // max(x.shape[1], 1), row % max(x.shape[1], 1)
    row = torch.arange(len(x), device=x.device)
    sequence = torch.searchsorted(starts[1:-1].contiguous(), row, right=True)
    return sequence, torch.where(row < starts[-1], row - starts[sequence], -1)


def _append(
    new: New,
    k_cache: Tensor,
    v_cache: Tensor,
    table: Tensor,
    rows: Tensor | None,
    lengths: Tensor,
    options: Options,
) -> None:
    """As Kiln's kernel does it: a row whose place is outside the table or the pool is skipped."""
    page_size, (height, width) = k_cache.shape[1], table.shape
    if 0 in (new.k.numel(), k_cache.numel(), table.numel()):
        return
    scaled = options.get("k_scale") is not None or options.get("v_scale") is not None
    if scaled and new.k.dtype != k_cache.dtype:
        raise Error(f"k has dtype {new.k.dtype}; with descales, quantise it as its cache is")
    sequence, index = _tokens(new.k, new.starts)
    row, position = sequence if rows is None else rows[sequence], lengths[sequence] + index
    page = table[row.clamp(0, height - 1), (position // page_size).clamp(0, width - 1)].long()
    fits = (index >= 0) & (row >= 0) & (row < height) & (position >= 0)
    fits &= (position < width * page_size) & (page >= 0) & (page < len(k_cache))
    slots = torch.where(fits, page * page_size + position % page_size, -1)
    k, v, whole = new.k.flatten(0, -3), new.v.flatten(0, -3), "any_page_size" in options
    write_cache(k, v, k_cache, v_cache, slots, any_page_size=whole)


def _rotate(
    x: Tensor, starts: Tensor | None, origins: Tensor, advance: bool, options: Any
) -> Tensor:
    """Applies RoPE from each sequence's origin on; unless they `advance`, all at the origin."""
    sequence, index = _tokens(x, starts)
    positions = (origins[sequence] + index * advance).clamp(0, len(options["rope_cos"]) - 1)
    cos, sin = (
        options[table][positions].unflatten(0, x.shape[:-2]).unsqueeze(-2).float()
        for table in ("rope_cos", "rope_sin")
    )
    pairs = cos.shape[-1]
    if options["rope_style"] == "interleaved":
        first, second = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    else:
        first, second = slice(0, pairs), slice(pairs, 2 * pairs)
    rotated = x.clone()
    rotated[..., first] = x[..., first] * cos - x[..., second] * sin
    rotated[..., second] = x[..., second] * cos + x[..., first] * sin
    return rotated
