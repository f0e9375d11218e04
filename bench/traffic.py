"""Random steps of a chat server. It needs no PyTorch, so that any test can draw them."""

import random
from math import log
from typing import NamedTuple

CONTEXT = 131072
STEP_TOKENS = 8192
"""The most queries that a step's prompts and turns have together."""
POOL_BYTES = 4 << 30
"""Of one layer. A server admits no more keys than it has pages for."""

MODELS = [(32, 8, 128), (64, 8, 128), (28, 4, 128), (40, 8, 128), (64, 4, 128), (64, 8, 64)]
"""Heads, KV heads and head dim: Llama 3 8B and 70B, Qwen2.5 7B, Qwen3 14B and 235B, gpt-oss."""


class Traffic(NamedTuple):
    q_lens: list[int]
    kv_lens: list[int]
    heads: int
    kv_heads: int
    dim: int


def draw(dice: random.Random) -> Traffic:
    """Up to 256 decodes or drafts, and then up to 4 prompts or turns."""

    def length(median: float, most: int, sigma: float = 1.0) -> int:
        return min(max(round(dice.lognormvariate(log(median), sigma)), 1), most)

    heads, kv_heads, dim = dice.choice(MODELS)
    ranks = dice.choice([count for count in (1, 2, 4, 8) if heads % count == 0])
    heads, kv_heads = heads // ranks, max(kv_heads // ranks, 1)
    usual = dice.choice((1000, 4000, 16000))

    decodes, longer = 0, 0
    while decodes + longer == 0:
        decodes, longer = int(258 ** dice.random()) - 1, dice.choice((0, 0, 1, 1, 2, 3, 4))
    q_lens = [dice.choice((1, 1, 1, 2, 4, 8))] * decodes
    cached = [length(usual, CONTEXT) for _ in q_lens]
    for _ in range(longer):
        is_turn = dice.random() < 0.6
        q_lens.append(max(length(100 if is_turn else 1000, STEP_TOKENS // longer), 17))
        cached.append(length(4 * usual, CONTEXT) if is_turn else 0)

    room = POOL_BYTES // (4 * kv_heads * dim) - sum(q_lens)
    share = min(room / max(sum(cached), 1), 1)
    kv_lens = [min(int(n * share) + q, CONTEXT) for n, q in zip(cached, q_lens, strict=True)]
    return Traffic(q_lens, kv_lens, heads, kv_heads, dim)
