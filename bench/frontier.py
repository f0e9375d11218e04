"""The groups of the largest open models' attention: latent, sparse, wide and quantised."""

from collections.abc import Iterator
from dataclasses import fields, replace
from itertools import product
from typing import Any

import custom as own
import stored
import with_fa3 as fa3
import with_flashmla as flashmla
import with_pytorch as pytorch
from batch import FP8, Batch, Beside, Contender
from listed import Listed
from row import Row
from serving import PAGED, SCHEDULED, label, uniform
from step import Step
from with_kiln import Kiln

LATENT_PAGE = 64
LATENT: dict[str, Any] = {"kv_heads": 1, "dim": 576, "latent": 512, "page_size": LATENT_PAGE}
NO_ROPE = LATENT | {"dim": 512}

SPARSE_MODELS: dict[str, tuple[dict[str, Any], stored.Record | None]] = {
    "DeepSeek V3.2": (LATENT | {"heads": 128, "entries": 2048}, stored.DEEPSEEK_V32),
    "GLM-5": (LATENT | {"heads": 64, "entries": 2048}, stored.DEEPSEEK_V32),
    "GLM-5.3-Flash": (NO_ROPE | {"heads": 64, "entries": 2176}, None),
    "DeepSeek V4": (
        NO_ROPE | {"heads": 64, "entries": 512, "window": 128, "sinks": True},
        stored.DEEPSEEK_V4,
    ),
    "Qwen3.8-Flash-Next": (
        {"heads": 24, "kv_heads": 2, "dim": 256, "entries": 512, "block": 4},
        None,
    ),
    "MiniMax M3": (
        {"heads": 64, "kv_heads": 4, "list_heads": 4, "entries": 16, "block": 128},
        None,
    ),
    "MiniCPM4": ({"heads": 32, "kv_heads": 2, "list_heads": 2, "entries": 64, "block": 64}, None),
}
"""Each one's `Listed`, and the record from which it decodes."""


def in_bf16(step: Batch) -> Batch:
    assert isinstance(step, Step)
    return replace(step, kv_dtype=None, record=None)


def on_every_key(step: Batch) -> Batch:
    return Step(**{field.name: getattr(step, field.name) for field in fields(Step)})


def without_mask(batch: Batch) -> Batch:
    return replace(batch, custom=None)


def half_as_wide(batch: Batch) -> Batch:
    """With twice the heads, and so the same FLOPs and bytes."""
    return replace(batch, heads=2 * batch.heads, kv_heads=2 * batch.kv_heads, dim=batch.dim // 2)


def latent() -> Iterator[Row]:
    kiln = Kiln("paged", LATENT_PAGE, scheduled=True)
    sizes = product((None, FP8), (8, 16, 32, 64, 128), (1, 2, 4), (1, 16, 128))
    for kv_dtype, heads, queries, count in sizes:
        step = Step([queries] * count, [6400] * count, heads, kv_dtype=kv_dtype, **LATENT)
        peers: dict[str, Contender] = {"FlashMLA": flashmla.dense}
        peers |= {"bf16": Beside(in_bf16, kiln)} if kv_dtype else {"FA3": fa3.paged}
        yield Row(label(step) + (", FP8 cache" if kv_dtype else ""), step, kiln, peers)


def sparse() -> Iterator[Row]:
    sizes = (64, 1, 32768), (1, 3000, 40000)
    for name, (count, queries, keys), ranks in product(SPARSE_MODELS, sizes, (1, 8)):
        model, record = SPARSE_MODELS[name]
        share = {
            part: max(model.get(part, 1) // ranks, 1)
            for part in ("heads", "kv_heads", "list_heads")
        }
        lengths = [queries] * count, [keys] * count
        step = Listed(*lengths, record=record if queries == 1 else None, **model | share)
        kiln = Kiln("paged", step.page_size)
        peers: dict[str, Contender]
        if step.latent:
            peers = {"FlashMLA": flashmla.sparse_decode if step.record else flashmla.sparse_prefill}
        else:
            peers = {"every key": Beside(on_every_key, SCHEDULED)}
        yield Row(f"{name}, {label(step)}", step, kiln, peers)


def masks(device: str = "cuda", length: int = 16384) -> Iterator[Row]:
    def row(name: str, mask: own.Custom, block: int, causal: bool = False) -> Row:
        batch = Batch([length], [length], causal=causal, custom=mask, device=device)
        peers: dict[str, Contender] = {"no mask": Beside(without_mask, Kiln())}
        if block == 128:  # The size of FlexAttention's own.
            peers |= {"FlexAttention": pytorch.flex, "map on the clock": Kiln()}
        return Row(f"1 x {length}, {name}", batch, Kiln(mapped=block), peers)

    for block, percent in product((128, 64), (10, 25, 50)):
        mask = own.random_blocks(length, block, percent / 100, device)
        yield row(f"{percent}% of the blocks of {block}", mask, block)
    yield row("causal documents", own.documents(length, device, bounded=False), 128, causal=True)


def wide() -> Iterator[Row]:
    for kiln, (count, length) in product((Kiln(), PAGED), ((8, 1024), (1, 6000), (1, 16384))):
        batch = Batch([length] * count, [length] * count, heads=32, kv_heads=4, dim=512)
        peers: dict[str, Contender] = {"D256": Beside(half_as_wide, kiln)}
        yield Row(f"D512 {count} x {length}, {kiln.topology}", batch, kiln, peers)


def quantised() -> Iterator[Row]:
    caches: dict[str, dict[str, Any]] = {
        "FP8": {"kv_dtype": FP8},
        "FP8 by token and head": {"record": stored.FP8_PER_TOKEN},
        "INT8 by token and head": {"record": stored.INT8_PER_TOKEN},
        "NVFP4": {"record": stored.NVFP4},
    }
    peers: dict[str, Contender] = {"bf16": Beside(in_bf16, SCHEDULED)}
    for name, (count, keys) in product(caches, ((1, 131072), (24, 12000), (64, 16384))):
        step = replace(uniform(count, 1, keys), **caches[name])
        yield Row(f"{label(step)}, {name}", step, SCHEDULED, peers)
