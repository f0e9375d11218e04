"""Kiln as a contender."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from batch import Batch, Run

import kiln


@dataclass(frozen=True)
class Kiln:
    topology: Literal["dense", "varlen", "paged"] = "dense"
    page_size: int = 0
    prefill: str | None = None
    """Forces a dense kernel of this name."""
    scheduled: bool = False

    def kernel(self, batch: Batch) -> kiln.Kernel:
        """What a call uses. It needs none of the batch's tensors."""
        shape = kiln.Shape(
            topology=self.topology,
            q_heads=batch.heads,
            kv_heads=batch.kv_heads,
            head_dim=batch.dim,
            page_size=self.page_size,
            mask="window" if batch.left >= 0 else "causal" if batch.causal else "full",
            softcap=bool(batch.softcap),
            sinks=batch.sinks,
            rope="neox" if batch.appends else "none",
            kv_dtype=batch.kv_dtype,
            variant=batch.custom.variant if batch.custom else None,
        )
        target = "cpu" if batch.device == "cpu" else None
        return kiln.get_kernel(shape, batch.dtype, target, prefill=self.prefill)

    def __call__(self, batch: Batch) -> Run:
        call = self._unscheduled(batch)
        if not self.scheduled:
            return call
        return partial(call, schedule=kiln.schedule(*call.args, **call.keywords))

    def refill(self, batch: Batch) -> Callable[[], object]:
        """What an engine does once a step."""
        call = self._unscheduled(batch)
        make = partial(kiln.schedule, *call.args, **call.keywords)
        return partial(make, schedule=make())

    def _unscheduled(self, batch: Batch) -> partial[Any]:
        options = _options(batch)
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
            options["k_new"], options["v_new"] = batch.new_rows()
        pages = batch.pages(self.page_size)
        return partial(kiln.attention_paged, batch.q, *pages, cached, **options)


def _options(batch: Batch) -> dict[str, Any]:
    options: dict[str, Any] = {"causal": batch.causal, "window": (batch.left, -1)}
    if batch.softcap:
        options["softcap"] = batch.softcap
    if batch.custom:
        options["variant"] = batch.custom.variant
    if batch.sinks:
        options["sinks"] = batch.sink_logits
    if batch.appends:
        options["rope_cos"], options["rope_sin"] = batch.rope
    return options
