"""What the layers of one forward pass share. Nothing here reads a tensor on the host."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from kiln.sglang._masks import Drafts, Reach


@dataclass
class Step:
    table: Tensor
    """A view of SGLang's table, with the slot at which each page of each request starts."""
    page_size: int
    rows: Tensor
    lens: Tensor
    """With the step's own keys."""
    offsets: Tensor | None = None
    """`cu_seqlens_q`."""
    added: Tensor | int = 1
    """How many of each sequence's keys are the step's own."""
    most_added: int | None = 1
    """None where only the count of queries bounds that."""
    encoder_lens: Tensor | None = None
    """A request's row holds its encoder's tokens first, and `lens` counts the rest."""
    drafts: Drafts | None = None
    ahead: Tensor | None = None
    captured: bool = False
    """Whether a CUDA graph recorded how these tensors are made."""
    plans: dict[object, dict[str, Any]] = field(default_factory=dict)
    """For each kind of layer that has run, the keywords of its calls, with its schedule."""
    window_slots: Tensor | None = None
    """Where the step's own keys go in the pool of the sliding-window layers."""

    @cached_property
    def key_offsets(self) -> Tensor:
        """`cu_seqlens_k`."""
        return pad(self.lens.cumsum(0), (1, 0))

    def keys(self, cross: bool) -> dict[str, Any]:
        """The keywords that find a layer's keys."""
        return {
            "block_table": self.table,
            "table_rows": self.rows,
            "table_starts": None if cross else self.encoder_lens,
            "cache_lens": self.encoder_lens if cross else self.lens,
        }

    def window_keys(self, reach: Reach, queries: int, pool: Any) -> dict[str, Any]:
        """The same in the pool of the sliding-window layers, which has slots of its own.

        Those must be looked up, so each sequence is cut to the pages that its queries can reach.
        """
        width = self.table.shape[1]
        first = torch.zeros_like(self.lens)
        if reach.chunk or reach.window >= 0:
            behind = 0 if reach.chunk else reach.window
            grain = math.lcm(self.page_size, reach.chunk or 1)
            first = (self.lens - self.added - behind).clamp(min=0) // grain * grain
            span = grain - 1 + behind + (self.most_added or queries)
            width = min(width, math.ceil(span / self.page_size))
        columns = first[:, None] // self.page_size + torch.arange(width, device=first.device)
        slots = self.table[self.rows[:, None], columns.clamp(max=self.table.shape[1] - 1)]
        return {
            "block_table": pool.translate_loc_from_full_to_swa(slots),
            "cache_lens": self.lens - first,
        }


def is_capturing(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def uniform_offsets(lens: Tensor, queries: int) -> Tensor:
    return torch.arange(0, (len(lens) + 1) * queries, queries, device=lens.device)
