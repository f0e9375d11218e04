"""FlashMLA as a contender. It makes its plan in the first call, which is off the clock."""

from functools import cache, partial
from typing import Any

import torch
from batch import FP8, Batch, Run
from listed import Listed
from step import Step
from torch import Tensor
from torch.nn.functional import pad

LEAST_SPARSE_HEADS = 64


@cache
def library() -> Any:
    """SGLang's build of it. Imported late, so that a machine without it measures the others."""
    from sgl_kernel import flash_mla

    return flash_mla


def dense(step: Batch) -> Run:
    """With an FP8 cache it takes FP8 queries too, and a plan that is made beforehand."""
    assert isinstance(step, Step)
    k, _, table = step.pages(step.page_size)
    q, lengths = _by_sequence(step, step.q), step.indices(step.kv_lens)
    if step.kv_dtype != FP8:
        return _decode(step, q, k, table, lengths, library().get_mla_metadata(), causal=True)
    plan = library().get_mla_metadata(lengths, q.shape[1] * step.heads, 1, is_fp8_kvcache=True)
    one = torch.ones(1, device=step.device)
    scales = {"descale_q": one, "descale_k": one}
    return _decode(step, q.to(FP8), k, table, lengths, plan, causal=True, **scales)


def sparse_decode(step: Batch) -> Run:
    """On a cache of records."""
    assert isinstance(step, Listed)
    first, *others = step.pools
    q, sinks = _padded_heads(step)
    options: dict[str, Any] = {"indices": _by_sequence(step, first.slots), "attn_sink": sinks}
    for second in others:
        options["extra_k_cache"] = _aligned(second.records)
        options["extra_indices_in_kvcache"] = _by_sequence(step, second.slots)
    inputs = _by_sequence(step, q), _aligned(first.records), None, None
    return _decode(step, *inputs, library().get_mla_metadata(), is_fp8_kvcache=True, **options)


def sparse_prefill(step: Batch) -> Run:
    """On bf16 rows. It takes one tensor of them, so two pools are joined off the clock."""
    assert isinstance(step, Listed)
    rows, lists = list[Tensor](), list[Tensor]()
    for pool in step.pools:
        lists.append(torch.where(pool.slots < 0, -1, pool.slots + sum(map(len, rows))))
        rows.append(pool.pages(step.page_size).k.flatten(0, 1))
    q, sinks = _padded_heads(step)
    inputs = q, torch.cat(rows), torch.cat(lists, 1)[:, None], step.dim**-0.5, step.value_dim
    attend = partial(library().flash_mla_sparse_fwd, *inputs, attn_sink=sinks)
    return lambda: attend()[0][:, : step.heads]


def _decode(
    step: Batch,
    q: Tensor,
    cache: Tensor,
    table: Tensor | None,
    lengths: Tensor | None,
    plan: tuple[object, object],
    **options: object,
) -> Run:
    inputs = q, cache, table, lengths, step.value_dim, *plan
    attend = partial(library().flash_mla_with_kvcache, *inputs, **options)
    attend()
    return lambda: attend()[0][:, :, : step.heads]


def _by_sequence(step: Batch, rows: Tensor) -> Tensor:
    return torch.unflatten(rows, 0, (len(step.q_lens), -1))


def _padded_heads(step: Batch) -> tuple[Tensor, Tensor | None]:
    """The queries and the sinks."""
    more = -step.heads % LEAST_SPARSE_HEADS
    return pad(step.q, (0, 0, 0, more)), pad(step.sink_logits, (0, more)) if step.sinks else None


def _aligned(records: Tensor) -> Tensor:
    """DeepSeek V4's pages must lie a whole number of its 576-byte rows apart."""
    if records.shape[-1] != 584:
        return records
    size = records[0].numel()
    return pad(records.flatten(1), (0, -size % 576))[:, :size].view(records.shape)
