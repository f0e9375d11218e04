"""The masks of transformers as Kiln's options, in the cheapest form that says the same."""

from typing import NamedTuple

import torch
from torch import Tensor

from kiln._attention import Options
from kiln._variant import Variant


class Plan(NamedTuple):
    """Which keys each query sees: those that every field shows. By default, all."""

    keys: int | None = None
    """How many to attend. The rest of a static cache is still empty."""
    window: tuple[int, int] = (-1, -1)
    runs: tuple[Tensor, Tensor] | None = None
    """The first and the last key of each query, `[B, Sq]`. Those outside are skipped."""
    tensor: Tensor | None = None
    """As `Variant.from_mask` takes it. What it hides is worked on."""

    def within(self, first: Tensor, last: Tensor) -> "Plan":
        if self.runs is not None:
            first, last = first.maximum(self.runs[0]), last.minimum(self.runs[1])
        return Plan(self.keys, self.window, (first, last), self.tensor)

    def under(self, tensor: Tensor) -> "Plan":
        return Plan(self.keys, self.window, self.runs, _both(self.tensor, tensor))

    def options(self, kv_len: int) -> Options:
        options: Options = {}
        if self.window == (-1, 0):
            options["causal"] = True
        elif self.window != (-1, -1):
            options["window"] = self.window
        if self.tensor is not None:
            tensor = self.tensor
            if self.runs is not None:
                tensor = _both(tensor, _between(*self.runs, kv_len)[:, None])
            options["variant"] = Variant.from_mask(tensor[..., : self.keys])
        elif self.runs is not None:
            first, last = self.runs
            options["variant"] = Variant(
                first_key="first[b][q_idx]", last_key="last[b][q_idx]", first=first, last=last
            )
        return options


def plan_for_diagonal(diagonal: int, q_len: int, kv_len: int) -> Plan:
    """Query i sees the keys up to i + `diagonal`."""
    seen = q_len + diagonal
    if seen < kv_len:
        return Plan(seen, (-1, 0))
    return Plan(None, (-1, seen - kv_len))


def plan_for_pattern(mask: Tensor) -> Plan:
    """Looks at a boolean `[B, 1, Sq, Sk]` for keys to skip, which waits for the device."""
    rows = mask[:, 0]
    kv_len = rows.shape[-1]
    first = _first_true(rows)
    last = torch.where(rows.any(-1), kv_len - 1 - _first_true(rows.flip(-1)), -1)
    if not torch.equal(rows, _between(first, last, kv_len)):
        return Plan(tensor=mask)

    # Each query sees one run of keys. If that slides with the query, the last run tells all.
    begin, end = int(first[0, -1]), int(last[0, -1])
    positions = torch.arange(end + 1 - rows.shape[1], end + 1, device=mask.device)
    if end >= 0 and ((last == positions) & (first == (positions - end + begin).clamp(0))).all():
        return Plan(end + 1, (end - begin if begin else -1, 0))
    return Plan(runs=(first, last))


def selection(indices: Tensor, kv_len: int) -> Tensor:
    """The mask that shows the keys in `[B, Sq, n]` or `[B, H, Sq, n]`. One out of range is none."""
    slots = torch.where((indices >= 0) & (indices < kv_len), indices, kv_len).long()
    chosen = slots.new_zeros((*slots.shape[:-1], kv_len + 1), dtype=torch.bool)
    chosen = chosen.scatter_(-1, slots, True)[..., :kv_len]
    return chosen[:, None] if chosen.dim() == 3 else chosen


def documents(cu_seqlens_q: Tensor, cu_seqlens_k: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
    """The runs of sequences that are packed in one row. A query past the last sees no key."""
    ends, starts = cu_seqlens_q[1:].to(q.device), cu_seqlens_k.to(q.device).long()
    queries = torch.arange(q.shape[1], device=q.device)[None]
    document = torch.searchsorted(ends, queries, right=True)
    return starts[document], starts[(document + 1).clamp(max=len(ends))] - 1


def _between(first: Tensor, last: Tensor, kv_len: int) -> Tensor:
    keys = torch.arange(kv_len, device=first.device)
    return (first[..., None] <= keys) & (keys <= last[..., None])


def _both(one: Tensor | None, other: Tensor) -> Tensor:
    if one is None:
        return other
    if one.dtype == torch.bool:
        return one & other if other.dtype == torch.bool else torch.where(one, other, -torch.inf)
    return _both(other, one) if other.dtype == torch.bool else one + other


def _first_true(rows: Tensor) -> Tensor:
    return rows.view(torch.uint8).argmax(-1)
