"""The groups of a server's work. Unless a row says otherwise: 32/8 heads of 128."""

import random
from collections.abc import Iterator
from itertools import product

import custom as own
import traffic
import with_fa3 as fa3
from batch import Contender
from results import UNSCHEDULED
from row import Row
from step import PAGE_SIZE, Prefix, Step
from with_kiln import Kiln

PAGED = Kiln("paged", PAGE_SIZE)
SCHEDULED = Kiln("paged", PAGE_SIZE, scheduled=True)
ONE_CALL: dict[str, Contender] = {"FA3 (one call)": fa3.whole, UNSCHEDULED: PAGED}


def uniform(count: int, queries: int, keys: int, heads: int = 32, kv_heads: int = 8) -> Step:
    return Step([queries] * count, [keys] * count, heads, kv_heads)


def label(step: Step) -> str:
    sizes = f"{len(step.q_lens)} x {step.q_lens[0]} on {step.kv_lens[0]}"
    return f"{sizes}, {step.heads}/{step.kv_heads}"


def extend() -> Iterator[Row]:
    """Short turns on long conversations."""
    turns, lengths = (17, 64, 256, 1024), (8192, 32768, 131072)
    for heads, count, queries, keys in product(((32, 8), (8, 1)), (1, 4), turns, lengths):
        step = uniform(count, queries, keys, *heads)
        yield Row(label(step), step, SCHEDULED, ONE_CALL)
    for queries in turns:
        step = uniform(2, queries, 32768)
        yield Row(f"{label(step)}, dense", step, Kiln("dense"), {"FA3": fa3.dense})
        step = uniform(2, queries, 32768)
        yield Row(f"{label(step)}, varlen", step, Kiln("varlen"), {"FA3": fa3.varlen})


def drafts() -> Iterator[Row]:
    """Speculative decoding, beside the one token that it should cost."""
    for heads, count in product(((32, 8), (64, 8), (64, 4)), (1, 8, 64)):
        for queries in 1, 2, 4, 8, 16, 32:
            step = uniform(count, queries, 6000, *heads)
            yield Row(label(step), step, SCHEDULED, ONE_CALL)
            if queries > 2:  # Two drafts make a chain either way.
                step = uniform(count, queries, 6000, *heads)
                step.custom = own.tree(queries, 6000, step.device)
                yield Row(f"{label(step)}, a tree", step, SCHEDULED, {"FA3 (two calls)": fa3.tree})


def prefix() -> Iterator[Row]:
    """Decodes with 320 keys of their own."""

    def row(name: str, count: int, *levels: tuple[int, int]) -> Row:
        """Each level has so many different prefixes, of so many keys."""
        prefixes, start = [], 0
        for different, keys in levels:
            size = count // different
            prefixes += [Prefix(i, i + size, start, start + keys) for i in range(0, count, size)]
            start += keys
        step = Step([1] * count, [start + 320] * count, prefixes=prefixes)
        peers = ONE_CALL | {"FA3 (cascade)": fa3.cascade}
        return Row(f"{count} sequences, {name}", step, SCHEDULED, peers)

    for count in 16, 64, 256:
        for keys in 1024, 8192, 32768:
            yield row(f"one prefix of {keys}", count, (1, keys))
        yield row("eight prefixes of 4096", count, (8, 4096))
        yield row("one of 4096, then eight of 2048", count, (1, 4096), (8, 2048))
        yield Row(
            f"{count} sequences, nothing shared", uniform(count, 1, 4416), SCHEDULED, ONE_CALL
        )


def steps(seed: int) -> Iterator[Row]:
    dice = random.Random(seed)
    for number in range(100):
        drawn = traffic.draw(dice)
        step = Step(*drawn, capacity=traffic.CONTEXT)
        peers = dict(ONE_CALL)
        if len(drawn.q_lens) > 1 and drawn.q_lens[-1] > fa3.MOST_DRAFTS:
            peers["FA3 (apart)"] = fa3.apart
        sizes = f"{len(drawn.q_lens)} sequences, {sum(drawn.q_lens)} on {sum(drawn.kv_lens)}"
        heads = f"{drawn.heads}/{drawn.kv_heads} D{drawn.dim}"
        yield Row(f"seed {seed} step {number}: {sizes}, {heads}", step, SCHEDULED, peers)
