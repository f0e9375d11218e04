"""Runs the rows in another process, so that a contender that crashes or hangs ends no run."""

import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import NamedTuple

import psutil
from results import Result


@dataclass
class Plan:
    groups: list[str]
    rows: str = ""
    peers: str = ""
    seed: int = 0
    """Of the random steps."""
    hold: float = 0
    """If not 0, the seconds for which a contender keeps the GPU busy in each round."""
    done: set[tuple[str, str]] = field(default_factory=set)
    """By group and row."""
    broken: dict[tuple[str, str], str] = field(default_factory=dict)
    """By group and contender: how it ended a process."""


class Attempt(NamedTuple):
    """Announces what runs next, which is to blame if the process ends."""

    result: Result
    contender: str


def kill_tree(process: psutil.Process) -> None:
    """Ends a contender with its compilers, which would slow the next one down.

    A signal to its process group would miss them: ninja gives each a group of its own.
    """
    with suppress(psutil.NoSuchProcess):
        for each in process, *process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                each.kill()


def supervise(
    plan: Plan, patience: float, work: Callable[[Plan, Connection], None]
) -> Iterator[Result]:
    """Starts `work` anew, without the culprit, whenever it dies or is silent for `patience` s.

    `work` sends attempts and results, and None at the end.
    """
    context = multiprocessing.get_context("spawn")
    while True:
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=work, args=(plan, sender))
        child.start()
        process = psutil.Process(child.pid)
        sender.close()
        attempt = None
        try:
            while receiver.poll(patience if attempt else None):
                if (message := receiver.recv()) is None:
                    return
                attempt = message if isinstance(message, Attempt) else None
                if not attempt:
                    plan.done.add((message["group"], message["row"]))
                    yield message
            fault = f"no answer in {patience:g} s"
        except EOFError:
            child.join()
            fault = f"the process ended with status {child.exitcode}"
        finally:
            kill_tree(process)
            child.join()
        if attempt is None:
            raise SystemExit(f"the benchmark could not go on: {fault}")
        result, contender = attempt
        if contender == "Kiln":
            result["not measured"][contender] = fault
            plan.done.add((result["group"], result["row"]))
            yield result
        else:
            plan.broken[result["group"], contender] = f"{fault} at {result['row']}"
