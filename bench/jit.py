"""The group `jit`: what getting a kernel and launching it cost the host."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from itertools import takewhile
from statistics import median
from tempfile import NamedTemporaryFile, TemporaryDirectory

import measure
import psutil
from batch import Batch
from results import BUILD, ROOT, Result, add_times, new_result, reason
from supervisor import Plan, kill_tree
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from with_pytorch import heads_first

import kiln

Times = dict[str, float | str]
"""Each contender's seconds, or the reason why there are none."""

CACHES = (
    "KILN_CACHE_DIR",
    "CUDA_CACHE_PATH",  # The driver's and NVRTC's, through which cuDNN compiles.
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "FLASHINFER_WORKSPACE_BASE",
)


def run(plan: Plan, patience: float) -> Iterator[Result]:
    peers = [
        name for name in ("cuDNN", "FlexAttention", "FlashInfer") if re.search(plan.peers, name)
    ]
    firsts = cache(lambda: first_results(["Kiln", *peers], patience))
    native = cache(native_seconds)

    def launch() -> Times:
        return {"Kiln": native()["kiln_launch"], "cuLaunchKernel": native()["bare_launch"]}

    rows: list[tuple[str, list[str], Callable[[], Times]]] = [
        ("Python call", ["SDPA"], python_call),
        ("Launch", ["cuLaunchKernel"], launch),
        ("get_kernel, from memory", [], lambda: {"Kiln": native()["memo_hit"]}),
        ("get_kernel, from disk", [], lambda: {"Kiln": native()["disk_hit"]}),
        ("First result, from disk", peers, lambda: firsts()[1]),
        ("First result, empty caches", peers, lambda: firsts()[0]),
    ]
    for place, (row, rivals, times) in enumerate(rows):
        if not re.search(plan.rows, row):
            continue
        result = new_result("jit", place, row, measure.machine("cuda"), rivals)
        try:
            found = times()
        except Exception as error:
            found = {"Kiln": reason(error)}
        result["not measured"] = {name: why for name, why in found.items() if isinstance(why, str)}
        if "Kiln" not in result["not measured"]:
            add_times(result, {name: t for name, t in found.items() if isinstance(t, float)})
        yield result


def python_call() -> Times:
    """With no wrapper of the benchmark's around either, and SDPA's own choice of back end."""
    batch = Batch([128], [128])
    (q, k, v), (tq, tk, tv) = batch.dense(), heads_first(batch)
    calls: dict[str, Callable[[], Tensor]] = {
        "Kiln": lambda: kiln.attention(q, k, v, causal=True),
        "SDPA": lambda: scaled_dot_product_attention(tq, tk, tv, is_causal=True, enable_gqa=True),
    }
    batch.check(calls["Kiln"], batch.dtype)
    batch.check(lambda: calls["SDPA"]().transpose(1, 2), batch.dtype)
    return {**measure.race(calls, measure.host_seconds, 200)}


def native_seconds() -> dict[str, float]:
    """The medians of jit.cpp's benchmarks."""
    program = BUILD / "bin/kiln-bench-jit"
    with NamedTemporaryFile() as output:
        flags = {
            "filter": "memo_hit|_launch|disk_hit/128",
            "repetitions": measure.ROUNDS,
            "enable_random_interleaving": "true",
            "min_time": 0.05,
            "out": output.name,
        }
        command = [str(program), *(f"--benchmark_{flag}={value}" for flag, value in flags.items())]
        ended = subprocess.run(command, capture_output=True, text=True)
        if ended.returncode:
            raise RuntimeError(f"{program.name} failed: {ended.stderr[-150:]}")
        runs = json.load(output)["benchmarks"]
    times: dict[str, list[float]] = {}
    for each in runs:
        if each["run_type"] == "iteration" and not each.get("error_occurred"):
            unit = {"ns": 1e-9, "ms": 1e-3}[each["time_unit"]]
            times.setdefault(each["name"].split("/")[0], []).append(each["real_time"] * unit)
    return {name: median(values) for name, values in times.items()}


def first_results(contenders: list[str], patience: float) -> tuple[Times, Times]:
    """From empty caches, and from what that left on disk, each in a new process.

    The processes load their libraries together, and are then timed one at a time.
    """
    with ExitStack() as stack:
        pairs = {}
        for name in contenders:
            caches = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
            pairs[name] = _start(name, caches, stack), _start(name, caches, stack)
        greetings = {child: _await_ready(child) for pair in pairs.values() for child in pair}
        cold: Times = {}
        warm: Times = {}
        for name, (first, second) in pairs.items():
            cold[name] = _finish(first, greetings[first], patience)
            failed = isinstance(cold[name], str)
            warm[name] = cold[name] if failed else _finish(second, greetings[second], patience)
        return cold, warm


def _start(name: str, caches: str, stack: ExitStack) -> subprocess.Popen[str]:
    environment = os.environ | {variable: f"{caches}/{variable}" for variable in CACHES}
    for variable in "CUDA_CACHE_DISABLE", "FLASHINFER_DISABLE_JIT":
        environment.pop(variable, None)
    command = [sys.executable, str(ROOT / "bench/first_call.py"), name]
    pipe = subprocess.PIPE
    child = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)
    stack.enter_context(child)
    stack.callback(kill_tree, psutil.Process(child.pid))
    return child


def _await_ready(child: subprocess.Popen[str]) -> str:
    """What it printed up to its greeting, or all if it ended before that."""
    return "".join(takewhile(lambda line: line != "ready\n", child.stdout or ()))


def _finish(child: subprocess.Popen[str], printed: str, patience: float) -> float | str:
    try:
        printed += child.communicate("\n", patience)[0]
    except subprocess.TimeoutExpired:
        kill_tree(psutil.Process(child.pid))
        return f"no answer in {patience:g} s"
    if child.returncode:
        return f"the process ended with status {child.returncode}"
    answer: float | str = json.loads(printed.splitlines()[-1])
    return answer
