"""Attention variants of a user's own, each as Kiln and as FlexAttention take it."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

import kiln


@dataclass(frozen=True)
class Custom:
    variant: kiln.Variant
    visible: Callable[[Tensor, Tensor], Tensor] | None = None
    """Of a query's index and a key's."""
    bias: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None
    """Of a head, a query's position among the keys, and a key's index."""


def documents(length: int, device: str, *, bounded: bool) -> Custom:
    """Of 64 to 2048 tokens."""
    dice, starts = random.Random(0), list[int]()
    while len(starts) < length:
        starts += [len(starts)] * dice.randint(64, 2048)
    start = torch.tensor(starts[:length], dtype=torch.int32, device=device)
    if bounded:
        variant = kiln.Variant(first_key="start[q_idx]", start=start)
    else:
        variant = kiln.Variant(mask="start[q_idx] == start[kv_idx]", start=start)
    return Custom(variant, lambda query, key: start[query] == start[key])


def random_blocks(length: int, side: int, share: float, device: str) -> Custom:
    """Each block of queries keeps its own block of keys, and others at random."""
    count = -(-length // side)
    ranks = torch.rand(count, count, generator=torch.Generator()).fill_diagonal_(-1)
    keep = (ranks.argsort().argsort() < max(round(share * count), 1)).to(device)
    variant = kiln.Variant(mask="keep[q_idx / side][kv_idx / side]", keep=keep, side=side)
    return Custom(variant, lambda query, key: keep[query // side, key // side])


def prefix_lm(prefix: int) -> Custom:
    variant = kiln.Variant(last_key="max(q_pos, prefix - 1)", prefix=prefix)
    return Custom(variant, lambda query, key: (key <= query) | (key < prefix))


def tree(drafts: int, length: int, device: str) -> Custom:
    """The last `drafts` keys are a binary tree, and each draft sees its ancestors."""
    sees = torch.eye(drafts, dtype=torch.bool, device=device)
    for node in range(1, drafts):
        sees[node] |= sees[(node - 1) // 2]
    text = "const int draft = kv_idx - (kv_len - q_len); return draft < 0 || sees[q_idx][draft];"
    cached = length - drafts
    return Custom(
        kiln.Variant(mask=text, sees=sees),
        lambda query, key: (key < cached) | sees[query, (key - cached).clamp(min=0)],
    )


def relative_bias(heads: int, reach: int, device: str) -> Custom:
    table = torch.randn(heads, 2 * reach + 1, generator=torch.Generator()).to(device)
    text = "score + table[h][kv_idx - q_pos + reach]"
    return Custom(
        kiln.Variant(score=text, table=table, reach=reach),
        bias=lambda head, query, key: table[head, (key - query).clamp(-reach, reach) + reach],
    )
