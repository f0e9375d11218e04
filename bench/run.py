"""Runs Kiln beside its peers on the same inputs. docs/performance.md gives the method."""

import argparse
import random
import re
from argparse import ArgumentTypeError
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

from render import render
from results import GROUPS, PUBLISHED, Result, load, merge
from supervisor import Plan, supervise
from tables import gaps, line

OTHER_GROUPS = "transformers", "cpu", "jit"
KERNEL_GROUPS = [group for group in GROUPS if group not in OTHER_GROUPS]


def add_shared_options(parser: argparse.ArgumentParser, patience: float, json_help: str) -> None:
    """Those that cliffs.py has too."""

    def pattern(text: str) -> str:
        try:
            return re.compile(text).pattern
        except re.error as error:
            raise ArgumentTypeError(f"'{text}' is no regular expression: {error}") from None

    def file(text: str) -> Path:
        if not (path := Path(text)).parent.is_dir():
            raise ArgumentTypeError(f"there is no directory {path.parent}")
        return path

    add = parser.add_argument
    add("--rows", type=pattern, default="", help="only the rows whose names match this pattern")
    add("--peers", type=pattern, default="", help="only the peers whose names match this pattern")
    add("--json", type=file, help=json_help)
    add("--patience", type=float, default=patience, help="seconds until a contender counts as hung")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("groups", nargs="*", help=f"of {', '.join(GROUPS)}; 'gpu' for all but the last three")
    add("--seed", type=int, default=random.randrange(10000), help="of the random steps (a new one)")
    add("--hold", type=float, default=0, help="seconds of unbroken work on the GPU in each round")
    add_shared_options(parser, 1800, "merge the results into this file, and leave the docs alone")
    options = parser.parse_args()
    for name in options.groups:
        if name not in (*GROUPS, "gpu"):
            parser.error(f"there is no group '{name}'")
    if options.hold < 0 or (options.hold and {*OTHER_GROUPS} & {*(options.groups or GROUPS)}):
        parser.error(
            f"--hold takes seconds from 0, and groups other than {', '.join(OTHER_GROUPS)}"
        )
    return options


def run_contest(plan: Plan, pipe: Connection) -> None:
    import contest  # Only the supervised process pays for PyTorch.

    contest.run(plan, pipe.send)
    pipe.send(None)


def measure(options: argparse.Namespace) -> Iterator[Result]:
    named = options.groups or GROUPS
    groups = [each for name in named for each in (KERNEL_GROUPS if name == "gpu" else [name])]
    contests = [name for name in groups if name != "jit"]
    plan = Plan(contests, options.rows, options.peers, options.seed, options.hold)
    if plan.groups:
        yield from supervise(plan, options.patience, run_contest)
    if "jit" in groups:
        import jit  # It loads PyTorch, which the other groups' process does for itself.

        yield from jit.run(plan, options.patience)


def main() -> None:
    options = parse()
    publish = not (options.json or options.rows or options.peers or options.hold)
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
