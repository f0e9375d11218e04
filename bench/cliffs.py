"""Times random calls from all that Kiln accepts beside their limits, and prints the worst."""

import argparse
import random
import re
import time
from functools import partial
from multiprocessing.connection import Connection

import findings
from draws import CPU, GPU, Draw, draw
from results import Result, save
from run import add_shared_options
from supervisor import Plan, supervise

GROUP = "cliffs"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("numbers", nargs="*", type=int, help="only these draws of the seed")
    add("--seed", type=int, help="of the draws (a new one)")
    add("--count", type=int, default=100, help="of the draws (100)")
    add("--seconds", type=float, default=float("inf"), help="stop so long after the first result")
    add("--cpu", action="store_true", help="on the CPU, with shorter lengths")
    add("--worst", type=int, default=20, help="the rows of each list at the end (20)")
    add("--list", action="store_true", help="print the draws' names, and run nothing")
    add_shared_options(parser, patience=120, json_help="write the results to this file")
    options = parser.parse_args()
    if options.seed is None:
        if options.numbers:
            parser.error("a draw's number needs its --seed")
        options.seed = random.randrange(10000)
    return options


def name_of(seed: int, number: int, call: Draw) -> str:
    return f"seed {seed} draw {number}: {call.name()}"


def run_contest(calls: dict[int, Draw], device: str, plan: Plan, pipe: Connection) -> None:
    import contest  # Only the supervised process pays for PyTorch.
    import torch
    from drawn import row_of

    if device != "cpu" and not torch.cuda.is_available():
        raise SystemExit("the search needs a GPU, or --cpu")
    rows = (
        (GROUP, number, row_of(name_of(plan.seed, number, call), call, device))
        for number, call in calls.items()
    )
    contest.run_rows(plan, rows, pipe.send)
    pipe.send(None)


def main() -> None:
    options = parse()
    seed, (device, scale) = options.seed, ("cpu", CPU) if options.cpu else ("cuda", GPU)
    calls = {
        number: draw(seed, number, scale) for number in options.numbers or range(options.count)
    }
    calls = {
        n: call for n, call in calls.items() if re.search(options.rows, name_of(seed, n, call))
    }
    if not calls:
        raise SystemExit(f"no draw matches '{options.rows}'")
    if options.list:
        print(*(name_of(seed, *each) for each in calls.items()), sep="\n")
        return

    plan = Plan([GROUP], peers=options.peers, seed=seed)
    results: list[Result] = []
    for result in supervise(plan, options.patience, partial(run_contest, calls, device)):
        if not results:
            print(result["machine"])
            deadline = time.monotonic() + options.seconds
        print(findings.line(result), flush=True)
        results.append(result)
        if options.json:
            save(options.json, results)
        if time.monotonic() >= deadline:
            break
    traits = {number: call.traits() for number, call in calls.items()}
    print(f"\n{findings.summary(results, traits, options.worst)}")
    if any("Kiln" in result["not measured"] for result in results):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
