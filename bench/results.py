"""What is measured of a row, and the JSON file that collects the rows of any number of runs."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("KILN_BUILD_DIR", ROOT / "build"))
PUBLISHED = ROOT / "docs/performance.json"
GROUPS = (
    "steps",
    "extend",
    "drafts",
    "prefix",
    "latent",
    "sparse",
    "quantised",
    "short",
    "small",
    "dense",
    "logits",
    "tile",
    "varlen",
    "paged",
    "decode",
    "mixed",
    "variants",
    "custom",
    "masks",
    "wide",
    "fp8",
    "transformers",
    "cpu",
    "jit",
)
MEASURES = (
    "us",
    "TFLOP/s",
    "GB/s",
    "tokens/s",
    "% of a copy",
    "% of a read",
    "% of the FMA rate",
    "% of the limit",
    "us to schedule",
)
UNSCHEDULED = "no schedule"
"""Kiln without one, which races as a peer does."""

Result = dict[str, Any]
"""One row. docs/performance.md lists the fields."""


def peer_of(contender: str) -> str:
    """The peer of "FlashInfer (XQA)" is "FlashInfer"."""
    return contender.partition(" (")[0]


def new_result(group: str, place: int, row: str, machine: str, rivals: Iterable[str]) -> Result:
    """Each peer of `rivals` either gets a ratio or counts as not measured."""
    return {
        "group": group,
        "place": place,
        "row": row,
        "machine": machine,
        "peers": list(dict.fromkeys(map(peer_of, rivals))),
        "ratios": {},
        "back ends": {},
        "not measured": {},
    }


def add_times(result: Result, seconds: dict[str, float]) -> None:
    """Takes the times of Kiln, and of at most one back end of each peer."""
    own = seconds["Kiln"]
    result["us"] = own * 1e6
    for contender, time in seconds.items():
        peer = peer_of(contender)
        if peer != "Kiln":
            result["ratios"][peer] = time / own
        if peer != contender:
            result["back ends"][peer] = contender[len(peer) + 2 : -1]


def reason(error: BaseException) -> str:
    """One short line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:200]


def load(path: Path) -> list[Result]:
    return list(json.loads(path.read_text()))


def _identity(result: Result) -> tuple[str, object]:
    """A random step is another for each seed, and takes the place of the last one's."""
    return result["group"], result["place" if result["group"] == "steps" else "row"]


def merge(path: Path, new: Iterable[Result]) -> list[Result]:
    """Adds rows to a file. One replaces its namesake whole, since ratios hold only within a run."""
    old = load(path) if path.exists() else []
    rows = {_identity(result): result for result in (*old, *new)}
    merged = sorted(rows.values(), key=lambda row: (GROUPS.index(row["group"]), row["place"]))
    save(path, merged)
    return merged


def save(path: Path, results: Iterable[Result]) -> None:
    """A run that is ended meanwhile leaves the old file whole."""
    partial = path.with_suffix(".partial")
    partial.write_text("[\n" + ",\n".join(map(json.dumps, results)) + "\n]\n")
    partial.replace(path)
