"""Results as Markdown, and as lines for a terminal."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import geometric_mean

from results import MEASURES, UNSCHEDULED, Result

MOST_ROWS, EXTREMES = 30, 5


def times(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.0f}x"


def line(result: Result) -> str:
    return f"{result['group']:8} {result['row']:41}{figures(result, MEASURES)}"


def figures(result: Result, measures: Iterable[str]) -> str:
    """Those of the measures that it has, and its ratios."""
    cells = [f"{_figure(result, name):>12}" for name in measures if name in result]
    cells += [f"{_ratio(result, peer)} {peer}" for peer in result["ratios"]]
    cells += [f"[no {contender}]" for contender in result["not measured"]]
    return "  ".join(cells)


def group_table(results: list[Result]) -> str:
    """The rows of one group, with the machine and the reason for each gap."""
    measures = [name for name in MEASURES if any(name in result for result in results)]
    peers = list(dict.fromkeys(peer for result in results for peer in result["peers"]))
    rows = [
        [result["row"]]
        + [_figure(result, name) if name in result else "" for name in measures]
        + [_cell(result, peer) for peer in peers]
        for result in _shown(results)
    ]
    if peers and len(results) > 1 and results[0]["group"] != "jit":  # Whose rows are unlike.
        means = [_mean(results, peer) for peer in peers]
        title = "Geometric mean" + (f" of all {len(results)}" if len(results) > MOST_ROWS else "")
        rows.append([title, *[""] * len(measures), *means])
    table = _table(["", *("Kiln" if name == "us" else "" for name in measures), *peers], rows)
    machines = "; ".join(dict.fromkeys(result["machine"] for result in results))
    return "\n\n".join(filter(None, [f"On {machines}.", table, gaps(results)]))


def _shown(results: list[Result]) -> list[Result]:
    """Of a long group: the worst rows against their fastest peers, the median and the best."""

    def ratios(result: Result) -> list[float]:
        return [ratio for peer, ratio in result["ratios"].items() if peer != UNSCHEDULED]

    raced = list(filter(ratios, results))
    if len(raced) <= MOST_ROWS:
        return results
    raced.sort(key=lambda result: min(ratios(result)))
    return [*raced[:EXTREMES], raced[len(raced) // 2], raced[-1]]


def gaps(results: list[Result]) -> str:
    rows = defaultdict(list)
    for result in results:
        for contender, why in result["not measured"].items():
            rows[contender, why].append(result["row"])
    lines = []
    for (contender, why), names in rows.items():
        where = names[0] if len(names) == 1 else f"{len(names)} rows"
        lines.append(f"- {contender} is not measured on {where}: `{why.replace('`', '')}`")
    return "\n".join(lines)


def _figure(result: Result, name: str) -> str:
    value, unit = result[name], f" {name}"
    if name == "us":
        scale, unit = (1e6, " s") if value >= 1e6 else (1e3, " ms") if value >= 1e3 else (1, " µs")
        value /= scale
    elif name == "us to schedule":
        unit = " µs to schedule"
    elif name == "TFLOP/s" and value < 1:
        value, unit = value * 1e3, " GFLOP/s"
    elif name.startswith("%"):
        return f"{value:.0f}{name}"
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}{unit}"


def _ratio(result: Result, peer: str) -> str:
    back_end = result["back ends"].get(peer)
    return times(result["ratios"][peer]) + (f" ({back_end})" if back_end else "")


def _cell(result: Result, peer: str) -> str:
    if peer in result["ratios"]:
        text = _ratio(result, peer)
        return f"**{text}**" if round(result["ratios"][peer], 2) < 1 else text
    return "not measured" if peer in result["peers"] else ""


def _mean(results: list[Result], peer: str) -> str:
    ratios = [result["ratios"][peer] for result in results if peer in result["ratios"]]
    return times(geometric_mean(ratios)) if ratios else ""


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])
