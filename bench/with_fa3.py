"""FlashAttention-3 as a contender, in each way in which a careful engine would call it."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate, groupby, pairwise
from typing import Any

import torch
from batch import FP8, Batch, Pages, Run
from step import PAGE_SIZE, Step
from torch import Tensor

import kiln

MOST_DRAFTS = 16
DIMS = {
    torch.bfloat16: {(64, 64), (128, 128), (192, 192), (256, 256), (192, 128)},
    FP8: {(128, 128)},
}
"""Of keys and values: those that every build has. A kernel that one lacks may end the process."""

Partial = Callable[[], tuple[Tensor, Tensor]]
"""Gives `out`, and `lse` as `[tokens, heads]`."""


@cache
def library() -> Any:
    """SGLang's build of it. Imported late, so that a machine without it measures the others."""
    from sgl_kernel import flash_attn

    return flash_attn


def runs(batch: Batch) -> bool:
    """Whether it has a kernel for the batch's type and head dims."""
    return (batch.dim, batch.value_dim) in DIMS.get(batch.dtype, ())


def dense(batch: Batch) -> Run:
    return partial(library().flash_attn_with_kvcache, *batch.dense(), **_mask(batch, batch.causal))


def varlen(batch: Batch) -> Run:
    offsets = batch.indices(batch.q_starts), batch.indices(batch.kv_starts)
    inputs = batch.q, *batch.kv, *offsets, max(batch.q_lens), max(batch.kv_lens)
    return partial(
        library().flash_attn_varlen_func, *inputs, **_mask(batch, batch.causal), num_splits=0
    )


def whole(batch: Batch, page_size: int = PAGE_SIZE) -> Run:
    """One paged call."""
    pages = batch.pages(page_size)
    run = _call(batch, batch.q, pages, batch.q_lens, batch.kv_lens, causal=batch.causal)
    return lambda: run()[0]


def paged(step: Batch) -> Run:
    """One call, on the step's own pages."""
    assert isinstance(step, Step)
    return whole(step, step.page_size)


def apart(batch: Batch) -> Run:
    """One call for the decodes and drafts, which come first, and one for each longer sequence."""
    k, v, table = batch.pages(PAGE_SIZE)
    short = sum(length <= MOST_DRAFTS for length in batch.q_lens)
    cuts = sorted({0, *range(short, len(batch.q_lens) + 1)})
    runs = []
    for first, end in pairwise(cuts):
        q, pages = batch.q[batch.q_starts[first] : batch.q_starts[end]], (k, v, table[first:end])
        lengths = batch.q_lens[first:end], batch.kv_lens[first:end]
        runs.append(_call(batch, q, Pages(*pages), *lengths, causal=True))
    return lambda: tuple(run()[0] for run in runs)


def cascade(step: Batch) -> Run:
    """A call for each level of shared keys, and one for each sequence's own.

    The prefixes of a level must be equally long, and cover the sequences in order.
    """
    assert isinstance(step, Step)
    k, v, table = step.pages(PAGE_SIZE)
    runs, stop = [], 0
    for (start, stop), level in groupby(step.prefixes, lambda prefix: prefix[2:]):
        groups = list(level)
        q_lens = [step.q_starts[group.end] - step.q_starts[group.first] for group in groups]
        shared = Pages(k, v, table[[group.first for group in groups], start // PAGE_SIZE :])
        runs.append(_call(step, step.q, shared, q_lens, [stop - start] * len(groups), causal=False))
    own, own_lens = Pages(k, v, table[:, stop // PAGE_SIZE :]), [n - stop for n in step.kv_lens]
    return _merged([*runs, _call(step, step.q, own, step.q_lens, own_lens, causal=True)])


def tree(batch: Batch) -> Run:
    """It has no such mask, so drafts attend to the cache, and each to a list of its ancestors."""
    k, v, table = pages = batch.pages(PAGE_SIZE)
    drafts, cached = batch.q_lens[0], batch.kv_lens[0] - batch.q_lens[0]
    count = len(batch.q_lens)
    before = _call(batch, batch.q, pages, batch.q_lens, [cached] * count, causal=False)

    tokens = torch.arange(drafts, device=batch.device)
    sees = batch.sees(tokens[:, None], cached + tokens, cached)
    ancestors = cached + sees.int().argsort(dim=1, descending=True, stable=True)
    slots = table[:, ancestors // PAGE_SIZE] * PAGE_SIZE + ancestors % PAGE_SIZE
    rows = Pages(k.flatten(0, 1)[:, None], v.flatten(0, 1)[:, None], slots.flatten(0, 1).int())
    depths = sees.sum(1).tolist() * count
    return _merged([before, _call(batch, batch.q, rows, [1] * len(depths), depths, causal=False)])


def _mask(batch: Batch, causal: bool) -> dict[str, Any]:
    return {"causal": causal, "window_size": (batch.left, batch.right)}


def _merged(runs: Sequence[Partial]) -> Run:
    """By Kiln's merge, since FlashAttention-3's takes its parts in one tensor."""

    def run() -> Tensor:
        result = runs[0]()
        for other in runs[1:]:
            result = kiln.merge(*result, *other())
        return result[0]

    return run


def _call(
    batch: Batch,
    q: Tensor,
    pages: Pages,
    q_lens: Sequence[int],
    kv_lens: Sequence[int],
    *,
    causal: bool,
) -> Partial:
    """It takes its count of splits from the table's width, so it gets a tight one."""
    size = pages.k.shape[1]
    table = pages.table[:, : -(-max(kv_lens) // size)].contiguous()
    lengths = {
        "cache_seqlens": batch.indices(kv_lens),
        "cu_seqlens_q": batch.indices([0, *accumulate(q_lens)]),
        "max_seqlen_q": max(q_lens),
        **_mask(batch, causal),
    }
    k, parts, split = pages.k, {}, batch.value_dim
    if isinstance(batch, Step) and batch.latent:
        # It takes the latent columns of the queries apart, against the values.
        q, k, parts = q[..., split:], k[..., split:], {"qv": q[..., :split]}
    plan = library().get_scheduler_metadata(
        batch_size=len(q_lens),
        max_seqlen_k=table.shape[1] * size,
        num_heads=batch.heads,
        num_heads_k=batch.kv_heads,
        headdim=k.shape[-1],
        headdim_v=batch.value_dim,
        qkv_dtype=batch.dtype,
        page_size=size,
        **lengths,
    )
    attend = partial(library().flash_attn_with_kvcache, q, k, pages.v, page_table=table, **parts)

    def run() -> tuple[Tensor, Tensor]:
        out, lse, *_ = attend(scheduler_metadata=plan, return_softmax_lse=True, **lengths)
        return out, lse.T

    return run
