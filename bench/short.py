"""The groups of calls so brief that their ramps count."""

import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import with_fa3 as fa3
import with_pytorch as pytorch
from batch import Contender
from row import Row
from serving import ONE_CALL, SCHEDULED, label, uniform
from step import Step
from with_kiln import Kiln

ENCODERS = [
    ("BERT", 16, 64, [(256, 64), (256, 128), (8, 128), (32, 512), (16, 1024)]),
    ("ViT-B", 12, 64, [(1, 197), (64, 197)]),
    ("CLIP ViT-L", 16, 64, [(8, 577)]),
    ("SigLIP", 16, 72, [(8, 729)]),
    ("Qwen2.5-VL", 16, 80, [(64, 64), (4, 1024)]),
]
"""Each one's heads and head dim, and its counts and lengths of sequences."""


def short() -> Iterator[Row]:
    """Short prompts, encoders and vision towers."""

    def row(name: str, step: Step, varlen: bool = False) -> Row:
        peers: dict[str, Contender] = {}
        if pytorch.sdpa_runs(step):
            peers["cuDNN"] = pytorch.cudnn
        if fa3.runs(step):
            peers["FA3"] = fa3.varlen if varlen else fa3.dense
        kiln = Kiln("varlen" if varlen else "dense")
        return Row(f"{name}, {kiln.topology}", step, kiln, peers)

    for heads, length in product(((32, 8), (4, 1)), (128, 256, 512, 1024, 2048)):
        step = uniform(1, length, length, *heads)
        yield row(f"1 x {length} causal, {step.heads}/{step.kv_heads}", step)

    def encoded(lengths: list[int], heads: int, dim: int) -> Step:
        return Step(lengths, lengths, heads, heads, dim, causal=False)

    for model, count_of_heads, dim, sizes in ENCODERS:
        for (count, length), varlen in product(sizes, (False, True)):
            step = encoded([length] * count, count_of_heads, dim)
            yield row(f"{model}, {count} x {length}", step, varlen)
    dice = random.Random(0)
    for count, longest in (128, 256), (32, 1024):
        step = encoded([dice.randint(64, longest) for _ in range(count)], 16, 64)
        yield row(f"BERT, {count} x (64 to {longest})", step, varlen=True)


def small() -> Iterator[Row]:
    """Decodes of small batches, on short contexts."""
    sizes = (1, 256), (1, 1024), (1, 6000), (4, 512), (4, 4096), (16, 256), (16, 2048), (64, 512)
    paged: dict[str, Contender] = {"cuDNN": pytorch.cudnn, **ONE_CALL}
    for heads, (count, keys) in product(((32, 8), (28, 4), (8, 1)), sizes):
        step = uniform(count, 1, keys, *heads)
        yield Row(label(step), step, SCHEDULED, paged)
    for keys in 256, 1024, 6000:
        step = uniform(1, 1, keys)
        peers: dict[str, Contender] = {"cuDNN": pytorch.cudnn, "FA3": fa3.dense}
        yield Row(f"{label(step)}, dense", step, Kiln("dense"), peers)
    for count, keys in (1, 1024), (4, 512), (16, 2048):
        step = replace(uniform(count, 1, keys), capacity=131072)
        yield Row(f"{label(step)}, a wide table", step, SCHEDULED, paged)
        step = uniform(count, 1, keys)
        yield Row(f"{label(step)}, interrupted", step, SCHEDULED, paged, interrupted=True)
