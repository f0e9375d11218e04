"""The cliff search and the short groups. A GPU's path runs on the CPU, on a fixed clock."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

sys.path.append(str(Path(__file__).parents[2] / "bench"))

import contest
import findings
import measure
import short
import with_fa3
import with_pytorch
from drawn import CACHES, row_of
from draws import CPU, GPU, Draw, draw
from step import Step
from supervisor import Attempt, Plan

import kiln
from kiln import flash_attn_interface

FAKE_GPU = "cpu:0"
"""PyTorch takes it for the CPU, and the benchmarks do not."""
SECONDS, READ_RATE = 1e-3, 1e9
WINDOWED = Draw(
    *("paged", "extend", "bf16", 4, 2, 64, 64),
    **{"page_size": 5, "causal": False, "left": 9, "right": 2, "flags": ["schedule", "lse"]},
    **{"q_lens": [3, 20], "kv_lens": [50, 31]},
)


@pytest.fixture
def race(monkeypatch):
    def graph(calls):
        return lambda: [call() for call in calls]

    def clock(work, count):
        return SECONDS * (len(results) if isinstance(results := work(), list) else 1)

    monkeypatch.setattr(measure, "graph", graph)
    monkeypatch.setattr(measure, "gpu_seconds", clock)
    monkeypatch.setattr(measure, "machine", str)
    monkeypatch.setattr(measure, "read_rate", lambda device: READ_RATE)
    monkeypatch.setattr(measure, "flop_rate", lambda device, dtype: 1e15)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(with_fa3, "library", lambda: flash_attn_interface)

    def run(*rows):
        reports = []
        with torch.no_grad():  # The contest turns gradients off for good.
            contest.run_rows(
                Plan([]), [("cliffs", *each) for each in enumerate(rows)], reports.append
            )
        return [report for report in reports if not isinstance(report, Attempt)]

    return run


def test_draws_follow_their_seed_and_differ_between_devices_only_in_lengths():
    assert draw(1, 5, GPU) == draw(1, 5, GPU) != draw(2, 5, GPU)
    traits = set()
    for number in range(1000):
        large, small = draw(2, number, GPU), draw(2, number, CPU)
        assert replace(large, q_lens=small.q_lens, kv_lens=small.kv_lens) == small
        assert sum(large.q_lens) <= GPU.queries
        assert sum(large.kv_lens) * large.kv_heads * (large.dim + large.v_dim) <= GPU.elements
        assert large.topology != "dense" or "ragged" not in large.traits()
        traits |= large.traits()
    assert traits > {*CACHES, "tree", "lists", "pages of 1", "dims of no multiple of 8"} - {""}


def test_a_name_says_what_is_drawn():
    assert WINDOWED.name() == (
        "extend 2 x (3 to 20) on (31 to 50), 4/2 D64, paged by 5, bf16, not causal, schedule, lse, "
        "window (9, 2)"
    )


def test_a_search_outlives_a_refusal_and_a_wrong_result(race):
    refused = row_of("refused", replace(WINDOWED, heads=3), FAKE_GPU)
    wrong, right = (row_of(name, WINDOWED, FAKE_GPU) for name in ("wrong", "right"))
    wrong.batch.sees = lambda query, key, cached: key >= 0
    results = race(refused, wrong, right)
    assert "must be a multiple of kv_heads" in results[0]["not measured"]["Kiln"]
    assert "relative error" in results[1]["not measured"]["Kiln"]

    assert (results[2]["ratios"], results[2]["not measured"]) == ({"FA3": 1}, {})
    assert results[2]["us"] == results[2]["us to schedule"] == pytest.approx(SECONDS * 1e6)
    moved = (12 + 29) * 2 * 128 * 2 + 23 * 4 * 128 * 2  # The keys in a window, q and the result.
    assert results[2]["% of the limit"] == pytest.approx(100 * (moved / READ_RATE + 5e-6) / SECONDS)
    summary = findings.summary(results, dict.fromkeys(range(3), WINDOWED.traits()), 5)
    assert "FAILED  refused: Error" in summary
    assert summary.endswith(
        "2 failed and 1 took over 50 µs. Of those, 1 are under 40% of the limit."
    )


def test_features_combine_and_are_all_compiled_ahead():
    features = {"cache": "INT8 by token", "rope": "interleaved", "variant": "relative bias"}
    call = replace(WINDOWED, flags=["append", "ALiBi", "softcap", "sinks"], **features)
    row = row_of("", call, "cpu")
    assert not row.peers
    row.kiln.compile(row.batch)
    compiles = kiln.stats()["compiles"]
    run = row.kiln(row.batch)
    for _ in range(2):  # An append can be repeated.
        row.batch.check(run, torch.bfloat16)
    assert kiln.stats()["compiles"] == compiles


def test_only_visible_pairs_count():
    step = Step([4], [20], 2, 1, 16, v_dim=8, causal=False, left=5, right=1, device="cpu")
    assert step.flops() == 2 * 2 * (16 + 8) * (7 + 7 + 7 + 6)
    assert step.kv_bytes() == (5 + 4) * (16 + 8) * 2


def test_a_trait_that_only_comes_along_is_not_blamed():
    draws = [({"odd", "paged"}, True)] * 4 + [({"paged"}, False)] * 2 + [({"dense"}, False)] * 9
    draws += [({"dense", "lists"}, True)] * 2
    assert findings.suspects(draws) == [("odd", 4, 4), ("lists", 2, 2)]
    assert findings.suspects([]) == []


def test_short_rows_have_names_of_their_own_and_only_peers_that_take_them():
    rows = [*short.short(), *short.small()]
    peers = {row.name: list(row.peers) for row in rows}
    assert len(peers) == len(rows)
    assert peers["ViT-B, 64 x 197, varlen"] == ["cuDNN", "FA3"]
    assert peers["SigLIP, 8 x 729, dense"] == ["cuDNN"]
    assert peers["BERT, 32 x (64 to 1024), varlen"] == ["FA3"]
    assert not with_pytorch.sdpa_runs(Step([4], [20])), "SDPA aligns a causal mask otherwise"
