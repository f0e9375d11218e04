"""Kiln as a contender."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import torch
from batch import FP8, Batch, Run
from draws import Layout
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
    layout: Layout = ""
    scale_tensors: bool = False
    """Each KV head has FP8 scales of its own."""
    split_q: bool = False
    """The last columns of the queries come as `q_tail`."""
    indirect: bool = False
    """The sequences lie in a larger table, by `table_rows` and `table_starts`."""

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
            out_dtype=batch.out_dtype,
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
        q = self._by_query(batch, batch.q)
        if self.split_q:
            q, tail = q[..., : batch.value_dim].contiguous(), q[..., batch.value_dim :].contiguous()
            options["q_tail"] = self._laid_out(tail)
        q = self._laid_out(q)
        if isinstance(batch, Listed):
            if batch.latent:
                return _on_slots(batch, q, options)
            options |= {
                "key_indices": self._by_query(batch, batch.lists),
                "index_block": batch.block,
            }
        if self.topology == "dense":
            attend = self.kernel(batch) if self.prefill else kiln.attention
            return partial(attend, q, *self._keys(batch, *batch.dense()[1:]), **options)
        q_starts = batch.indices(batch.q_starts)
        if self.topology == "varlen":
            keys, kv_starts = self._keys(batch, *batch.kv), batch.indices(batch.kv_starts)
            return partial(kiln.attention_varlen, q, *keys, q_starts, kv_starts, **options)
        cached = batch.indices(batch.kv_lens)
        if max(batch.q_lens) > 1:
            options["cu_seqlens_q"] = q_starts
        if batch.appends:
            cached -= batch.indices(batch.q_lens)
            options["k_new"], options["v_new"] = batch.new_rows
        if isinstance(batch, Step):
            options |= batch.views.keywords
        k, v, table = batch.pages(self.page_size)
        if self.indirect:
            table = torch.nn.functional.pad(table.flip(0), (2, 0, 0, 3))
            options["table_rows"] = batch.indices(range(len(cached))).flip(0)
            options["table_starts"] = torch.full_like(cached, 2)
        return partial(kiln.attention_paged, q, *self._keys(batch, k, v), table, cached, **options)

    def _keys(self, batch: Batch, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        k = self._laid_out(k)
        latent = isinstance(batch, Step) and batch.latent
        return k, k[..., : v.shape[-1]] if latent and self.layout else self._laid_out(v)

    def _laid_out(self, rows: Tensor) -> Tensor:
        """The same `[..., tokens, heads, dim]`, with other strides."""
        if self.layout == "heads first":
            return rows.transpose(-3, -2).contiguous().transpose(-3, -2)
        if self.layout == "sliced":
            return torch.stack([rows, rows], -3)[..., 0, :, :]
        return rows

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
        if batch.out_dtype:
            out = batch.q.new_empty(*batch.q.shape[:2], batch.value_dim, dtype=batch.out_dtype)
            options |= {"out": self._by_query(batch, out), "out_scale": batch.out_scale}
        if self.scale_tensors:
            scaled = "qkv" if batch.dtype == FP8 else "kv"
            ones = torch.ones(batch.kv_heads, device=batch.device)
            options |= {f"{name}_scale": ones for name in scaled}
        return options

    def _by_query(self, batch: Batch, rows: Tensor) -> Tensor:
        """Gives `[tokens, ...]` the first axes that q has."""
        return (
            torch.unflatten(rows, 0, (len(batch.q_lens), -1)) if self.topology == "dense" else rows
        )


def _on_slots(step: Listed, q: Tensor, options: dict[str, Any]) -> partial[Any]:
    """The lists are those that FlashMLA gets, and are causal already."""
    first, *others = step.pools
    k, v, keywords = first.views
    options = options | keywords | {"causal": False, "key_indices": first.slots}
    for second in others:
        options |= records.as_extra(second.views) | {"extra_indices": second.slots}
    return partial(kiln.attention_paged, q, k, v, None, None, **options)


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
