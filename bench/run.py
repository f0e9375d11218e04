"""Runs Kiln beside its peers on the same inputs. docs/performance.md gives the method."""

import argparse
import re
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

from render import render
from results import GROUPS, PUBLISHED, Result, load, merge
from supervisor import Plan, supervise
from tables import gaps, line

KERNEL_GROUPS = [group for group in GROUPS if group not in ("cpu", "jit")]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("groups", nargs="*", help=f"of {', '.join(GROUPS)}; 'gpu' for all but the last two")
    add("--rows", default="", help="only the rows whose names match this pattern")
    add("--peers", default="", help="only the peers whose names match this pattern")
    add("--json", type=Path, help="merge the results into this file, and leave the docs alone")
    add("--patience", type=float, default=1800, help="seconds before a contender counts as hung")
    options = parser.parse_args()
    for name in options.groups:
        if name not in (*GROUPS, "gpu"):
            parser.error(f"there is no group '{name}'")
    for pattern in options.rows, options.peers:
        try:
            re.compile(pattern)
        except re.error as error:
            parser.error(f"'{pattern}' is no regular expression: {error}")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no directory {options.json.parent}")
    return options


def run_contest(plan: Plan, pipe: Connection) -> None:
    import contest  # Only the supervised process pays for PyTorch.

    contest.run(plan, pipe.send)
    pipe.send(None)


def measure(options: argparse.Namespace) -> Iterator[Result]:
    named = options.groups or GROUPS
    groups = [each for name in named for each in (KERNEL_GROUPS if name == "gpu" else [name])]
    plan = Plan([name for name in groups if name != "jit"], options.rows, options.peers)
    if plan.groups:
        yield from supervise(plan, options.patience, run_contest)
    if "jit" in groups:
        import jit  # It loads PyTorch, which the other groups' process does for itself.

        yield from jit.run(plan, options.patience)


def main() -> None:
    options = parse()
    publish = not (options.json or options.rows or options.peers)
    file = PUBLISHED if publish else options.json
    results: list[Result] = []
    for result in measure(options):
        if not results or result["machine"] != results[-1]["machine"]:
            print(result["machine"])
        print(line(result), flush=True)
        results.append(result)
        if file:
            merge(file, [result])
    if not results:
        raise SystemExit(f"no row matches '{options.rows}'")
    if reasons := gaps(results):
        print(reasons)
    if publish:
        render(load(PUBLISHED))
    if any("us" not in result for result in results):
        raise SystemExit("Kiln itself is not measured on some rows")


if __name__ == "__main__":
    main()
