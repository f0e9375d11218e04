"""The latent, sparse, masked, wide and quantised rows at small sizes, with Kiln's drop-ins in place
of FlashMLA and FlashAttention-3."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

sys.path.append(str(Path(__file__).parents[2] / "bench"))

import frontier
import with_fa3
import with_flashmla
from batch import Beside
from listed import Listed
from step import Step

from kiln import flash_attn_interface, flash_mla


def decode(q, *arguments, descale_q=None, descale_k=None, **options):
    """SGLang's build has descales, for FP8 queries."""
    assert (q.itemsize == 1) == (descale_q == 1) == (descale_k == 1)
    assert "indices" not in options or q.shape[2] in (64, 128)
    return flash_mla.flash_mla_with_kvcache(q.bfloat16(), *arguments, **options)


@pytest.fixture(autouse=True)
def _stand_ins(monkeypatch):
    stand_in = SimpleNamespace(**vars(flash_mla) | {"flash_mla_with_kvcache": decode})
    monkeypatch.setattr(with_flashmla, "library", lambda: stand_in)
    monkeypatch.setattr(with_fa3, "library", lambda: flash_attn_interface)
    torch.manual_seed(0)


def shrunk(row):
    batch = row.batch
    count = min(len(batch.q_lens), 2)
    sizes = {"q_lens": [min(batch.q_lens[0], 20)] * count, "kv_lens": [300] * count}
    if isinstance(batch, Listed):
        sizes["entries"] = max(128 // batch.block, 2)
    return replace(row, batch=replace(batch, device="cpu", **sizes))


ROWS = {
    row.name: row
    for row in (
        *(shrunk(row) for row in frontier.latent() if row.name.startswith("16 x 2 on 6400, 64/")),
        *map(shrunk, (*frontier.sparse(), *frontier.quantised(), *frontier.wide())),
        *frontier.masks("cpu", 384),
    )
}
# Each shape has kernels to compile.
SOME = (
    "16 x 2 on 6400, 64/1",
    "DeepSeek V4, 64 x 1 on 32768, 64/1",
    "MiniMax M3, 1 x 3000 on 40000, 64/4",
    "1 x 384, 50% of the blocks of 64",
)


@pytest.mark.parametrize("name", ROWS if os.environ.get("KILN_TEST_ENGINES") == "all" else SOME)
def test_each_contender_gives_the_reference(name):
    row = ROWS[name]
    batch = row.batch
    batch.check(row.kiln(batch), batch.dtype)
    for peer, contender in row.peers.items():
        if isinstance(contender, Beside):
            contender(batch)  # Which checks itself.
        elif peer != "FlexAttention":  # It would take long to compile.
            batch.check(contender(batch), batch.kv_dtype or batch.dtype)


def test_a_yardstick_with_a_wrong_result_is_refused():
    step = Step([1], [40], device="cpu")
    wrong = Beside(frontier.in_bf16, lambda other: lambda: other.q)
    with pytest.raises(AssertionError, match="relative error"):
        wrong(step)


def test_only_listed_keys_count():
    sizes = {"heads": 4, "kv_heads": 2, "dim": 32, "list_heads": 2, "device": "cpu"}
    step = Listed([1] * 3, [100] * 3, entries=2, block=16, **sizes)
    keys = 3 * (16 + 100 % 16)  # A whole block, and the query's own.
    assert step.kv_bytes() == keys * 2 * 2 * 32 * 2
    assert step.flops() == keys * 4 * 4 * 32

    every = Listed([10], [30], entries=64, **sizes)
    dense = frontier.on_every_key(every)
    assert (every.kv_bytes(), every.flops()) == (dense.kv_bytes(), dense.flops())


def test_a_latent_counts_once_and_a_window_holds_the_latest_keys():
    step = Listed([2], [300], 8, entries=16, window=4, device="cpu", **frontier.LATENT)
    assert step.pools[0].lists[:, 0].tolist() == [[3, 2, 1, 0], [4, 3, 2, 1]]
    assert step.flops() == 2 * 8 * (576 + 512) * 2 * (16 + 4)
    assert step.token_bytes() == 576 * 2
