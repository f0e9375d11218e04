"""FlashAttention's batched KV cache as Kiln's pages. Nothing here waits for the device."""

from typing import Any

import torch
from torch import Tensor

from kiln._attention import Options, attention, attention_paged
from kiln._error import Error


def attend_cache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    table: Tensor | None,
    cache_rows: Tensor | None,
    lengths: int | Tensor | None,
    new: tuple[Tensor, Tensor] | None,
    options: Options,
) -> Any:
    """Without a table, each sequence's cache is one page: its own, or that of `cache_rows`. Without
    lengths, the caches are full."""
    batch, queries = q.shape[:2]
    if table is None:
        if cache_rows is None:
            if k_cache.shape[0] < batch:
                raise Error(f"k_cache has {k_cache.shape[0]} sequences, but q has {batch}")
            if lengths is None:
                return attention(q, k_cache[:batch], v_cache[:batch], **options)
            cache_rows = torch.arange(batch, device=q.device)
        table = cache_rows[:, None]
        options["any_page_size"] = True
    if lengths is None:
        lengths = table.shape[1] * k_cache.shape[1]
    if not isinstance(lengths, Tensor):
        lengths = torch.full((batch,), lengths, device=q.device)

    k_new = v_new = None
    if new is not None:
        k, v = new
        for name, rows, cache in (("k", k, k_cache), ("v", v, v_cache)):
            if rows.shape != (expected := (batch, *k.shape[1:2], *cache.shape[2:])):
                raise Error(f"{name} has shape {list(rows.shape)}; it must be {list(expected)}")
        queries_advance = options["causal"] or options["window"] != (-1, -1)
        turns_as_kiln = queries_advance or queries == 1 or "rope_cos" not in options
        if k.shape[1] == queries and turns_as_kiln:
            k_new, v_new = k.flatten(0, 1), v.flatten(0, 1)
        else:
            # Kiln's kernels append a key for each query, and rotate a query by its own position.
            if "rope_cos" in options:
                q = _rotate(q, _positions(lengths, queries if queries_advance else 1), options)
                k = _rotate(k, _positions(lengths, k.shape[1]), options)
                del options["rope_cos"], options["rope_sin"]
            _append(k_cache, v_cache, table, lengths, k, v)
            lengths = lengths + k.shape[1]

    starts = None if queries == 1 else torch.arange(batch + 1, device=q.device) * queries
    result = attention_paged(
        q.flatten(0, 1), k_cache, v_cache, table, lengths, starts, k_new, v_new, **options
    )
    if options["return_lse"]:
        return tuple(part.unflatten(0, (batch, queries)) for part in result)
    return result.unflatten(0, (batch, queries))


def _positions(starts: Tensor, count: int) -> Tensor:
    return starts[:, None] + torch.arange(count, device=starts.device)


def _append(
    k_cache: Tensor, v_cache: Tensor, table: Tensor, lengths: Tensor, k: Tensor, v: Tensor
) -> None:
    """As Kiln's kernel does it: a row whose place is outside the table or the pool is skipped."""
    (pages, page_size), width = k_cache.shape[:2], table.shape[1]
    if 0 in (k.numel(), k_cache.numel(), width):
        return
    positions = _positions(lengths, k.shape[1])
    page = table.gather(1, (positions // page_size).clamp(0, width - 1))
    fits = (positions >= 0) & (positions < width * page_size) & (page >= 0) & (page < pages)
    # To leave rows out would wait for the device, so each repeats the write of one that fits.
    fits = fits.flatten()
    chosen = torch.where(fits, torch.arange(len(fits), device=fits.device), fits.byte().argmax())
    place = page.flatten()[chosen].clamp(0, pages - 1), positions.flatten()[chosen] % page_size
    # Both are read before either is written, since they may be views of the caches.
    new = [
        _stored(rows.flatten(0, 1)[chosen], cache) for rows, cache in ((k, k_cache), (v, v_cache))
    ]
    for rows, cache in zip(new, (k_cache, v_cache), strict=True):
        cache[place] = torch.where(fits.any(), rows, cache[place])


def _stored(rows: Tensor, cache: Tensor) -> Tensor:
    if cache.dtype == torch.float8_e4m3fn != rows.dtype:
        return rows.clamp(-448, 448).to(cache.dtype)
    if rows.dtype != cache.dtype:
        raise Error(f"k or v has dtype {rows.dtype}, but its cache has {cache.dtype}")
    return rows


def _rotate(x: Tensor, positions: Tensor, options: Any) -> Tensor:
    """Applies RoPE to `[B, S, H, D]`, at positions that broadcast to `[B, S]`."""
    positions = positions.clamp(0, len(options["rope_cos"]) - 1)
    cos, sin = (
        options[table][positions].unsqueeze(2).float() for table in ("rope_cos", "rope_sin")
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
