"""The rows of each group. Unless one says otherwise: bf16, 32/8 heads of 128, causal."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import activations
import custom as own
import frontier
import serving
import short
import torch
import with_fa3 as fa3
import with_flashinfer as flashinfer
import with_pytorch as pytorch
from batch import FP8, Batch, Contender, Run
from row import Row
from serving import PAGED
from torch import Tensor
from with_kiln import Kiln

SIZES = [(16, 1024), (4, 4096), (1, 16384)]
HEADS = {64: 64, 128: 32, 256: 16}
DENSE = Kiln()
DENSE_PEERS: dict[str, Contender] = {"cuDNN": pytorch.cudnn, "FA3": fa3.dense}


def prefill(count: int, length: int, dim: int = 128, **options: Any) -> Batch:
    return Batch([length] * count, [length] * count, heads=HEADS[dim], dim=dim, **options)


def label(batch: Batch) -> str:
    mask = "causal" if batch.causal else "full"
    return f"D{batch.dim} {len(batch.q_lens)} x {batch.kv_lens[0]} {mask}"


def in_bf16(contender: Contender) -> Contender:
    return lambda batch: contender(batch.in_bf16())


def apart(first: Contender, rest: Contender) -> Contender:
    """One call for the first sequence, and one for the others."""

    def prepare(batch: Batch) -> Run:
        runs = first(batch.part(0, 1)), rest(batch.part(1, len(batch.q_lens)))
        return lambda: tuple(out for run in runs if isinstance(out := run(), Tensor))

    return prepare


def dense() -> Iterator[Row]:
    for dim, size, causal in product(HEADS, SIZES, (False, True)):
        batch = prefill(*size, dim, causal=causal)
        yield Row(label(batch), batch, DENSE, DENSE_PEERS | {"FlashInfer": flashinfer.ragged})
    for count, length in SIZES:  # MLA's prompts, with a K and V for each head.
        lengths = [length] * count
        batch = Batch(lengths, lengths, heads=32, kv_heads=32, dim=192, v_dim=128)
        yield Row(f"D192/128 {count} x {length} causal, 32/32 heads", batch, DENSE, DENSE_PEERS)


def logits() -> Iterator[Row]:
    """N(0, 1) is the easy case for an optimistic softmax."""
    for dim in 64, 128:
        for gain in 1, 4, 16, 64:
            batch = prefill(2, 6000, dim, gain=gain)
            yield Row(f"{label(batch)}, logits x{gain}", batch, DENSE, DENSE_PEERS)
        for gain in 1, 16:
            batch = prefill(2, 6000, dim, gain=gain, dtype=torch.float16)
            yield Row(
                f"{label(batch)}, fp16, logits x{gain}", batch, DENSE, {"cuDNN": pytorch.cudnn}
            )
        batch = prefill(2, 6000, dim, first_key_logit=16)
        yield Row(f"{label(batch)}, a sink in the first key", batch, DENSE, DENSE_PEERS)
    batch = activations.recorded(16)
    yield Row(f"{label(batch)}, 9/3 heads of SmolLM2", batch, DENSE, DENSE_PEERS)


def tile() -> Iterator[Row]:
    """The kernel of the GPUs that lack Hopper's instructions."""
    for dim, size, causal in product(HEADS, SIZES, (False, True)):
        batch = prefill(*size, dim, causal=causal)
        yield Row(label(batch), batch, Kiln(prefill="tile"), {"FlashAttention-2": pytorch.flash})


def varlen() -> Iterator[Row]:
    dice = random.Random(0)
    uniform: list[int] = []
    while (room := 16384 - sum(uniform)) > 0:
        uniform.append(min(dice.randint(64, 2048), room))
    peers: dict[str, Contender] = {
        "FlashInfer": flashinfer.ragged,
        "FlashAttention-2": pytorch.flash_varlen,
        "FA3": fa3.varlen,
    }
    for name, lengths in (("64 to 2048", uniform), ("8192 and 64 x 128", [8192] + [128] * 64)):
        yield Row(name, Batch(lengths, lengths), Kiln("varlen"), peers)


def paged() -> Iterator[Row]:
    for page_size, dim, size in product((16, 256, 1), HEADS, SIZES):
        batch = prefill(*size, dim)
        peers: dict[str, Contender] = {
            "FlashInfer": partial(flashinfer.paged_prefill, page_size=page_size),
            "FA3": partial(fa3.whole, page_size=page_size),
            "Kiln's dense": DENSE,
        }
        if page_size == 16:
            peers["cuDNN's dense"] = pytorch.cudnn
        yield Row(f"{label(batch)}, pages of {page_size}", batch, Kiln("paged", page_size), peers)
    batch = Batch([512] * 8, [4608] * 8, appends=True, rotation="neox")
    yield Row(
        "8 x (4096 + 512), append and RoPE", batch, PAGED, {"FlashInfer": flashinfer.paged_prefill}
    )


def decode() -> Iterator[Row]:
    def row(name: str, batch: Batch, peers: dict[str, Contender]) -> Row:
        peers["FlashInfer (FA2)"] = flashinfer.decode
        peers["FlashInfer (XQA)"] = flashinfer.xqa
        if batch.kv_dtype is None:
            peers["FA3"] = fa3.whole
            peers["FlashInfer (persistent)"] = flashinfer.persistent
        if (batch.kv_dtype, batch.kv_heads, batch.q_lens[0]) == (None, 8, 1):
            peers["FlashInfer (CUDA cores)"] = partial(flashinfer.decode, tensor_cores=False)
        return Row(name, batch, PAGED, peers, bound_by_memory=True)

    large = [(1, 131072), (16, 8192), (64, 4096), (256, 1024)]
    for count, length in (1, 4096), *large:
        batch = Batch([1] * count, [length] * count)
        yield row(f"{count} x {length}", batch, {"cuDNN": pytorch.cudnn})
    batch = Batch([1] * 64, [8192] * 64, kv_heads=2)
    yield row("64 x 8192, 32/2 heads", batch, {"cuDNN": pytorch.cudnn})
    dice = random.Random(0)
    batch = Batch([1] * 64, [dice.randint(128, 8192) for _ in range(64)])
    # On ragged lengths PyTorch builds cuDNN's graph at every call, so its kernel cannot be timed.
    yield row("64 x (128 to 8192)", batch, {"FlashAttention-2": pytorch.flash_varlen})
    batch = Batch([4] * 64, [4096] * 64)
    yield row("64 x 4096, 4 queries", batch, {"cuDNN": pytorch.cudnn_speculative})
    for count, length in (1, 32768), (16, 8192):
        batch = Batch([1] * count, [length] * count)
        name = f"{count} x {length}, not paged"
        yield Row(name, batch, DENSE, {"cuDNN": pytorch.cudnn}, bound_by_memory=True)
    for count, length in large:
        batch = Batch([1] * count, [length] * count, kv_dtype=FP8)
        yield row(f"{count} x {length}, FP8 cache", batch, {"bf16": in_bf16(PAGED)})


def mixed() -> Iterator[Row]:
    peers: dict[str, Contender] = {
        "two calls": apart(PAGED, PAGED),
        "FlashInfer (persistent)": flashinfer.persistent,
        "FlashInfer (FA3)": flashinfer.paged_prefill,
        "FlashInfer (FA2)": partial(flashinfer.paged_prefill, backend="fa2"),
        "FlashInfer (FA3, then FA2)": apart(flashinfer.paged_prefill, flashinfer.decode),
        "FlashInfer (FA3, then XQA)": apart(flashinfer.paged_prefill, flashinfer.xqa),
    }
    yield Row("2048 and 63 decodes at 4096", Batch([2048] + [1] * 63, [4096] * 64), PAGED, peers)


def variants() -> Iterator[Row]:
    peers: dict[str, Contender] = {"FlexAttention": pytorch.flex, "FlashInfer": flashinfer.ragged}
    for name, batch in (
        ("window 1024", prefill(4, 4096, left=1023)),
        ("softcap 50", prefill(4, 4096, 256, softcap=50.0)),
        ("sinks, window 128", prefill(4, 4096, 64, left=127, sinks=True)),
    ):
        yield Row(f"{label(batch)}, {name}", batch, DENSE, peers)


def custom(device: str = "cuda") -> Iterator[Row]:
    """Variants that the user writes."""
    peers: dict[str, Contender] = {"FlexAttention": pytorch.flex}
    for name, causal, variant in (
        ("documents", True, own.documents(4096, device, bounded=True)),
        ("documents, with no bound", True, own.documents(4096, device, bounded=False)),
        ("prefix-LM of 1024", False, own.prefix_lm(1024)),
        ("relative bias", True, own.relative_bias(32, 128, device)),
    ):
        batch = prefill(4, 4096, causal=causal, custom=variant, device=device)
        yield Row(f"4 x 4096, {name}", batch, DENSE, peers)
    batch = Batch([16] * 64, [4096] * 64, custom=own.tree(16, 4096, device), device=device)
    yield Row("64 x 4096, a tree of 16", batch, PAGED, peers)


def fp8() -> Iterator[Row]:
    def row(batch: Batch, values: str = "") -> Row:
        peers: dict[str, Contender] = {"bf16": in_bf16(DENSE), "FlashInfer": flashinfer.ragged}
        if fa3.runs(batch):
            peers["FA3"] = fa3.dense
        return Row(label(batch) + values, batch, DENSE, peers)

    for dim, causal in product((128, 256), (False, True)):
        yield row(prefill(1, 16384, dim, causal=causal, dtype=FP8))
    for gain in 1, 4:
        yield row(prefill(2, 6000, gain=gain, dtype=FP8), f", logits x{gain}")
    for dim in 64, 128:
        yield row(activations.recorded(16, dim, FP8), ", 9/3 heads of SmolLM2")


def cpu() -> Iterator[Row]:
    peers: dict[str, Contender] = {"SDPA": pytorch.flash}
    for name, dtype in ("fp32", torch.float32), ("bf16", torch.bfloat16):
        batch = prefill(1, 1024, dtype=dtype, device="cpu")
        yield Row(f"{label(batch)}, {name}", batch, DENSE, peers)
        batch = Batch([1] * 4, [8192] * 4, dtype=dtype, device="cpu")
        yield Row(f"decode 4 x 8192, {name}", batch, PAGED, peers, bound_by_memory=True)


def rows_of(group: str, seed: int) -> Iterator[Row]:
    if group == "steps":
        return serving.steps(seed)
    groups: list[Callable[[], Iterator[Row]]] = [
        *(serving.extend, serving.drafts, serving.prefix, short.short, short.small),
        *(frontier.latent, frontier.sparse, frontier.quantised, frontier.masks, frontier.wide),
        *(dense, logits, tile, varlen, paged, decode, mixed, variants, custom, fp8, cpu),
    ]
    return next(each for each in groups if each.__name__ == group)()
