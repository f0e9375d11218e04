"""The masks of transformers as Kiln's options, in the cheapest form that says the same."""

from typing import TypeAlias

import torch
from torch import Tensor

from kiln._attention import Options
from kiln._variant import Variant

Plan: TypeAlias = tuple[int | None, Options]
"""How many of the keys to attend, None for all, and how."""


def plan_without_mask(causal: bool, bias: Tensor | None, q_len: int, kv_len: int) -> Plan:
    """As SDPA reads no mask: one query sees every key, and more line up with the first keys."""
    keys = None
    options: Options = {"causal": causal}
    if causal and 1 < q_len < kv_len:  # The rest of a static cache is still empty.
        keys = q_len
    elif causal and q_len > kv_len:
        options = {"window": (-1, q_len - kv_len)}
    if bias is not None:
        options["variant"] = Variant.from_mask(bias[..., :keys])
    return keys, options


def plan_for_tensor(mask: Tensor, bias: Tensor | None) -> Plan:
    """Serves any mask, and reads nothing back from the device. Every key is worked on."""
    if bias is not None:
        mask = torch.where(mask, bias, -torch.inf) if mask.dtype == torch.bool else mask + bias
    return None, {"variant": Variant.from_mask(mask)}


def plan_for_pattern(mask: Tensor) -> Plan:
    """Looks at a boolean `[B, 1, Sq, Sk]` for keys to skip, which waits for the device."""
    rows = mask[:, 0]
    keys = torch.arange(rows.shape[-1], device=mask.device)
    first = _first_true(rows)
    last = torch.where(rows.any(-1), len(keys) - 1 - _first_true(rows.flip(-1)), -1)
    if not torch.equal(rows, (first[..., None] <= keys) & (keys <= last[..., None])):
        return plan_for_tensor(mask, None)

    # Each query sees one run of keys. If that slides with the query, the last run tells all.
    begin, end = int(first[0, -1]), int(last[0, -1])
    positions = torch.arange(end + 1 - rows.shape[1], end + 1, device=mask.device)
    if end >= 0 and ((last == positions) & (first == (positions - end + begin).clamp(0))).all():
        return end + 1, {"window": (end - begin if begin else -1, 0)}
    runs = Variant(first_key="first[b][q_idx]", last_key="last[b][q_idx]", first=first, last=last)
    return None, {"variant": runs}


def _first_true(rows: Tensor) -> Tensor:
    return rows.view(torch.uint8).argmax(-1)
