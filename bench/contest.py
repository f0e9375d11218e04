"""Checks and times the rows, in a process that `supervisor` starts."""

import re
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import measure
import torch
from batch import FP8, Beside, Contender
from results import Result, add_times, new_result, peer_of, reason
from row import Row
from step import Step
from supervisor import Attempt, Plan
from with_pytorch import flex
from workloads import rows_of

Report = Callable[[Attempt | Result], None]


def run(plan: Plan, report: Report) -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)  # Else FlexAttention also writes what a backward pass needs.
    rows = deque[tuple[Result, Row]]()
    for group in plan.groups:
        if group != "cpu" and not torch.cuda.is_available():
            raise SystemExit(f"the group '{group}' needs a GPU; 'cpu' does not")
        if group == "transformers":
            import end_to_end  # Only this group needs that library.

            end_to_end.run(plan, report)
            continue
        for place, row in enumerate(rows_of(group, plan.seed)):
            if re.search(plan.rows, row.name) and (group, row.name) not in plan.done:
                rows.append(_enter(plan, group, place, row))
    _compile_ahead(list(rows), report)
    while rows:
        result, row = rows.popleft()  # Which lets go of the last row's tensors.
        _measure(result, row, plan.hold, report)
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
    with ThreadPoolExecutor(64) as pool:
        for _, row in rows:
            pool.submit(row.kiln.kernel, row.batch)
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
    layers = batch.layers(measure.UNCACHED_BYTES) if isinstance(batch, Step) else []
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
            work = measure.graph([call, *map(contender, layers[1:])]) if layers else call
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
    if on_gpu and batch.dtype != FP8:  # The limit has the rate of a bf16 GEMM.
        limit = measure.limit(batch.moved_bytes(), batch.flops())
        result["% of the limit"] = 100 * limit * 1e6 / result["us"]
    if layers:
        if row.kiln.scheduled:
            refills = measure.graph([row.kiln.refill(layer) for layer in layers])
            result["us to schedule"] = 1e6 * clock(refills, 3) / len(layers)
        return
    if not row.bound_by_memory:
        result["TFLOP/s"] = batch.flops() / seconds["Kiln"] / 1e12
        return
    result["GB/s"] = batch.kv_bytes() / seconds["Kiln"] / 1e9
    if on_gpu:
        result["% of a copy"] = 100 * result["GB/s"] * 1e9 / measure.copy_bandwidth()
