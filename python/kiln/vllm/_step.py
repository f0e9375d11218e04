"""What the layers that share a block table know of one step."""

from collections.abc import Hashable
from dataclasses import dataclass, field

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
    slot_mapping: Tensor
    causal: bool | Tensor = True
    """A diffusion model gives one for each sequence."""
    mm_prefix_query_range_tensor: Tensor | None = None
    """`[tokens, 2]`: the first and last key of the image that each query is in, or -1."""
    schedules: dict[Hashable, tuple[object, kiln.Schedule]] = field(default_factory=dict)
    """For each kind of layer, the first of them to run, and the schedule that it made."""
