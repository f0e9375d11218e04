"""The masks of transformers as Kiln's options, in the cheapest form that says the same."""

from typing import Any, NamedTuple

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
    seen: Tensor | None = None
    """Which keys of those runs are not padding, `[B, Sk]`."""
    tensor: Tensor | None = None
    """As `Variant.from_mask` takes it. What it hides is worked on."""

    def within(self, first: Tensor, last: Tensor) -> "Plan":
        if self.runs is not None:
            first, last = first.maximum(self.runs[0]), last.minimum(self.runs[1])
        return Plan(self.keys, self.window, (first, last), self.seen, self.tensor)

    def under(self, tensor: Tensor) -> "Plan":
        return Plan(self.keys, self.window, self.runs, self.seen, _both(self.tensor, tensor))

    def options(self, kv_len: int) -> Options:
        options: Options = {}
        if self.window == (-1, 0):
            options["causal"] = True
        elif self.window != (-1, -1):
            options["window"] = self.window
        if self.tensor is not None:
            tensor = self.tensor
            if self.runs is not None:
                tensor = _both(tensor, between(*self.runs, kv_len, self.seen))
            options["variant"] = Variant.from_mask(tensor[..., : self.keys])
        elif self.runs is not None:
            options["variant"] = runs_variant(*self.runs, self.seen)
        return options


def runs_variant(first: Tensor, last: Tensor, seen: Tensor | None = None) -> Variant:
    """`kiln prewarm --for transformers` lists these two, by their texts and their types."""
    bounds: dict[str, Any] = {"first_key": "first[b][q_idx]", "last_key": "last[b][q_idx]"}
    if seen is None:
        return Variant(**bounds, first=first, last=last)
    return Variant(**bounds, mask="seen[b][kv_idx]", first=first, last=last, seen=seen)


def plan_for_tensor(mask: Tensor) -> Plan:
    """Looks at a boolean `[B, 1, Sq, Sk]` for keys to skip. Over one row, that waits."""
    rows = mask[:, 0]
    first, last = ends(rows)
    if rows.shape[1] == 1:
        return Plan(runs=(first, last), seen=rows[:, 0])
    if torch.equal(mask, between(first, last, rows.shape[2])):
        return Plan(runs=(first, last))
    return Plan(tensor=mask)


def ends(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The first and the last true element of each row. One with none ends before it starts."""
    shown = rows.to(torch.uint8)
    (filled, first), after = shown.max(-1), shown.flip(-1).argmax(-1)
    return first, (rows.shape[-1] - after) * filled - 1


def between(first: Tensor, last: Tensor, kv_len: int, seen: Tensor | None = None) -> Tensor:
    """The mask of these runs, `[B, 1, Sq, Sk]`."""
    keys = torch.arange(kv_len, device=first.device)
    mask = (first[:, None, :, None] <= keys) & (keys <= last[:, None, :, None])
    return mask if seen is None else mask & seen[:, None, None]


def key_lists(indices: Tensor, q: Tensor) -> Tensor:
    """`[B, Sq, n]` or `[B, H, Sq, n]` as `key_indices`, in which no key may repeat."""
    keys = indices.clamp(-1, 2**31 - 1).int().sort(descending=True).values
    keys[..., 1:] = torch.where(keys[..., 1:] == keys[..., :-1], -1, keys[..., 1:])
    keys = keys if keys.dim() == 3 else keys.transpose(1, 2)
    return keys.expand(*q.shape[:2], *keys.shape[2:])


def documents(cu_seqlens_q: Tensor, cu_seqlens_k: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
    """The runs of sequences that are packed in one row. A query past the last sees no key."""
    ends, starts = cu_seqlens_q[1:].to(q.device), cu_seqlens_k.to(q.device).long()
    queries = torch.arange(q.shape[1], device=q.device)[None]
    document = torch.searchsorted(ends, queries, right=True)
    return starts[document], starts[(document + 1).clamp(max=len(ends))] - 1


def _both(one: Tensor | None, other: Tensor) -> Tensor:
    if one is None:
        return other
    if one.dtype == torch.bool:
        return one & other if other.dtype == torch.bool else torch.where(one, other, -torch.inf)
    return _both(other, one) if other.dtype == torch.bool else one + other
