"""The README's chart: a bar for each of the main comparisons."""

import re
from html import escape
from math import log2
from statistics import geometric_mean
from typing import NamedTuple

from results import Result
from tables import times

WIDTH, TOP, PITCH = 760, 52, 22
PARITY, OCTAVE = 490, 180
"""Where 1x lies, and how far from it 2x does."""
FASTER, SLOWER, INK, GRID = "#3b82c4", "#d9763c", "#24292f", "#d0d7de"


class Comparison(NamedTuple):
    title: str
    group: str
    peer: str
    rows: str = ""
    """A pattern for their names."""

    def ratios(self, results: list[Result]) -> list[float]:
        """Of the rows in which both Kiln and the peer were measured."""
        return [
            result["ratios"][self.peer]
            for result in results
            if result["group"] == self.group
            and re.search(self.rows, result["row"])
            and self.peer in result["ratios"]
        ]


COMPARISONS = (
    Comparison("Random steps", "steps", "FA3"),
    Comparison("Extend", "extend", "FA3"),
    Comparison("Drafts", "drafts", "FA3"),
    Comparison("Shared prefix", "prefix", "FA3"),
    Comparison("Latent decode", "latent", "FlashMLA", "/1$"),
    Comparison("Latent, FP8 cache", "latent", "FlashMLA", "FP8"),
    Comparison("Sparse", "sparse", "FlashMLA"),
    Comparison("Short sequences", "short", "cuDNN"),
    Comparison("Small decode", "small", "cuDNN"),
    Comparison("Dense", "dense", "FA3"),
    Comparison("Dense", "dense", "cuDNN"),
    Comparison("Dense", "dense", "FlashInfer"),
    Comparison("Dense, logits x16", "logits", "FA3", "x16$"),
    Comparison("Varlen", "varlen", "FA3"),
    Comparison("Varlen", "varlen", "FlashInfer"),
    Comparison("Paged prefill", "paged", "FA3"),
    Comparison("Paged prefill", "paged", "FlashInfer"),
    Comparison("Pages of 16", "paged", "cuDNN's dense", "pages of 16$"),
    Comparison("Pages of 1", "paged", "Kiln's dense", "pages of 1$"),
    Comparison("Decode", "decode", "FA3"),
    Comparison("Decode", "decode", "cuDNN"),
    Comparison("Decode", "decode", "FlashInfer"),
    Comparison("Decode, 1 x 4096", "decode", "cuDNN", "^1 x 4096$"),
    Comparison("Decode, FP8 cache", "decode", "bf16"),
    Comparison("Mixed", "mixed", "two calls"),
    Comparison("Mixed", "mixed", "FlashInfer"),
    Comparison("Variants", "variants", "FlexAttention"),
    Comparison("A user's variants", "custom", "FlexAttention"),
    Comparison("Block masks", "masks", "FlexAttention"),
    Comparison("Native FP8", "fp8", "bf16"),
    Comparison("transformers", "transformers", "SDPA"),
    Comparison("CPU prefill, fp32", "cpu", "SDPA", "causal, fp32"),
    Comparison("CPU prefill, bf16", "cpu", "SDPA", "causal, bf16"),
    Comparison("CPU decode", "cpu", "SDPA", "decode"),
    Comparison("First result", "jit", "cuDNN", "empty caches"),
    Comparison("First result", "jit", "FlexAttention", "empty caches"),
    Comparison("First result", "jit", "FlashInfer", "empty caches"),
    Comparison("Launch", "jit", "cuLaunchKernel"),
    Comparison("Python call", "jit", "SDPA"),
)


def chart(results: list[Result]) -> str:
    bars = {
        f"{each.title} against {each.peer}": ratios
        for each in COMPARISONS
        if (ratios := each.ratios(results))
    }
    bottom = TOP + PITCH * len(bars)
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        _text(12, 20, "Kiln's speed over its peer's: geometric mean, and the range of the rows"),
    ]
    for tick in 0.5, 0.75, 1, 1.25, 1.5, 2:
        parts.append(_line(_x(tick), TOP, _x(tick), bottom, INK if tick == 1 else GRID))
        parts.append(_text(_x(tick), TOP - 6, f"{tick:g}x" + "+" * (tick == 2), "middle"))
    for index, (title, ratios) in enumerate(bars.items()):
        y, mean = TOP + PITCH * (index + 0.5), geometric_mean(ratios)
        left, right = sorted((PARITY, _x(mean)))
        parts += [
            _text(_x(0.5) - 12, y + 4, title, "end"),
            f'<rect x="{left}" y="{y - 7}" width="{right - left}" height="14" '
            f'fill="{FASTER if mean >= 1 else SLOWER}"/>',
            _line(_x(min(ratios)), y, _x(max(ratios)), y, INK),
            _text(WIDTH - 24, y + 4, times(mean), "end"),
        ]
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 12}" '
        f'font-family="sans-serif" font-size="13" fill="{INK}">'
    )
    return "\n".join([head, *parts, "</svg>\n"])


def _x(ratio: float) -> int:
    """On a logarithmic axis that stops at a factor of two."""
    return round(PARITY + OCTAVE * min(max(log2(ratio), -1), 1))


def _line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" stroke="{colour}"/>'


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text, quote=False)}</text>'
