"""Random sequences, in each layout that a contender takes, and the right result of attention."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import torch
from custom import Custom
from torch import Tensor

Run = Callable[[], Tensor | tuple[Tensor, ...]]
"""Queues one call. Its results have the elements of `[tokens, heads, dim]`, in that order."""

Contender = Callable[["Batch"], Run]
"""Does all that an engine would do ahead of the call, which is off the clock."""

FP8 = torch.float8_e4m3fn
TOLERANCE = {torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 6e-3, FP8: 6e-2}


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
    v_dim: int = 0
    """0: the same as `dim`."""
    causal: bool = True
    left: int = -1
    right: int = -1
    softcap: float = 0.0
    alibi: bool = False
    sinks: bool = False
    custom: Custom | None = None
    rotation: Literal["none", "neox", "interleaved"] = "none"
    """The style of RoPE. It rotates the queries, and only those keys that are new or raw."""
    raw_keys: bool = False
    """As a dense or varlen call takes them. Pages hold keys that are rotated already."""
    appends: bool = False
    """The last keys of each sequence are new."""
    gain: float = 1
    """The deviation of the logits."""
    first_key_logit: float = 0
    """What each query adds to that of its sequence's first key, as real models' do."""
    dtype: torch.dtype = torch.bfloat16
    kv_dtype: torch.dtype | None = None
    out_dtype: torch.dtype | None = None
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
        rows, dtype = (self.kv_starts[-1], self.kv_heads), self.kv_dtype or self.dtype
        k, v = (self._normal(*rows, dim).to(dtype) for dim in (self.dim, self.value_dim))
        if self.first_key_logit:
            k[self.kv_starts[:-1], :, 0] = self.first_key_logit * self.dim**0.5
        return k, v

    @cached_property
    def sink_logits(self) -> Tensor:
        return self._normal(self.heads)

    @cached_property
    def slopes(self) -> Tensor:
        return torch.logspace(-8 / self.heads, -8, self.heads, base=2, device=self.device)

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
        return self.v_dim or self.dim

    @property
    def out_scale(self) -> float:
        """An average of many values is small, and would be subnormal in FP8."""
        return 1 / 64 if self.out_dtype else 1

    @property
    def is_uniform(self) -> bool:
        return len(set(self.q_lens)) == len(set(self.kv_lens)) == 1

    @property
    def is_windowed(self) -> bool:
        return self.left >= 0 or self.right >= 0

    def shape_fields(self) -> dict[str, Any]:
        """Those of its `kiln.Shape` that only some kinds of batch have."""
        return {}

    def flops(self) -> int:
        return 2 * self.heads * (self.dim + self.value_dim) * self._visible_counts[0]

    def sees(self, query: Tensor, key: Tensor, cached: int) -> Tensor:
        """Of indices that broadcast, in a sequence with `cached` more keys than queries."""
        seen = key <= query + cached if self.causal else key >= 0
        if self.left >= 0:
            seen = seen & (query + cached - key <= self.left)
        if self.right >= 0:
            seen = seen & (key - query - cached <= self.right)
        if self.custom and self.custom.visible:
            seen = seen & self.custom.visible(query, key)
        return seen

    def token_bytes(self) -> int:
        return self.kv_heads * (self.dim + self.value_dim) * (self.kv_dtype or self.dtype).itemsize

    def kv_bytes(self) -> int:
        """Of the keys that some query sees."""
        return self._visible_counts[1] * self.token_bytes()

    def moved_bytes(self) -> int:
        """With the queries, the result, and what an append stores."""
        size = self.dtype.itemsize
        out_size = self.out_dtype.itemsize if self.out_dtype else max(size, 2)
        row = self.heads * (self.dim * size + self.value_dim * out_size)
        return self.kv_bytes() + self.q_starts[-1] * (row + self.appends * self.token_bytes())

    def indices(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def dense(self) -> list[Tensor]:
        """q, k and v as `[sequences, length, heads, dim]`."""
        return [rows.view(len(self.q_lens), -1, *rows.shape[1:]) for rows in (self.q, *self.kv)]

    @cached_property
    def new_rows(self) -> tuple[Tensor, Tensor]:
        """The keys and values whose append leaves the pages as they are, so that it can repeat."""
        keys, values = [], []
        for sequence, count in enumerate(self.q_lens):
            k, v = self.keys_of(sequence)
            positions = torch.arange(len(k) - count, len(k), device=self.device)
            keys.append(self._rotated(k[-count:].float(), positions, backwards=True))
            values.append(v[-count:].float())
        return torch.cat(keys).to(self.dtype), torch.cat(values).to(self.dtype)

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
        samples = self._samples  # Before an append can spoil the keys.
        results = run()
        out = torch.cat(results) if isinstance(results, tuple) else results
        out = out.reshape(*self.q.shape[:2], self.value_dim)
        for rows, wanted in samples:
            error = (out[rows].double() * self.out_scale - wanted).norm() / wanted.norm()
            if not error <= TOLERANCE[self.out_dtype or precision]:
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
        q, k = self._rotated(q, positions), self._rotated(k, keys) if self.raw_keys else k
        scores = torch.einsum("thgd,jhd->hgtj", torch.unflatten(q, 1, (self.kv_heads, -1)), k)
        scores /= self.dim**0.5
        if self.softcap:
            scores = self.softcap * (scores / self.softcap).tanh()
        if self.alibi:
            scores -= (
                self.slopes.double().view(self.kv_heads, -1, 1, 1)
                * (positions[:, None] - keys).abs()
            )
        if self.custom and self.custom.bias:
            heads = torch.arange(self.heads).to(tokens).view(self.kv_heads, -1, 1, 1)
            scores += self.custom.bias(heads, positions[:, None], keys)
        weights = scores.exp() * self._seen(sequence, tokens)
        total = weights.sum(-1, keepdim=True)
        if self.sinks:
            total += self.sink_logits.exp().view(self.kv_heads, -1, 1, 1)
        return torch.einsum("hgtj,jhd->thgd", weights / total, v).flatten(1, 2)

    def _rotated(self, rows: Tensor, positions: Tensor, backwards: bool = False) -> Tensor:
        if self.rotation == "none":
            return rows
        cos, sin = (table[positions, None] for table in self.rope)
        sin = -sin if backwards else sin
        pairs = torch.arange(self.dim // 2, device=self.device)
        a, b = (
            (pairs, pairs + len(pairs)) if self.rotation == "neox" else (2 * pairs, 2 * pairs + 1)
        )
        x, y, turned = rows[..., a], rows[..., b], rows.clone()
        turned[..., a], turned[..., b] = x * cos - y * sin, y * cos + x * sin
        return turned

    @cached_property
    def _visible_counts(self) -> tuple[int, int]:
        """Of the pairs of a query and a key that it sees, and of the keys that are in any."""
        pairs = keys = 0
        lengths = Counter(zip(self.q_lens, self.kv_lens, strict=True))
        for (q_len, kv_len), sequences in lengths.items():
            readers = torch.zeros(kv_len, dtype=torch.int64, device=self.device)
            for tokens in torch.split(torch.arange(q_len, device=self.device), 1024):
                readers += self._visible(tokens, q_len, kv_len).sum(0)
            pairs += sequences * int(readers.sum())
            keys += sequences * int(readers.count_nonzero())
        return pairs, keys

    def _seen(self, sequence: int, tokens: Tensor) -> Tensor:
        """It broadcasts to `[kv_heads, group, tokens, keys]`."""
        return self._visible(tokens, self.q_lens[sequence], self.kv_lens[sequence])

    def _visible(self, tokens: Tensor, q_len: int, kv_len: int) -> Tensor:
        keys = torch.arange(kv_len, device=self.device)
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
