"""The real program, compiler and worker, among rivals that race and die."""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

RUN = "run --q-heads 2 --head-dim 16 --seq 8 --json"


def start(kiln):
    env = kiln.env | {"OMP_NUM_THREADS": "1"}
    return subprocess.Popen([kiln.program, *RUN.split()], env=env, stdout=subprocess.PIPE)


def result(process):
    report = json.loads(process.communicate(timeout=120)[0])
    assert report["correct"]
    return report


def test_sixteen_cold_processes_compile_once(kiln):
    ranks = [start(kiln) for _ in range(16)]
    assert sum(result(rank)["compiled"] for rank in ranks) == 1


def worker_of(kiln, process):
    """The id of the process's worker, once that has loaded Clang under a key's lock."""
    while process.poll() is None:
        locked = any(len(lock.stem) == 32 for lock in kiln.cache_dir.glob("*.lock"))
        for other in Path("/proc").glob("[0-9]*") if locked else []:
            with suppress(OSError):  # It has just ended.
                is_child = f"PPid:\t{process.pid}\n" in (other / "status").read_text()
                if is_child and "libclang" in (other / "maps").read_text():
                    return int(other.name)
        time.sleep(0.002)
    raise AssertionError("the compile ended unseen")


def test_a_killed_compiler_leaves_no_worker_and_is_taken_over(kiln):
    with start(kiln) as holder:
        worker = worker_of(kiln, holder)
        # Stopped, it cannot end by finishing its compile.
        os.kill(worker, signal.SIGSTOP)
        waiter = start(kiln)
        holder.kill()
    assert result(waiter)["compiled"] == 1
    with suppress(FileNotFoundError):
        assert "zombie" in Path(f"/proc/{worker}/status").read_text()


def test_a_moved_installation_hits(kiln, build_dir, tmp_path):
    assert result(start(kiln))["compiled"] == 1
    subprocess.run(["cmake", "--install", build_dir, "--prefix", tmp_path / "a"], check=True)
    kiln.program = (tmp_path / "a").rename(tmp_path / "b") / "bin" / "kiln"
    assert result(start(kiln))["cached"] == 1
