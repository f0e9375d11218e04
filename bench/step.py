"""One step of a server: sequences on pages of one pool, which some of them may share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import torch
from batch import FP8, Batch, Pages
from stored import Record
from torch import Tensor

from kiln.records import Views

PAGE_SIZE = 16
LAYERS_BYTES = 8 << 30
"""Layers past the second must fit their pools in this."""


class Prefix(NamedTuple):
    """Sequences `first` up to `end` share the keys from `start` up to `stop`: whole pages."""

    first: int
    end: int
    start: int
    stop: int


@dataclass
class Step(Batch):
    """The pool is made first, since sequences laid out apart might not fit."""

    prefixes: Sequence[Prefix] = ()
    capacity: int = 0
    """The keys that a row of the table has room for. 0: those of the longest sequence."""
    page_size: int = PAGE_SIZE
    latent: int = 0
    """If not 0, the values are so many of the keys' first columns."""
    record: Record | None = None

    @property
    def value_dim(self) -> int:
        return self.latent or super().value_dim

    def shape_fields(self) -> dict[str, Any]:
        return self.record.fields if self.record else {}

    @cached_property
    def kv(self) -> tuple[Tensor, Tensor]:
        k, v = zip(*map(self.keys_of, range(len(self.kv_lens))), strict=True)
        keys = torch.cat(k)
        return keys, keys[..., : self.latent] if self.latent else torch.cat(v)

    def keys_of(self, sequence: int) -> tuple[Tensor, Tensor]:
        length = self.kv_lens[sequence]
        numbers = self._table[0][sequence, : -(-length // self.page_size)]
        if self.record:
            k, v = self.record.unpack(self.records[numbers])
        else:
            k, v = self.views.k_cache[numbers], self.views.v_cache[numbers]
        return k.flatten(0, 1)[:length], v.flatten(0, 1)[:length]

    def pages(self, size: int) -> Pages:
        if size != self.page_size:
            raise ValueError(f"this step has pages of {self.page_size}")
        return Pages(self.views.k_cache, self.views.v_cache, self._table[0])

    def token_bytes(self) -> int:
        if self.record:
            return prod(self.record.token(self.kv_heads, self.dim))
        if self.latent:
            return self.kv_heads * self.dim * (self.kv_dtype or self.dtype).itemsize
        return super().token_bytes()

    def kv_bytes(self) -> int:
        """A shared key counts once."""
        repeats = sum((p.end - p.first - 1) * (p.stop - p.start) for p in self.prefixes)
        return super().kv_bytes() - repeats * self.token_bytes()

    def layers(self, least_bytes: int, most: int) -> list["Step"]:
        """This and more like it, with queries and pools of their own, as a model's layers."""
        room = LAYERS_BYTES // (self._table[1] * self.page_size * self.token_bytes())
        count = max(min(-(-least_bytes // self.moved_bytes()), room, most, 32), 2)
        layers = [self, *(replace(self) for _ in range(count - 1))]
        for layer in layers:
            layer._table = self._table
            if self.rotation != "none":
                layer.rope = self.rope
        return layers

    @cached_property
    def views(self) -> Views:
        return self.record.views(self.records) if self.record else Views(*self._new_pools(), {})

    @cached_property
    def records(self) -> Tensor:
        assert self.record
        return self.record.pack(*self._new_pools())

    def _new_pools(self) -> tuple[Tensor, Tensor]:
        def pool(dim: int) -> Tensor:
            shape = self._table[1], self.page_size, self.kv_heads, dim
            drawn = torch.bfloat16 if self.dtype == FP8 else self.dtype
            values = torch.randn(shape, dtype=drawn, device=self.device)
            return values.to(self.kv_dtype or self.dtype)

        k = pool(self.dim)
        return k, k[..., : self.latent] if self.latent else pool(self.value_dim)

    @cached_property
    def _table(self) -> tuple[Tensor, int]:
        """And the count of its pages."""
        counts = -(-torch.tensor(self.kv_lens) // self.page_size)
        width = max(int(counts.max()), self.capacity // self.page_size)
        used = torch.arange(width) < counts[:, None]
        names = torch.arange(used.numel()).view(used.shape)
        for first, end, start, stop in self.prefixes:
            shared = names[first:end, start // self.page_size : stop // self.page_size]
            shared[1:] = shared[0]
        distinct, places = names[used].unique(return_inverse=True)
        table = torch.zeros_like(names)
        table[used] = torch.randperm(len(distinct))[places]
        return table.to(self.device, torch.int32), len(distinct)
