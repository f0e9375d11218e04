"""A signal ends a command at once, and leaves no file that it had not finished."""

import glob
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

BUNDLE = Path(__file__).parents[1] / "release/stored/bundle.kiln"
SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]

# A compiler that has begun a file of its own, and never finishes.
STUCK_WORKER = """#!/bin/sh
mkdir -p "$TMPDIR/compiler" && touch "$TMPDIR/compiler/begun" && exec sleep 60
"""


def interrupt(kiln, line, number, folder, sign, **env):
    """Sends the signal once a file like `sign` is in the folder, which is also TMPDIR."""
    command = ["env", "--default-signal", kiln.program, *line.split()]
    env = kiln.env | {"TMPDIR": folder} | env
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        while not glob.glob(f"{folder}/**/{sign}", recursive=True):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.002)
        process.send_signal(number)
        assert "error" not in process.stderr.read()
    assert process.returncode == -number
    assert list(folder.iterdir()) == []
    assert {file.name for file in kiln.cache_dir.iterdir()} == {"cache.db", "kiln.tag"}


@pytest.mark.parametrize(
    ("command", "number"),
    [("run", signal.SIGINT), ("prewarm", signal.SIGTERM), ("tune", signal.SIGHUP)],
)
def test_a_compile(kiln, tmp_path, command, number):
    kiln("doctor")  # The cache now knows the compiler's version, so the worker starts under a lock.
    worker = kiln.cache_dir.parent / "worker"
    worker.write_text(STUCK_WORKER)
    worker.chmod(0o755)
    line = f"{command} --q-heads 2 --head-dim 8"
    interrupt(kiln, line, number, tmp_path, "begun", KILN_WORKER=worker)


def test_a_compiler_for_amd(kiln, tmp_path):
    interrupt(kiln, "prewarm --target gfx942", signal.SIGINT, tmp_path, "comgr-*")


@pytest.mark.parametrize("number", SIGNALS)
def test_an_export(kiln, tmp_path, number):
    kiln("cache import", BUNDLE)
    with closing(sqlite3.connect(kiln.cache_dir / "cache.db")) as database, database:
        database.execute("""
            WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT 50000)
            INSERT INTO entries SELECT n, n, '', '', '', '', 0, 0, 0, 0, 0, 0, 0, 0, 0, '', 0
            FROM numbers""")
    interrupt(kiln, f"cache export {tmp_path}/all.kiln", number, tmp_path, "*.partial")


def test_a_signal_that_was_ignored_stays_so(kiln, tmp_path):
    line = ["nohup", kiln.program, "prewarm", "--dry-run", "-"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(line, env=kiln.env | {"TMPDIR": tmp_path}, **pipes) as process:
        while not any(tmp_path.iterdir()):
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(signal.SIGHUP)
        process.communicate(b'{"q_heads": 2, "head_dim": 8}')
    assert process.returncode == 0
    assert list(tmp_path.iterdir()) == []
