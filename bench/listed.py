"""A step in which each query attends to a list of keys."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from step import Step
from torch import Tensor


@dataclass
class Listed(Step):
    """The sequences are equally long. A query lists its own block, and earlier ones at random."""

    entries: int = 2048
    block: int = 1
    list_heads: int = 1
    window: int = 0
    """A query also sees so many recent keys, which are in a pool of their own."""
    latest: bool = False
    """It lists the latest blocks instead."""

    @cached_property
    def lists(self) -> Tensor:
        """`[tokens, list_heads, entries]`, with -1 at the end of a short one."""
        blocks = torch.arange(max(self._blocks, self.entries), device=self.device)
        own = self._positions // self.block
        shape = len(own), self.list_heads, len(blocks)
        ranks = blocks / len(blocks) if self.latest else torch.rand(shape, device=self.device)
        best, chosen = torch.where(blocks > own, -1, ranks + 2 * (blocks == own)).topk(self.entries)
        return torch.where(best < 0, -1, chosen).int()

    @cached_property
    def slots(self) -> Tensor:
        """`[tokens, entries]`: one list of single keys, as slots of the pool."""
        keys = self.lists.view(len(self.q_lens), -1)
        pages = self._table[0].gather(1, keys.clamp(min=0).long() // self.page_size)
        slots = torch.where(keys < 0, -1, pages * self.page_size + keys % self.page_size)
        return slots.view(-1, self.entries)

    @property
    def pools(self) -> list["Listed"]:
        """The window's, if there is one, and then this."""
        return [self._recent, self] if self.window else [self]

    def keys_of(self, sequence: int) -> tuple[Tensor, Tensor]:
        k, v = zip(*(Step.keys_of(pool, sequence) for pool in self.pools), strict=True)
        return torch.cat(k), torch.cat(v)

    def kv_bytes(self) -> int:
        """A block that several queries list counts once."""
        total = 0
        for pool in self.pools:
            lists = torch.unflatten(pool.lists, 0, (len(self.q_lens), -1)).transpose(1, 2)
            total += int(pool._keys_in(lists.flatten(2)).sum())
        return total * self.token_bytes() // self.list_heads

    def flops(self) -> int:
        pairs = 0
        for pool in self.pools:
            sizes = (pool._positions + 1 - pool.lists * self.block).clamp(max=self.block)
            pairs += int(sizes[pool.lists >= 0].sum())
        return 2 * self.heads // self.list_heads * (self.dim + self.value_dim) * pairs

    def shape_fields(self) -> dict[str, Any]:
        lists = {"sparse": "slots" if self.latent else "keys", "index_block": self.block}
        return super().shape_fields() | lists | ({"mask": "full"} if self.latent else {})

    def _seen(self, sequence: int, tokens: Tensor) -> Tensor:
        rows, seen = self.q_starts[sequence] + tokens, []
        for pool in self.pools:
            earlier = torch.arange(pool.kv_lens[0]).to(tokens) <= pool._positions[rows]
            seen.append(pool._keys_in(pool.lists[rows]) & earlier)
        return torch.cat(seen, -1).transpose(0, 1)[:, None]

    def _keys_in(self, lists: Tensor) -> Tensor:
        """Whether each list names each key."""
        named = lists.new_zeros(*lists.shape[:-1], 1 + self._blocks, dtype=torch.bool)
        named.scatter_(-1, 1 + lists.long(), True)
        return named[..., 1:].repeat_interleave(self.block, -1)[..., : self.kv_lens[0]]

    @cached_property
    def _recent(self) -> "Listed":
        lengths = [queries + self.window - 1 for queries in self.q_lens]
        return replace(self, kv_lens=lengths, entries=self.window, window=0, latest=True)

    @property
    def _blocks(self) -> int:
        return -(-self.kv_lens[0] // self.block)

    @cached_property
    def _positions(self) -> Tensor:
        """`[tokens, 1, 1]`."""
        positions = torch.arange(self.kv_lens[0], device=self.device)[-self.q_lens[0] :]
        return positions.repeat(len(self.q_lens)).view(-1, 1, 1)
