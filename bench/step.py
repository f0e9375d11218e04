"""One step of a server: sequences on pages of one pool, which some of them may share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from batch import Batch, Pages
from torch import Tensor

PAGE_SIZE = 16


class Prefix(NamedTuple):
    """Sequences `first` up to `end` share the keys from `start` up to `stop`: whole pages."""

    first: int
    end: int
    start: int
    stop: int


@dataclass
class Step(Batch):
    """Causal, in bf16. The pool is made first, since sequences laid out apart might not fit."""

    prefixes: Sequence[Prefix] = ()
    capacity: int = 0
    """The keys that a row of the table has room for. 0: those of the longest sequence."""

    @cached_property
    def kv(self) -> tuple[Tensor, Tensor]:
        k, v = zip(*map(self.keys_of, range(len(self.kv_lens))), strict=True)
        return torch.cat(k), torch.cat(v)

    def keys_of(self, sequence: int) -> tuple[Tensor, Tensor]:
        length = self.kv_lens[sequence]
        numbers = self._pool.table[sequence, : -(-length // PAGE_SIZE)]
        k, v = (pool[numbers].flatten(0, 1)[:length] for pool in self._pool[:2])
        return k, v

    def pages(self, size: int) -> Pages:
        if size != PAGE_SIZE:
            raise ValueError(f"a step has pages of {PAGE_SIZE}")
        return self._pool

    def kv_bytes(self) -> int:
        """A shared key counts once."""
        repeats = sum((p.end - p.first - 1) * (p.stop - p.start) for p in self.prefixes)
        return (sum(self.kv_lens) - repeats) * 2 * self.kv_heads * self.dim * self.dtype.itemsize

    def flops(self) -> int:
        """Drafts count as a chain, even where they are a tree."""
        lengths = zip(self.q_lens, self.kv_lens, strict=True)
        return 4 * self.heads * self.dim * sum(q * kv - q * (q - 1) // 2 for q, kv in lengths)

    def layers(self, least_bytes: int) -> list["Step"]:
        """This and more like it, with queries and pools of their own, as a model's layers."""
        count = min(max(-(-least_bytes // self.kv_bytes()), 2), 32)
        layers = [self, *(replace(self) for _ in range(count - 1))]
        for layer in layers:
            layer._table = self._table
        return layers

    @cached_property
    def _pool(self) -> Pages:
        table, count = self._table
        shape = count, PAGE_SIZE, self.kv_heads, self.dim
        k, v = (torch.randn(shape, dtype=self.dtype, device=self.device) for _ in range(2))
        return Pages(k, v, table)

    @cached_property
    def _table(self) -> tuple[Tensor, int]:
        """And the count of its pages."""
        counts = -(-torch.tensor(self.kv_lens) // PAGE_SIZE)
        width = max(int(counts.max()), self.capacity // PAGE_SIZE)
        used = torch.arange(width) < counts[:, None]
        names = torch.arange(used.numel()).view(used.shape)
        for first, end, start, stop in self.prefixes:
            shared = names[first:end, start // PAGE_SIZE : stop // PAGE_SIZE]
            shared[1:] = shared[0]
        distinct, places = names[used].unique(return_inverse=True)
        table = torch.zeros_like(names)
        table[used] = torch.randperm(len(distinct))[places]
        return table.to(self.device, torch.int32), len(distinct)
