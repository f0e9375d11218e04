"""The serving rows, and the ways of calling FlashAttention-3, on a stand-in for it."""

import random
import sys
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

sys.path.append(str(Path(__file__).parents[2] / "bench"))

import custom
import serving
import traffic
import with_fa3
from step import Prefix, Step

SMALL = {"heads": 4, "kv_heads": 2, "dim": 32, "dtype": torch.float32, "device": "cpu"}
NESTED = [Prefix(0, 4, 0, 32), Prefix(0, 2, 32, 48), Prefix(2, 4, 32, 48)]


def attend(q, k, v, *, page_table, cache_seqlens, cu_seqlens_q, causal, **_):
    assert page_table.shape[1] == -(-cache_seqlens.max() // k.shape[1]), "the table is not tight"
    outs, lses = [], []
    for pages, length, (first, end) in zip(
        page_table, cache_seqlens, pairwise(cu_seqlens_q), strict=True
    ):
        keys, values = (x[pages].flatten(0, 1)[:length].repeat_interleave(2, 1) for x in (k, v))
        scores = torch.einsum("thd,jhd->htj", q[first:end], keys) / q.shape[-1] ** 0.5
        if causal:
            scores += torch.full_like(scores, -torch.inf).triu(length - (end - first) + 1)
        outs.append(torch.einsum("htj,jhd->thd", scores.softmax(-1), values))
        lses.append(scores.logsumexp(-1))
    return torch.cat(outs), torch.cat(lses, 1)


@pytest.mark.parametrize(
    ("way", "step"),
    [
        ("whole", Step([1, 20], [50, 90], capacity=4096, **SMALL)),
        ("apart", Step([2, 2, 17, 30], [50, 3, 90, 30], **SMALL)),
        ("apart", Step([17, 30], [90, 30], **SMALL)),
        ("cascade", Step([1] * 4, [60] * 4, prefixes=NESTED, **SMALL)),
        ("tree", Step([7, 7], [35, 35], custom=custom.tree(7, 35, "cpu"), **SMALL)),
    ],
)
def test_each_way_and_kiln_give_the_reference(way, step, monkeypatch):
    stand_in = SimpleNamespace(flash_attn_with_kvcache=attend, get_scheduler_metadata=dict)
    monkeypatch.setattr(with_fa3, "library", lambda: stand_in)
    step.check(getattr(with_fa3, way)(step), torch.float32)
    step.check(serving.PAGED(step), torch.float32)
    step.check(serving.SCHEDULED(step), torch.float32)


def test_shared_keys_lie_on_the_same_pages_and_count_once():
    step = Step([1] * 4, [64] * 4, prefixes=NESTED, **SMALL)
    k, v, table = step.pages(16)
    assert [len(column.unique()) for column in table.T] == [1, 1, 2, 4]
    assert step.kv_bytes() == k.nbytes + v.nbytes
    assert step.flops() == 4 * 4 * 32 * 4 * 64


def test_random_steps_keep_to_a_servers_limits_and_follow_their_seed():
    steps = [traffic.draw(random.Random(seed)) for seed in range(500)]
    assert steps[0] == traffic.draw(random.Random(0)) != steps[1]
    for q_lens, kv_lens, heads, kv_heads, dim in steps:
        assert heads % kv_heads == 0
        assert all(1 <= q <= kv <= traffic.CONTEXT for q, kv in zip(q_lens, kv_lens, strict=True))
        assert sum(kv_lens) * 4 * kv_heads * dim <= traffic.POOL_BYTES
        longer = [length > with_fa3.MOST_DRAFTS for length in q_lens]
        assert longer == sorted(longer)
        assert sum(longer) <= 4
        assert 0 < len(q_lens) <= 256 + sum(longer)
    assert max(len(step.q_lens) for step in steps) > 240
    assert max(max(step.kv_lens) for step in steps) == traffic.CONTEXT
