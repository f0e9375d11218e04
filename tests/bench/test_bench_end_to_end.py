"""The rows of whole models, on a tiny one."""

import sys
from pathlib import Path

import pytest
import torch

sys.path.append(str(Path(__file__).parents[2] / "bench"))

from end_to_end import WORKLOADS, Workload, race, random_model
from supervisor import Plan
from tables import group_table

TINY = {
    "vocab_size": 99,
    "hidden_size": 64,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}


@pytest.mark.parametrize(
    "workload",
    [Workload(1, 20, 20), Workload(3, 5, 20, 4), Workload(3, 5, 20, 4, True, shared=300)],
    ids=Workload.name,
)
def test_a_row_has_kiln_its_peers_and_the_reason_for_a_gap(workload):
    model, attempts = random_model(TINY, torch.float32, "cpu"), []
    plan = Plan(["transformers"], peers=r"SDPA|FlashAttention \(2")
    result = race(model, 0, workload, plan, attempts.append)
    assert [attempt.contender for attempt in attempts] == ["Kiln", "SDPA", "FlashAttention (2)"]
    assert list(result["ratios"]) == ["SDPA"], result["not measured"]
    assert list(result["not measured"]) == ["FlashAttention (2)"]
    if workload.new_tokens > 1:
        assert result["tokens/s"] == pytest.approx(12 / result["us"] * 1e6)
    assert ("tokens/s" in group_table([result])) == (workload.new_tokens > 1)


def test_rows_have_names_of_their_own_and_prompts_of_their_lengths():
    assert len({workload.name() for workload in WORKLOADS}) == len(WORKLOADS)
    prompts = Workload(3, 2, 6, shared=5).prompts(99, 0)
    assert list(map(len, prompts)) == [7, 9, 11]
    assert len({tuple(prompt[:5]) for prompt in prompts}) == 1
