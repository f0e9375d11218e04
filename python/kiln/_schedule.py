"""The plan of a server's step."""

from dataclasses import dataclass, field

from kiln._frameworks import Tensor


@dataclass(frozen=True, eq=False)
class Schedule:
    """Made by `kiln.schedule`, for the layers that share a step's lengths and block table."""

    _memory: Tensor = field(repr=False)
    _made_for: tuple[int, ...] = field(repr=False)
