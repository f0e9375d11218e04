"""Kiln as a contender."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import torch
from batch import Batch, Run
from listed import Listed
from step import Step
from torch import Tensor

import kiln
from kiln import records


@dataclass(frozen=True)
class Kiln:
    topology: Literal["dense", "varlen", "paged"] = "dense"
    page_size: int = 0
    prefill: str | None = None
    """Forces a dense kernel of this name."""
    scheduled: bool = False
    mapped: int = 0
    """If not 0, the side of the blocks of a dense call's block mask, which is made beforehand."""
    num_splits: int = 0
    batch_invariant: bool = False
    lse: bool = False

    def compile(self, batch: Batch) -> None:
        """All that a first call would, without making the batch's tensors."""
        shape = self.kernel(batch).shape
        if self.topology == "dense" and shape.variant and shape.variant.mask and not self.mapped:
            replace(self, mapped=128).kernel(batch)  # The call may map its blocks by itself.
        if isinstance(batch, Step) and batch.record:
            sizes = 1, batch.page_size, batch.kv_heads, batch.dim
            page = torch.zeros(sizes, dtype=batch.dtype, device=batch.device)
            batch.record.pack(page, page[..., : batch.value_dim])

    def kernel(self, batch: Batch) -> kiln.Kernel:
        """What a call uses. It needs none of the batch's tensors."""
        shape = kiln.Shape(
            topology=self.topology,
            q_heads=batch.heads,
            kv_heads=batch.kv_heads,
            head_dim=batch.dim,
            v_head_dim=batch.value_dim,
            page_size=self.page_size,
            mask="window" if batch.is_windowed else "causal" if batch.causal else "full",
            softcap=bool(batch.softcap),
            alibi=batch.alibi,
            sinks=batch.sinks,
            rope=batch.rotation,
            kv_dtype=batch.kv_dtype,
            variant=batch.custom.variant if batch.custom else None,
        )
        blocks = {"sparse": "blocks", "index_block": self.mapped} if self.mapped else {}
        shape = replace(shape, **batch.shape_fields() | blocks)
        target = "cpu" if batch.device == "cpu" else None
        return kiln.get_kernel(shape, batch.dtype, target, prefill=self.prefill)

    def __call__(self, batch: Batch) -> Run:
        call = self._unscheduled(batch)
        if self.mapped:
            size = self.mapped, self.mapped
            mask = kiln.block_mask(*call.args, **call.keywords, block_size=size)
            return partial(call, block_mask=mask)
        if not self.scheduled:
            return call
        return partial(call, schedule=kiln.schedule(*call.args, **call.keywords))

    def refill(self, batch: Batch) -> Callable[[], object]:
        """What an engine does once a step."""
        call = self._unscheduled(batch)
        make = partial(kiln.schedule, *call.args, **call.keywords)
        return partial(make, schedule=make())

    def _unscheduled(self, batch: Batch) -> partial[Any]:
        options = _options(batch) | self._launch_options(batch)
        if isinstance(batch, Listed):
            if batch.latent:
                return _on_slots(batch, options)
            options |= {
                "key_indices": self._by_query(batch, batch.lists),
                "index_block": batch.block,
            }
        if self.topology == "dense":
            attend = self.kernel(batch) if self.prefill else kiln.attention
            return partial(attend, *batch.dense(), **options)
        q_starts = batch.indices(batch.q_starts)
        if self.topology == "varlen":
            offsets = q_starts, batch.indices(batch.kv_starts)
            return partial(kiln.attention_varlen, batch.q, *batch.kv, *offsets, **options)
        cached = batch.indices(batch.kv_lens)
        if max(batch.q_lens) > 1:
            options["cu_seqlens_q"] = q_starts
        if batch.appends:
            cached -= batch.indices(batch.q_lens)
            options["k_new"], options["v_new"] = batch.new_rows
        if isinstance(batch, Step):
            options |= batch.views.keywords
        pages = batch.pages(self.page_size)
        return partial(kiln.attention_paged, batch.q, *pages, cached, **options)

    def _launch_options(self, batch: Batch) -> dict[str, Any]:
        options: dict[str, Any] = {}
        if self.num_splits:
            options["num_splits"] = self.num_splits
        if self.batch_invariant:
            options["batch_invariant"] = True
        if self.lse:
            options["lse"] = self._by_query(
                batch, torch.empty(batch.q.shape[:2], device=batch.device)
            )
        return options

    def _by_query(self, batch: Batch, rows: Tensor) -> Tensor:
        """Gives `[tokens, ...]` the first axes that q has."""
        return (
            torch.unflatten(rows, 0, (len(batch.q_lens), -1)) if self.topology == "dense" else rows
        )


def _on_slots(step: Listed, options: dict[str, Any]) -> partial[Any]:
    """The lists are those that FlashMLA gets, and are causal already."""
    first, *others = step.pools
    k, v, keywords = first.views
    options = options | keywords | {"causal": False, "key_indices": first.slots}
    for second in others:
        options |= records.as_extra(second.views) | {"extra_indices": second.slots}
    return partial(kiln.attention_paged, step.q, k, v, None, None, **options)


def _options(batch: Batch) -> dict[str, Any]:
    options: dict[str, Any] = {"causal": batch.causal, "window": (batch.left, batch.right)}
    if batch.softcap:
        options["softcap"] = batch.softcap
    if batch.custom:
        options["variant"] = batch.custom.variant
    if batch.sinks:
        options["sinks"] = batch.sink_logits
    if batch.alibi:
        options["alibi_slopes"] = batch.slopes
    if batch.rotation != "none":
        options["rope_cos"], options["rope_sin"] = batch.rope
        options["rope_style"] = batch.rotation
    return options
