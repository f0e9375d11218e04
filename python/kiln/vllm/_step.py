"""What the layers that share a block table know of one step."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

import kiln


@dataclass
class KilnMetadata:
    """It holds views of vLLM's own buffers, which a CUDA graph reads anew at each replay.

    Parts of vLLM look for these fields by name.
    """

    num_actual_tokens: int
    query_start_loc: Tensor
    seq_lens: Tensor
    """Counts the step's own tokens, which are written before they are attended."""
    block_table: Tensor
    slot_mapping: Tensor | None = None
    causal: bool | Tensor = True
    """A diffusion model gives one for each sequence."""
    mm_prefix_query_range_tensor: Tensor | None = None
    """`[tokens, 2]`: the first and last key of the image that each query is in, or -1."""
    schedules: dict[Hashable, tuple[object, kiln.Schedule]] = field(default_factory=dict)
    """For each kind of layer, the first of them to run, and the schedule that it made."""

    @classmethod
    def of_one_token(cls, device: torch.device) -> Self:
        index = torch.arange(2, dtype=torch.int32, device=device)
        zero, one = index[:1], index[1:]
        return cls(1, index, one, zero[None], zero.long())

    @property
    def sequences(self) -> tuple[Tensor, Tensor, Tensor]:
        """The arguments of `attention_paged` that follow its caches."""
        return self.block_table, self.seq_lens, self.query_start_loc

    def attend(self, layer: object, kind: Hashable, *q_and_caches: Tensor, **options: Any) -> Any:
        """The first layer of a kind plans for the others. It does so each time that it runs, so no
        pass over the model, and no graph of one, depends on an earlier pass."""
        tensors = *q_and_caches, *self.sequences
        planner, schedule = self.schedules.get(kind, (layer, None))
        if planner is layer:
            schedule = kiln.schedule(*tensors, **options)
            self.schedules[kind] = layer, schedule
        return kiln.attention_paged(*tensors, schedule=schedule, **options)
