"""What transformers' mask functions mean, in memory that is linear in the length.

A mask function is a tree of closures. Each that transformers defines is known by its code, and its
cells hold its parameters.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import masking_utils as stock
from transformers.utils.import_utils import is_tracing

from kiln.transformers import _masks
from kiln.transformers._masks import Plan


class Band(NamedTuple):
    """Query i sees the keys from i + `low` to i + `high`. None is no limit."""

    low: int | None = None
    high: int | None = None

    def part(self, queries: slice, keys: slice) -> "Band":
        shift = queries.start - keys.start
        return Band(*(None if side is None else side + shift for side in self))

    def to(self, device: torch.device) -> "Band":
        return self

    def runs(self, q_len: int, kv_len: int, device: torch.device, shift: Any = 0) -> "Runs":
        at = torch.arange(q_len, device=device)[None] + shift
        first = torch.zeros_like(at) if self.low is None else at + self.low
        return Runs(first, torch.full_like(at, kv_len) if self.high is None else at + self.high)

    def plan(self, q_len: int, kv_len: int, device: torch.device) -> Plan:
        keys = kv_len if self.high is None else min(kv_len, q_len + self.high)
        diagonal = keys - q_len  # Kiln lines queries up with the last keys.
        if keys <= 0 or (self.low is not None and self.low > diagonal):
            return self.runs(q_len, kv_len, device).plan(q_len, kv_len, device)
        left = -1 if self.low is None else diagonal - self.low
        return Plan(keys, (left, -1 if self.high is None else self.high - diagonal))


class Runs(NamedTuple):
    """Each query sees the keys from `first` to `last`, `[B or 1, Sq]`, that `seen [B, Sk]` has."""

    first: Tensor
    last: Tensor
    seen: Tensor | None = None

    def part(self, queries: slice, keys: slice) -> "Runs":
        first, last = self.first[:, queries], self.last[:, queries]
        if keys.start:
            first, last = first - keys.start, last - keys.start
        return Runs(first, last, None if self.seen is None else self.seen[:, keys])

    def to(self, device: torch.device) -> "Runs":
        seen = None if self.seen is None else self.seen.to(device)
        return Runs(self.first.to(device), self.last.to(device), seen)

    def within(self, first: Tensor, last: Tensor) -> "Runs":
        return Runs(self.first.maximum(first), self.last.minimum(last), self.seen)

    def plan(self, q_len: int, kv_len: int, device: torch.device) -> Plan:
        return Plan(runs=(self.first, self.last), seen=self.seen)


Pattern = Band | Runs


def build(pattern: Pattern, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """The boolean `[B, 1, Sq, Sk]` that says the same."""
    runs = pattern.runs(shape[2], shape[3], device) if isinstance(pattern, Band) else pattern
    return _masks.between(runs.first, runs.last, shape[3], runs.seen).expand(shape).contiguous()


def read(
    *,
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = stock.causal_mask_function,
    attention_mask: Tensor | None = None,
    use_vmap: bool = False,
    device: Any = "cpu",
    **_: Any,
) -> Pattern | None:
    """What `sdpa_mask` would build of these arguments, or None if they are not understood."""
    terms = _Terms()
    if not terms.add(mask_function, None):
        return None
    if terms.documents is not None:
        # Those that transformers finds are sorted. A model's own, which come with vmap, may not be.
        whole = terms.documents.shape == (batch_size, q_length) == (batch_size, kv_length)
        if use_vmap or not whole or isinstance(q_offset, Tensor) or q_offset or kv_offset:
            return None
    elif terms.by_position:
        return None

    first = last = seen = None
    if attention_mask is not None:
        if attention_mask.dtype != torch.bool or attention_mask.shape[:-1] != (batch_size,):
            return None
        padding = stock.prepare_padding_mask(attention_mask, kv_length, kv_offset)
        first, last, seen = _unpadded(padding[:, kv_offset : kv_offset + kv_length])

    band = Band(None if terms.left is None else -terms.left, terms.right)
    plain = first is None and terms.chunks is None and terms.documents is None
    if plain and not isinstance(q_offset, Tensor):
        return band.part(slice(q_offset, None), slice(kv_offset, None))

    runs = band.runs(q_length, kv_length, device, q_offset - kv_offset)
    if terms.chunks is not None:
        size, origins, positions = terms.chunks
        at = torch.arange(q_length, device=device)[None] + q_offset
        start = (
            at - kv_offset - ((at if positions is None else positions) - origins[:, None]) % size
        )
        runs = runs.within(start, start + size - 1)
    if (documents := terms.documents) is not None:
        ends = torch.searchsorted(documents, documents, right=True)
        runs = runs.within(torch.searchsorted(documents, documents), ends - 1)
    if first is not None and last is not None:
        runs = runs.within(first, last)
    return Runs(runs.first, runs.last, seen)


def _unpadded(seen: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """The first and last token of each row, and the mask: as many of those as hide any key.

    To know which, it waits for the device once. A traced call cannot, and gives all three.
    """
    first, last = _masks.ends(seen[:, None])
    if is_tracing(seen):
        return first, last, seen
    count = seen.sum(-1, keepdim=True)
    padded, holed = torch.stack([count < seen.shape[1], count <= last - first]).any(1).tolist()
    return (first, last, seen if holed[0] else None) if padded[0] else (None, None, None)


_TRACES_CLOSURES = torch.__version__ >= "2.16"  # It compares as a version. 2.11 does not.
_ALL_OF = stock.and_masks().__code__
_WINDOW = stock.sliding_window_overlay(1).__code__
_BOTH_WAYS = stock.sliding_window_bidirectional_overlay(1).__code__
_CHUNKS = stock.chunked_overlay(1, None).__code__
_DOCUMENTS = stock.packed_sequence_mask_function(None).__code__
_BY_POSITION = None  # The older versions lack it.
if hasattr(stock, "remap_positions_for_packed_sequence"):
    _BY_POSITION = stock.remap_positions_for_packed_sequence(None, None).__code__


@dataclass
class _Terms:
    """The conditions that a mask function joins with `and`."""

    left: int | None = None
    right: int | None = None
    chunks: tuple[int, Tensor, Tensor | None] | None = None
    """Their size, where each row's first one starts, and any position ids that count."""
    documents: Tensor | None = None
    """That of each token."""
    by_position: bool = False
    """Some compare position ids, whose differences are those of indices only within a document."""

    def add(self, function: Any, positions: Tensor | None) -> bool:
        """Whether all of it is understood."""
        if function is stock.bidirectional_mask_function:
            return True
        if function is stock.causal_mask_function:
            return self._reach(None, 0)
        if torch.compiler.is_compiling() and not _TRACES_CLOSURES:
            return False
        if not hasattr(function, "__code__"):
            return False
        code, cells = function.__code__, function.__closure__ or ()
        given = {name: cells[i].cell_contents for i, name in enumerate(code.co_freevars)}
        if code is _ALL_OF:
            return all(self.add(term, positions) for term in given["mask_functions"])
        if code is _BY_POSITION and positions is None:
            self.by_position = True
            return self.add(given["mask_function"], given["position_ids"])
        if (code is _WINDOW or code is _BOTH_WAYS) and isinstance(given["sliding_window"], int):
            size = given["sliding_window"]
            return self._reach(size - 1, None) if code is _WINDOW else self._reach(size, size)
        if code is _CHUNKS and self.chunks is None:
            self.chunks = given["chunk_size"], given["left_padding"], positions
            return True
        if code is _DOCUMENTS and self.documents is None and positions is None:
            self.documents = given["packed_sequence_mask"]
            return True
        return False

    def _reach(self, left: int | None, right: int | None) -> bool:
        if left is not None:
            self.left = left if self.left is None else min(left, self.left)
        if right is not None:
            self.right = right if self.right is None else min(right, self.right)
        return True
