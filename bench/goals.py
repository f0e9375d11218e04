"""The ratios that Kiln aims for, and how near some results come."""

import re
from statistics import geometric_mean
from typing import NamedTuple

from results import Result


class Goal(NamedTuple):
    title: str
    group: str
    peer: str
    ratio: float
    rows: str = ""
    """A pattern for their names."""
    every_row: bool = False
    """Else the geometric mean must reach the ratio."""


GOALS = (
    Goal("Dense", "dense", "cuDNN", 1.12),
    Goal("Dense", "dense", "cuDNN", 0.97, every_row=True),
    Goal("Dense", "dense", "FlashInfer", 1.0),
    Goal("Varlen", "varlen", "FlashInfer", 1.1),
    Goal("Paged prefill", "paged", "FlashInfer", 1.1),
    Goal("Pages of 16", "paged", "cuDNN's dense", 1.1, "pages of 16$"),
    Goal("Pages of 1", "paged", "Kiln's dense", 0.8, "pages of 1$"),
    Goal("Decode", "decode", "cuDNN", 1.0, every_row=True),
    Goal("Decode", "decode", "FlashInfer", 1.05, every_row=True),
    Goal("Decode, 1 x 4096", "decode", "cuDNN", 1.25, "^1 x 4096$"),
    Goal("Decode, FP8 cache", "decode", "bf16", 1.7, every_row=True),
    Goal("Mixed", "mixed", "two calls", 1.0),
    Goal("Mixed", "mixed", "FlashInfer", 1.2),
    Goal("Variants", "variants", "FlexAttention", 1.5),
    Goal("A user's variants", "custom", "FlexAttention", 1.3),
    Goal("Native FP8", "fp8", "bf16", 1.4),
    Goal("CPU prefill, fp32", "cpu", "SDPA", 1.3, "causal, fp32"),
    Goal("CPU prefill, bf16", "cpu", "SDPA", 2.0, "causal, bf16"),
    Goal("CPU decode", "cpu", "SDPA", 1.3, "decode", every_row=True),
    Goal("First result", "jit", "FlexAttention", 2.0, "empty caches"),
    Goal("First result", "jit", "FlashInfer", 10.0, "empty caches"),
    Goal("Launch", "jit", "cuLaunchKernel", 1 / 1.5),
    Goal("Python call", "jit", "SDPA", 1.0),
)


class Standing(NamedTuple):
    goal: Goal
    ratios: list[float]
    missing: int
    """The rows in which Kiln or the peer could not be measured."""

    @property
    def reached(self) -> float:
        return min(self.ratios) if self.goal.every_row else geometric_mean(self.ratios)

    @property
    def verdict(self) -> str:
        if not self.ratios:
            return "not measured"
        verdict = "met" if self.reached >= self.goal.ratio else "missed"
        count = len(self.ratios)
        return f"{verdict}, on {count} of {count + self.missing} rows" if self.missing else verdict


def standings(results: list[Result]) -> list[Standing]:
    """Of the goals that these results bear on."""
    found = []
    for goal in GOALS:
        ratios, missing = [], 0
        for result in results:
            if result["group"] != goal.group or not re.search(goal.rows, result["row"]):
                continue
            if goal.peer in result["ratios"]:
                ratios.append(result["ratios"][goal.peer])
            elif goal.peer in result["peers"]:
                missing += 1
        if ratios or missing:
            found.append(Standing(goal, ratios, missing))
    return found
