"""Times contenders in turn, so that a drifting clock rate favours none of them."""

import platform
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import median

import torch

ROUNDS = 5
ROUND_SECONDS = 0.02

Work = Callable[[], object]
Clock = Callable[[Work, int], float]
"""The seconds of one run, judged from so many."""


def gpu_seconds(work: Work, count: int) -> float:
    """The median of `count` runs, each after the L2 cache is flushed.

    The device idles first, to give the host a head start. A run counts only if it was all queued
    before the device began it, so no time includes a launch's cost to the host.
    """
    flush = torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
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


@cache
def machine(device: str) -> str:
    """The chip, and the peers' versions."""
    pytorch = f"PyTorch {torch.__version__}"
    if device == "cpu":
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        name = model[1] if model else platform.machine()
        vectors = torch.backends.cpu.get_cpu_capability()  # A virtual machine hides the model.
        return f"{name} with {vectors}, {torch.get_num_threads()} threads, {pytorch}"
    parts = [torch.cuda.get_device_name(), pytorch]
    if cudnn := torch.backends.cudnn.version():
        parts.append(f"cuDNN {cudnn // 10000}.{cudnn // 100 % 100}")
    with suppress(PackageNotFoundError):
        parts.append(f"FlashInfer {version('flashinfer-python')}")
    return ", ".join(parts)
