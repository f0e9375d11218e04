"""FlashInfer's back ends as contenders. Each plans and allocates ahead of its calls."""

from functools import cache, partial
from itertools import accumulate
from typing import Any

import torch
from batch import Batch, Pages, Run
from torch import Tensor

WORKSPACE_BYTES = 512 << 20


@cache
def library() -> Any:
    """Imported late, so that a machine without FlashInfer still measures the other peers."""
    import flashinfer

    return flashinfer


def ragged(batch: Batch) -> Run:
    """FA3, on packed sequences."""
    variant: dict[str, Any] = {}
    inputs: list[Tensor | float] = [batch.q, *batch.kv]
    if batch.sinks:
        # FlashInfer's wrapper for sinks is paged. Its kernel variant serves packed keys too.
        paged = library().BatchAttentionWithAttentionSinkWrapper
        _, variant["jit_args"], variant["jit_kwargs"] = paged._sink_jit_args(
            batch.q.device, "fa3", batch.dtype, batch.dtype, batch.dim, batch.dim, batch.left
        )
        inputs += [batch.sink_logits, batch.dim**-0.5]
    if batch.dtype.itemsize == 1:
        inputs += [1.0, 1.0, 1.0]  # The scales of q, k and v.
    wrapper = library().BatchPrefillWithRaggedKVCacheWrapper(
        _workspace(batch.device), backend="fa3", **variant
    )
    wrapper.plan(
        batch.indices(batch.q_starts),
        batch.indices(batch.kv_starts),
        *_sizes(batch),
        causal=batch.causal,
        window_left=batch.left,
        logits_soft_cap=batch.softcap,
        o_data_type=torch.bfloat16,
        **_types(batch),
    )
    return partial(wrapper.run, *inputs, out=_output(batch))


def paged_prefill(batch: Batch, backend: str = "fa3", page_size: int = 16) -> Run:
    pages = batch.pages(page_size)
    lists = _page_lists(batch, pages)
    wrapper = library().BatchPrefillWithPagedKVCacheWrapper(
        _workspace(batch.device), backend=backend
    )
    q_starts = batch.indices(batch.q_starts)
    wrapper.plan(q_starts, *lists, *_sizes(batch), page_size, causal=True, **_types(batch))
    pools, out = (pages.k, pages.v), _output(batch)
    if not batch.appends:
        return partial(wrapper.run, batch.q, pools, out=out)

    starts, numbers, last_fills = lists
    k, v = batch.new_rows
    count, new, length = len(batch.q_lens), batch.q_lens[0], batch.kv_lens[0]
    sequences = batch.indices(range(count)).repeat_interleave(new)
    positions = batch.indices(range(length - new, length)).repeat(count)
    angles = torch.cat(batch.rope, 1)

    def run() -> Tensor:
        turned_q, turned_k = library().apply_rope_with_cos_sin_cache(
            positions, batch.q.flatten(1), k.flatten(1), batch.dim, angles
        )
        library().append_paged_kv_cache(
            turned_k.view_as(k), v, sequences, positions, pools, numbers, starts, last_fills
        )
        wrapper.run(turned_q.view_as(batch.q), pools, out=out)
        return out

    return run


def decode(batch: Batch, tensor_cores: bool = True) -> Run:
    pages = batch.pages(16)
    wrapper = library().BatchDecodeWithPagedKVCacheWrapper(
        _workspace(batch.device), use_tensor_cores=tensor_cores, backend="fa2"
    )
    lists = _page_lists(batch, pages)
    wrapper.plan(*lists, *_sizes(batch), 16, q_len_per_req=batch.q_lens[0], **_types(batch))
    return partial(wrapper.run, batch.q, (pages.k, pages.v), out=_output(batch))


def xqa(batch: Batch) -> Run:
    """TensorRT-LLM's decode kernel."""
    pages, out = batch.pages(16), _output(batch)
    count, tokens = len(batch.q_lens), batch.q_lens[0]
    mask = None
    if tokens > 1:
        bits = batch.indices([(2 << token) - 1 for token in range(tokens)])
        mask = bits.repeat(count).view(count, tokens, 1).view(torch.uint16)
        out = torch.unflatten(out, 0, (count, tokens))
    return partial(
        library().decode.xqa_batch_decode_with_kv_cache,
        batch.q,
        (pages.k, pages.v),
        torch.zeros_like(_workspace(batch.device)),  # It starts with semaphores.
        pages.table,
        batch.indices(batch.kv_lens),
        max(batch.kv_lens),
        bmm1_scale=batch.dim**-0.5,
        out=out,
        q_len_per_req=tokens,
        mask=mask,
    )


def persistent(batch: Batch) -> Run:
    """`BatchAttention`, which balances prefills and decodes in one kernel."""
    pages = batch.pages(16)
    starts, numbers, _ = _page_lists(batch, pages)
    wrapper = library().BatchAttention(device=batch.device)
    layout = batch.indices(batch.q_starts), starts, numbers, batch.indices(batch.kv_lens)
    wrapper.plan(*layout, *_sizes(batch), batch.dim, 16, causal=True, **_types(batch))
    run = partial(wrapper.run, batch.q, (pages.k, pages.v), out=_output(batch))
    return lambda: run()[0]


def _page_lists(batch: Batch, pages: Pages) -> tuple[Tensor, Tensor, Tensor]:
    """Where each sequence's page numbers start, the numbers, and the tokens of each last page."""
    size = pages.k.shape[1]
    counts = [-(-length // size) for length in batch.kv_lens]
    used = batch.indices(range(max(counts))) < batch.indices(counts)[:, None]
    last_fills = batch.indices([(length - 1) % size + 1 for length in batch.kv_lens])
    return batch.indices([0, *accumulate(counts)]), pages.table[used], last_fills


def _sizes(batch: Batch) -> tuple[int, int, int]:
    return batch.heads, batch.kv_heads, batch.dim


def _types(batch: Batch) -> dict[str, torch.dtype]:
    return {"q_data_type": batch.dtype, "kv_data_type": batch.kv_dtype or batch.dtype}


def _output(batch: Batch) -> Tensor:
    # Not `empty`, whose memory might still hold another contender's right result.
    return torch.full_like(batch.q, torch.nan, dtype=torch.bfloat16)


@cache
def _workspace(device: str) -> Tensor:
    return torch.empty(WORKSPACE_BYTES, dtype=torch.uint8, device=device)
