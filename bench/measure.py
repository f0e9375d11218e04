"""Times contenders in turn, so that a drifting clock rate favours none of them."""

import json
import os
import platform
import re
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import median
from typing import Any

import torch
from batch import FP8, Batch
from results import BUILD

ROUNDS = 5
ROUND_SECONDS = 0.02
UNCACHED_BYTES = 256 << 20
"""Several times any GPU's L2 cache."""

Work = Callable[[], object]
Clock = Callable[[Work, int], float]
"""The seconds of one run, judged from so many."""


def gpu_seconds(work: Work, count: int) -> float:
    """The median of `count` runs, each after the L2 cache is flushed.

    The device idles first, to give the host a head start. A run counts only if it was all queued
    before the device began it, so no time includes a launch's cost to the host.
    """
    flush = torch.empty(UNCACHED_BYTES, dtype=torch.uint8, device="cuda")
    stream = torch.accelerator.current_stream()
    for cycles in 500_000, 4_000_000, 32_000_000:
        marks = []
        torch.cuda._sleep(count * cycles)
        for _ in range(count):
            start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
            flush.zero_()
            start.record(stream)
            work()
            end.record(stream)
            if not start.query():
                marks.append((start, end))
        torch.cuda.synchronize()
        if 2 * len(marks) > count:
            return median(start.elapsed_time(end) for start, end in marks) / 1e3
    raise RuntimeError("the call waits for the device, so its time would include the host's")


def held(seconds: float) -> Clock:
    """Runs the work without a pause for so long, and times the second half: at the power limit."""

    def clock(work: Work, count: int) -> float:
        runs = max(int(seconds / 2 / gpu_seconds(work, count)), 1)
        start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        for mark in start, end:
            for _ in range(runs):
                work()
            mark.record(torch.accelerator.current_stream())
        torch.cuda.synchronize()
        return start.elapsed_time(end) / runs / 1e3

    return clock


def graph(calls: Sequence[Work]) -> Work:
    """Replays the calls in turn, as an engine does its layers."""
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        captured.capture_begin()
        try:
            for call in calls:
                call()
        finally:
            captured.capture_end()

    def replay(_inputs: object = calls) -> None:  # The graph holds only their addresses.
        captured.replay()

    return replay


def cpu_seconds(work: Work, count: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return median(once() for _ in range(count))


def host_seconds(work: Work, count: int) -> float:
    """What queueing a call costs the host, with the device's queue never full."""
    torch.cuda.synchronize()
    return cpu_seconds(work, count)


def race(contenders: Mapping[str, Work], clock: Clock, count: int) -> dict[str, float]:
    """Each contender's median seconds over the rounds."""
    rounds = [[clock(work, count) for work in contenders.values()] for _ in range(ROUNDS)]
    return dict(zip(contenders, map(median, zip(*rounds, strict=True)), strict=True))


def runs_in_a_round(seconds: float) -> int:
    return min(max(int(ROUND_SECONDS / seconds), 3), 50)


@cache
def copy_bandwidth() -> float:
    """Bytes read and written in a second, by a copy of 2 GiB on the GPU."""
    source = torch.randn(1 << 29, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / race({"copy": lambda: target.copy_(source)}, gpu_seconds, 10)["copy"]


def limit(batch: Batch) -> float:
    """The seconds that its device needs at the least, with 5 us for a launch's ramps."""
    reading = batch.moved_bytes() / read_rate(batch.device)
    return max(reading, batch.flops() / flop_rate(batch.device, batch.dtype)) + 5e-6


@cache
def read_rate(device: str) -> float:
    """Bytes in a second. On a GPU, of a sum over 2 GiB."""
    if device == "cpu":
        return float(_cpu_peaks()["read"])
    values = torch.randn(1 << 29, device=device)
    return values.nbytes / _warm_seconds(values.sum)


@cache
def flop_rate(device: str, dtype: torch.dtype) -> float:
    """For queries of this type. On a GPU, of a product of two matrices."""
    if device == "cpu":
        return float(_cpu_peaks()["bf16" if dtype in (torch.bfloat16, FP8) else "fp32"])
    side = 8192
    if dtype == FP8 and torch.cuda.get_device_capability() < (8, 9):
        dtype = torch.bfloat16
    a, b = torch.randn(2, side, side, device=device).to(dtype)
    multiply: Work = partial(torch.mm, a, b)
    if dtype == FP8:
        one = torch.ones((), device=device)
        multiply = partial(torch._scaled_mm, a, b.T, one, one, out_dtype=torch.bfloat16)
    return 2 * side**3 / _warm_seconds(multiply)


def _warm_seconds(work: Work) -> float:
    work()
    return race({"work": work}, gpu_seconds, 5)["work"]


@cache
def _cpu_peaks() -> dict[str, Any]:
    """What peaks.cpp prints, on as many threads as Kiln has in this process."""
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    if not (program := BUILD / "bin/kiln-bench-peaks").exists():
        raise SystemExit(f"there is no {program}; build it, or set KILN_BUILD_DIR")
    printed = subprocess.check_output(program, env=os.environ | threads)
    return dict(json.loads(printed))


@cache
def machine(device: str) -> str:
    """The chip, and the peers' versions."""
    pytorch = f"PyTorch {torch.__version__}"
    if device == "cpu":
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        name = model[1] if model else platform.machine()
        vectors = torch.backends.cpu.get_cpu_capability()  # A virtual machine hides the model.
        if forced := os.environ.get("KILN_CPU_ISA"):
            vectors += f" (Kiln on {forced})"
        return f"{name} with {vectors}, {torch.get_num_threads()} threads, {pytorch}"
    parts = [torch.cuda.get_device_name(), pytorch]
    if cudnn := torch.backends.cudnn.version():
        parts.append(f"cuDNN {cudnn // 10000}.{cudnn // 100 % 100}")
    with suppress(PackageNotFoundError):
        parts.append(f"FlashInfer {version('flashinfer-python')}")
    return ", ".join(parts)
