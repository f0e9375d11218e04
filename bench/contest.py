"""Checks and times the rows, in a process that `supervisor` starts."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import measure
import torch
from batch import Beside, Contender
from results import Result, add_times, new_result, peer_of, reason
from row import Row
from step import Step
from supervisor import Attempt, Plan
from with_pytorch import flex
from workloads import rows_of

Report = Callable[[Attempt | Result], None]


def run(plan: Plan, report: Report) -> None:
    def rows() -> Iterator[tuple[str, int, Row]]:
        for group in plan.groups:
            if group != "cpu" and not torch.cuda.is_available():
                raise SystemExit(f"the group '{group}' needs a GPU; 'cpu' does not")
            if group == "transformers":
                import end_to_end  # Only this group needs that library.

                end_to_end.run(plan, report)
            else:
                yield from ((group, *each) for each in enumerate(rows_of(group, plan.seed)))

    run_rows(plan, rows(), report)


def run_rows(plan: Plan, rows: Iterable[tuple[str, int, Row]], report: Report) -> None:
    """Each comes with its group and its place there. A list of them would keep their tensors."""
    torch.set_grad_enabled(False)  # Else FlexAttention also writes what a backward pass needs.
    queue = deque(
        _enter(plan, group, place, row)
        for group, place, row in rows
        if re.search(plan.rows, row.name) and (group, row.name) not in plan.done
    )
    for device in {row.batch.device for _, row in queue}:
        measure.read_rate(device)  # Now, so that no contender is blamed if it cannot be measured.
    _compile_ahead(list(queue), report)
    while queue:
        result, row = queue.popleft()
        torch.manual_seed(0)  # So a row that runs alone has the same inputs.
        _measure(result, row, plan.hold, report)
        del row
        torch.cuda.empty_cache()  # The next row's capture could not reclaim this one's memory.
        report(result)


def _enter(plan: Plan, group: str, place: int, row: Row) -> tuple[Result, Row]:
    """Leaves out the peers that are not wanted, or are known to end the process."""
    peers = {name: peer for name, peer in row.peers.items() if re.search(plan.peers, name)}
    result = new_result(group, place, row.name, measure.machine(row.batch.device), peers)
    for name in list(peers):
        if fault := plan.broken.get((group, name)):
            result["not measured"][name] = fault
            del peers[name]
    return result, replace(row, peers=peers)


def _compile_ahead(rows: list[tuple[Result, Row]], report: Report) -> None:
    """Kiln on other threads, and FlexAttention on this one. Errors recur in their rows."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for _, row in rows:
            pool.submit(row.kiln.compile, row.batch)
        for result, row in rows:
            for name, contender in row.peers.items():
                if contender is flex:
                    report(Attempt(result, name))
                    with suppress(Exception):
                        flex(row.batch)()


def _measure(result: Result, row: Row, hold: float, report: Report) -> None:
    batch = row.batch
    on_gpu = batch.device != "cpu"
    clock = measure.gpu_seconds if on_gpu else measure.cpu_seconds
    layers = list[Step]()
    heats: dict[str, tuple[float, str, measure.Work]] = {}
    contenders: dict[str, Contender] = {"Kiln": row.kiln, **row.peers}
    for name, contender in contenders.items():
        report(Attempt(result, name))
        try:
            call = contender(batch)
            # A peer may compute in the cache's narrower type. Kiln must not.
            precision = batch.dtype if name == "Kiln" else batch.kv_dtype or batch.dtype
            if not isinstance(contender, Beside):
                batch.check(call, precision)
            if name == "Kiln" and on_gpu and isinstance(batch, Step):
                in_a_round = int(measure.ROUND_SECONDS / clock(call, 1))
                layers = batch.layers(measure.UNCACHED_BYTES, in_a_round)
            calls: list[measure.Work] = [call, *map(contender, layers[1:])]
            if row.interrupted:
                negate = torch.ones(1, device=batch.device).neg_
                calls = [each for layer in calls for each in (negate, layer)]
            work = measure.graph(calls) if layers else call
            heat = clock(work, 9 if row.bound_by_memory else 3), name, work
        except Exception as error:
            if on_gpu:
                torch.cuda.synchronize()  # After a fault of the device, this ends the process.
            result["not measured"][name] = reason(error)
            if name == "Kiln":
                return
        else:
            heats[peer_of(name)] = min(heat, heats.get(peer_of(name), heat))

    names: dict[measure.Work, str] = {call: name for _, name, call in heats.values()}

    timer = measure.held(hold) if hold and on_gpu else clock

    def announced(call: measure.Work, count: int) -> float:
        report(Attempt(result, names[call]))
        return timer(call, count)

    count = measure.runs_in_a_round(max(time for time, _, _ in heats.values()))
    seconds = measure.race({name: call for call, name in names.items()}, announced, count)
    add_times(result, {name: time / max(len(layers), 1) for name, time in seconds.items()})
    if layers and row.kiln.scheduled:
        report(Attempt(result, "Kiln"))
        refills = measure.graph([row.kiln.refill(layer) for layer in layers])
        result["us to schedule"] = 1e6 * clock(refills, 3) / len(layers)
    result |= _rates(row, result["us"] / 1e6)


def _rates(row: Row, seconds: float) -> dict[str, float]:
    """Kiln's, and their shares of what the device can do."""
    batch, on_gpu = row.batch, row.batch.device != "cpu"
    of_limit = {"% of the limit": 100 * measure.limit(batch) / seconds}
    if isinstance(batch, Step):
        return of_limit
    if row.bound_by_memory:
        rate = batch.kv_bytes() / seconds
        if on_gpu:
            return of_limit | {
                "GB/s": rate / 1e9,
                "% of a copy": 100 * rate / measure.copy_bandwidth(),
            }
        return {"GB/s": rate / 1e9, "% of a read": 100 * rate / measure.read_rate("cpu")}
    rate = batch.flops() / seconds
    of_peak = {"% of the FMA rate": 100 * rate / measure.flop_rate(batch.device, batch.dtype)}
    return {"TFLOP/s": rate / 1e12} | (of_limit if on_gpu else of_peak)
