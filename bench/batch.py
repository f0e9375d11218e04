"""Random sequences, in each layout that a contender takes, and the right result of attention."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from custom import Custom
from torch import Tensor

Run = Callable[[], Tensor | tuple[Tensor, ...]]
"""Queues one call. Its results have the elements of `[tokens, heads, dim]`, in that order."""

Contender = Callable[["Batch"], Run]
"""Does all that an engine would do ahead of the call, which is off the clock."""

FP8 = torch.float8_e4m3fn
TOLERANCE = {torch.float32: 1e-5, torch.bfloat16: 6e-3, FP8: 6e-2}


class Pages(NamedTuple):
    k: Tensor
    v: Tensor
    table: Tensor


@dataclass
class Batch:
    """The tensors are made on first use, so a batch costs nothing to describe."""

    q_lens: Sequence[int]
    kv_lens: Sequence[int]
    heads: int = 32
    kv_heads: int = 8
    dim: int = 128
    causal: bool = True
    left: int = -1
    softcap: float = 0.0
    sinks: bool = False
    custom: Custom | None = None
    appends: bool = False
    """The last keys of each sequence are new, and RoPE rotates them and the queries."""
    gain: float = 1
    """The deviation of the logits."""
    first_key_logit: float = 0
    """What each query adds to that of its sequence's first key, as real models' do."""
    dtype: torch.dtype = torch.bfloat16
    kv_dtype: torch.dtype | None = None
    device: str = "cuda"

    def __post_init__(self) -> None:
        self.q_starts = [0, *accumulate(self.q_lens)]
        self.kv_starts = [0, *accumulate(self.kv_lens)]

    @cached_property
    def q(self) -> Tensor:
        q = self._normal(self.q_starts[-1], self.heads, self.dim) * self.gain
        if self.first_key_logit:
            q[..., 0] = 1
        return q.to(self.dtype)

    @cached_property
    def kv(self) -> tuple[Tensor, Tensor]:
        shape = self.kv_starts[-1], self.kv_heads, self.dim
        k, v = (self._normal(*shape).to(self.kv_dtype or self.dtype) for _ in range(2))
        if self.first_key_logit:
            k[self.kv_starts[:-1], :, 0] = self.first_key_logit * self.dim**0.5
        return k, v

    @cached_property
    def sink_logits(self) -> Tensor:
        return self._normal(self.heads)

    @cached_property
    def rope(self) -> tuple[Tensor, Tensor]:
        """Cosines and sines."""
        rates = 1e4 ** -torch.linspace(0, 1, self.dim // 2, device=self.device)
        angles = torch.arange(max(self.kv_lens), device=self.device).outer(rates)
        return angles.cos(), angles.sin()

    def keys_of(self, sequence: int) -> tuple[Tensor, Tensor]:
        """And its values."""
        k, v = (rows[self.kv_starts[sequence] : self.kv_starts[sequence + 1]] for rows in self.kv)
        return k, v

    @property
    def value_dim(self) -> int:
        return self.dim

    def shape_fields(self) -> dict[str, Any]:
        """Those of its `kiln.Shape` that only some kinds of batch have."""
        return {}

    def flops(self) -> int:
        pairs = 0
        for q_len, kv_len in zip(self.q_lens, self.kv_lens, strict=True):
            for tokens in torch.split(torch.arange(q_len, device=self.device), 4096):
                pairs += int(self._visible(tokens, q_len, kv_len).sum())
        return 4 * self.heads * self.dim * pairs

    def sees(self, query: Tensor, key: Tensor, cached: int) -> Tensor:
        """Of indices that broadcast, in a sequence with `cached` more keys than queries."""
        seen = key <= query + cached if self.causal else key >= 0
        if self.left >= 0:
            seen = seen & (query + cached - key <= self.left)
        if self.custom and self.custom.visible:
            seen = seen & self.custom.visible(query, key)
        return seen

    def kv_bytes(self) -> int:
        return sum(rows.nbytes for rows in self.kv)

    def moved_bytes(self) -> int:
        """With the queries and the result."""
        return self.kv_bytes() + self.q.nbytes * (self.dim + self.value_dim) // self.dim

    def indices(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def dense(self) -> list[Tensor]:
        """q, k and v as `[sequences, length, heads, dim]`."""
        return [rows.view(len(self.q_lens), -1, *rows.shape[1:]) for rows in (self.q, *self.kv)]

    def new_rows(self) -> list[Tensor]:
        """The keys and values to append."""
        return [rows[:, -self.q_lens[0] :].flatten(0, 1) for rows in self.dense()[1:]]

    def pages(self, size: int) -> Pages:
        """New pools, which are shuffled the same way each time."""
        width = -(-max(self.kv_lens) // size)
        order = torch.randperm(len(self.kv_lens) * width, generator=torch.Generator())
        table = order.view(-1, width).to(self.device)
        slots = (table[..., None] * size + torch.arange(size).to(table)).flatten(1)
        used = slots[torch.arange(slots.shape[1]).to(table) < self.indices(self.kv_lens)[:, None]]

        def pool(rows: Tensor) -> Tensor:
            raw = rows.view(torch.uint8)
            pages = raw.new_zeros(slots.numel(), *raw.shape[1:])
            pages[used] = raw
            return pages.view(rows.dtype).view(-1, size, *rows.shape[1:])

        return Pages(pool(self.kv[0]), pool(self.kv[1]), table.int())

    def part(self, first: int, end: int) -> "Batch":
        """Some of the sequences."""
        part = replace(self, q_lens=self.q_lens[first:end], kv_lens=self.kv_lens[first:end])
        part.q = self.q[self.q_starts[first] : self.q_starts[end]]
        k, v = (rows[self.kv_starts[first] : self.kv_starts[end]] for rows in self.kv)
        part.kv = k, v
        return part

    def in_bf16(self) -> "Batch":
        """The same values, for a batch in FP8."""
        wide = replace(self, dtype=torch.bfloat16, kv_dtype=None)
        wide.q, wide.kv = self.q.bfloat16(), (self.kv[0].bfloat16(), self.kv[1].bfloat16())
        return wide

    def check(self, run: Run, precision: torch.dtype) -> None:
        """Compares some rows of the first and the last sequence with float64."""
        results = run()
        out = torch.cat(results) if isinstance(results, tuple) else results
        out = out.reshape(*self.q.shape[:2], self.value_dim)
        for rows, wanted in self._samples:
            error = (out[rows].double() - wanted).norm() / wanted.norm()
            if not error <= TOLERANCE[precision]:
                raise AssertionError(f"the result has a relative error of {error:.2g}")

    @cached_property
    def _samples(self) -> list[tuple[Tensor, Tensor]]:
        samples = []
        for sequence in {0, len(self.q_lens) - 1}:
            tokens = torch.linspace(0, self.q_lens[sequence] - 1, 8).long().to(self.device)
            samples.append((self.q_starts[sequence] + tokens, self._reference(sequence, tokens)))
        return samples

    def _reference(self, sequence: int, tokens: Tensor) -> Tensor:
        q_len, kv_len = self.q_lens[sequence], self.kv_lens[sequence]
        q = self.q[self.q_starts[sequence] :][:q_len].double()[tokens]
        k, v = (rows.double() for rows in self.keys_of(sequence))
        positions, keys = tokens + kv_len - q_len, torch.arange(kv_len).to(tokens)
        if self.appends:
            q, k[-q_len:] = self._rotated(q, positions), self._rotated(k[-q_len:], keys[-q_len:])
        scores = torch.einsum("thgd,jhd->hgtj", torch.unflatten(q, 1, (self.kv_heads, -1)), k)
        scores /= self.dim**0.5
        if self.softcap:
            scores = self.softcap * (scores / self.softcap).tanh()
        if self.custom and self.custom.bias:
            heads = torch.arange(self.heads).to(tokens).view(self.kv_heads, -1, 1, 1)
            scores += self.custom.bias(heads, tokens[:, None], keys)
        weights = scores.exp() * self._seen(sequence, tokens)
        total = weights.sum(-1, keepdim=True)
        if self.sinks:
            total += self.sink_logits.exp().view(self.kv_heads, -1, 1, 1)
        return torch.einsum("hgtj,jhd->thgd", weights / total, v).flatten(1, 2)

    def _rotated(self, rows: Tensor, positions: Tensor) -> Tensor:
        cos, sin = (table[positions, None] for table in self.rope)
        x, y = rows.chunk(2, -1)
        return torch.cat([x * cos - y * sin, y * cos + x * sin], -1)

    def _seen(self, sequence: int, tokens: Tensor) -> Tensor:
        """It broadcasts to `[kv_heads, group, tokens, keys]`."""
        return self._visible(tokens, self.q_lens[sequence], self.kv_lens[sequence])

    def _visible(self, tokens: Tensor, q_len: int, kv_len: int) -> Tensor:
        keys = torch.arange(kv_len).to(tokens)
        sees = self.sees(tokens[:, None], keys, kv_len - q_len)
        return sees.expand(len(tokens), kv_len)

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device)


@dataclass(frozen=True)
class Beside:
    """A contender on other inputs, as a yardstick. It is checked against their own result."""

    inputs: Callable[[Batch], Batch]
    contender: Contender

    def __call__(self, batch: Batch) -> Run:
        other = self.inputs(batch)
        run = self.contender(other)
        other.check(run, other.dtype)
        return run
