"""What a cliff search found: the faults, the worst draws, and what the cliffs have in common."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set

from results import Result
from tables import figures, gaps

LEAST_US, LEAST_PERCENT = 50, 40
"""A cliff takes longer than the one, and reaches less of its limit than the other."""
SHARE = "% of the limit"


def line(result: Result) -> str:
    """The figures come first, since names are long."""
    if fault := result["not measured"].get("Kiln"):
        return f"FAILED  {result['row']}: {fault}"
    return f"{figures(result, ('us', SHARE)):52}  {result['row']}"


def summary(results: Sequence[Result], traits: Mapping[int, Set[str]], worst: int) -> str:
    """`traits` has those of each draw, by its place."""
    failed = [result for result in results if "Kiln" in result["not measured"]]
    timed = [result for result in results if "Kiln" not in result["not measured"]]
    long = sorted((each for each in timed if each["us"] > LEAST_US), key=lambda each: each[SHARE])
    draws = [(traits[each["place"]], each[SHARE] < LEAST_PERCENT) for each in long]
    behind = sorted((each for each in timed if _ratio(each) < 1), key=_ratio)
    sections = {
        "Kiln refused, failed or got wrong": "\n".join(map(line, failed)),
        f"The worst over {LEAST_US} µs": "\n".join(map(line, long[:worst])),
        "The furthest behind a peer": "\n".join(map(line, behind[:worst])),
        "What the cliffs have in common": "\n".join(
            f"{cliffs:4} of {count:<4} {trait}" for trait, cliffs, count in suspects(draws)
        ),
        "Peers": gaps(timed),
    }
    total = (
        f"Of {len(results)} draws, {len(failed)} failed and {len(long)} took over {LEAST_US} µs. "
        f"Of those, {sum(is_cliff for _, is_cliff in draws)} are under {LEAST_PERCENT}{SHARE}."
    )
    return "\n\n".join([*(f"{title}:\n{text}" for title, text in sections.items() if text), total])


def suspects(draws: Sequence[tuple[Set[str], bool]]) -> list[tuple[str, int, int]]:
    """Of each draw's traits and whether it is a cliff: traits, with their cliffs and their draws.

    The first is the one whose cliffs most exceed chance, in standard deviations. Its draws are then
    set aside, so that a trait which only comes along with it is not blamed as well.
    """
    counts = Counter(trait for traits, _ in draws for trait in sorted(traits))
    cliffs = Counter(trait for traits, is_cliff in draws if is_cliff for trait in traits)
    usual = sum(is_cliff for _, is_cliff in draws) / max(len(draws), 1)
    excess = {
        trait: (cliffs[trait] - usual * count) / count**0.5
        for trait, count in counts.items()
        if cliffs[trait] > 1 and cliffs[trait] / count > usual
    }
    if not excess:
        return []
    trait = max(excess, key=excess.__getitem__)
    others = [draw for draw in draws if trait not in draw[0]]
    return [(trait, cliffs[trait], counts[trait]), *suspects(others)]


def _ratio(result: Result) -> float:
    """To the fastest peer."""
    return float(min(result["ratios"].values(), default=1))
