import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

SHAPE = "--q-heads 4 --kv-heads 2 --head-dim 64"


def test_gpu_kernels_compile_once_with_no_gpu(kiln):
    line = f"prewarm {SHAPE} --decode none --target sm_90 --target sm_80,sm_90 -j 2"
    cold = kiln.json(line)
    assert (cold["compiled"], cold["cached"], cold["failed"]) == (2, 0, 0)
    kernels = [(binary["target"], binary["kernel"]) for binary in cold["binaries"]]
    assert kernels == [("sm_90", "hopper_prefill"), ("sm_80", "tile_prefill")]

    warm = kiln.json(line, KILN_NVRTC="/nonexistent")
    assert (warm["compiled"], warm["cached"]) == (0, 2)


def test_a_run_finds_every_binary_that_it_needs(kiln):
    compiled = kiln.json(f"prewarm {SHAPE} --topology paged")["compiled"]
    report = kiln.json(f"run {SHAPE} --topology paged --seq 40 --q-len 1")
    assert compiled > 1
    assert (report["compiled"], report["cached"]) == (0, compiled)


def test_a_kernel_can_be_forced(kiln):
    result = kiln(f"prewarm {SHAPE} --target sm_90 --prefill warp")
    assert "warp_prefill" in result.stdout
    assert "ready: dense bf16 4/2 heads d64 full for sm_90" in result.stderr


def test_one_failure_does_not_stop_the_rest(kiln):
    line = f"prewarm {SHAPE} --target sm_90 --target cpu -j 1"
    report = kiln.json(line, status=1, KILN_NVRTC="/nonexistent")
    assert (report["compiled"], report["failed"]) == (1, 1)
    assert "KILN_NVRTC" in kiln(line, status=1, KILN_NVRTC="/nonexistent").stderr


def test_an_unusable_cache_fails(kiln):
    kiln.cache_dir.touch()
    assert str(kiln.cache_dir) in kiln.error("prewarm", status=1)


@pytest.mark.parametrize("binding", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "cores"}])
def test_workers_get_every_cpu_though_openmp_pins_the_program(kiln, tmp_path, binding):
    worker = tmp_path / "worker"
    worker.write_text("#!/bin/sh\nsleep 0.3\ngrep Cpus_allowed_list /proc/$$/status\n")
    worker.chmod(0o755)
    allowed = subprocess.check_output(worker, text=True)
    assert allowed in kiln("prewarm", status=1, KILN_WORKER=worker, **binding).stderr


def test_a_dry_run_shows_every_field_and_writes_nothing(kiln):
    shapes = kiln.json(
        f"prewarm --dry-run {SHAPE} --v-head-dim 32 --topology paged --page-size 3 --dtype float16"
        " --kv-dtype fp8 --mask window --softcap --sinks --rope interleaved --target sm_90,cpu"
    )
    assert shapes == [
        {
            "topology": "paged",
            "q_heads": 4,
            "kv_heads": 2,
            "head_dim": 64,
            "v_head_dim": 32,
            "page_size": 3,
            "dtype": "fp16",
            "kv_dtype": "fp8",
            "mask": "window",
            "softcap": True,
            "alibi": False,
            "sinks": True,
            "rope": "interleaved",
            "variant": None,
            "out_dtype": "auto",
            "sparse": "none",
            "index_block": 0,
            "scale_dtype": "auto",
            "scale_group": 0,
            "kv_tail": 0,
        }
    ]
    assert not kiln.cache_dir.exists()


def test_a_dry_run_with_a_variant_is_a_manifest(kiln, tmp_path):
    mask = " && ".join(f"kv_idx != max(n, {i})" for i in range(20))
    variant = {"mask": mask, "parameters": [{"name": "n", "dtype": "int32"}]}
    shapes = kiln.json("prewarm --dry-run --variant", json.dumps(variant))
    assert json.loads(shapes[0]["variant"]) == variant
    manifest = tmp_path / "manifest"
    for given in shapes, {"q_heads": 32, "head_dim": 128, "variant": variant}:
        manifest.write_text(json.dumps(given))
        assert kiln.json("prewarm --dry-run", manifest) == shapes
    assert "variant.masc" in kiln.error("prewarm --variant", '{"masc": "true"}', status=2)


def test_defaults_follow_the_flags_that_are_given(kiln):
    [shape] = kiln.json("prewarm --dry-run --q-heads 010 --head-dim 80 --topology paged")
    assert (shape["kv_heads"], shape["v_head_dim"], shape["page_size"]) == (10, 80, 16)


def test_a_config_serves_with_nothing_compiled(kiln, tmp_path):
    config = tmp_path / "config.json"
    config.write_text('{"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 64}')
    compiled = kiln.json("prewarm --tp 2", config)["compiled"]
    line = f"run {SHAPE} --topology paged --mask causal --seq 40 --q-len 1 --append"
    report = kiln.json(line, KILN_NO_COMPILE=1)
    assert compiled > 1
    assert (report["compiled"], report["cached"], report["correct"]) == (0, compiled, True)


@pytest.mark.parametrize(
    "line",
    [
        f"run {SHAPE} --v-head-dim 32 --dtype fp16 --kv-dtype fp8 --mask window --sinks --seq 8",
        f"prewarm {SHAPE} --target sm_80 --prefill warp --decode none",
        f"run {SHAPE} --topology varlen --decode none --seq 8",
        "prewarm --merge --dtype fp32",
        "prewarm --quantize --dtype fp32",
        f"""prewarm {SHAPE} --variant {{"mask":"max(h,kv_idx)!='0'"}}""",
    ],
)
def test_a_miss_gives_the_command_that_mends_it(kiln, tmp_path, line):
    server = {"KILN_CACHE_DIR": tmp_path / "it's here", "KILN_CPU_ISA": "generic"}
    stderr = kiln(line, status=1, KILN_NO_COMPILE=1, **server).stderr
    [command] = [text for text in stderr.splitlines() if "kiln prewarm" in text]
    path = f"{kiln.program.parent}:{os.environ['PATH']}"
    subprocess.run(command, shell=True, env=kiln.env | {"PATH": path}, check=True)
    report = kiln.json(line, KILN_NO_COMPILE=1, **server)
    assert (report["compiled"], report["cached"]) == (0, 3 if "varlen" in line else 1)


def test_a_record_replays_and_a_bad_shape_fails_alone(kiln, tmp_path):
    record, manifest = tmp_path / "record", tmp_path / "manifest"
    kiln(f"run {SHAPE} --seq 8", status=1, KILN_RECORD=record, KILN_NO_COMPILE=1)
    manifest.write_text('[{"q_heads": 1, "head_dim": 1000}]')
    report = kiln.json("prewarm", manifest, record, status=2)
    assert (report["compiled"], report["failed"]) == (1, 1)
    assert "head_dim is 1000" in report["failures"][0]["error"]
    assert kiln.json(f"run {SHAPE} --seq 8", KILN_NO_COMPILE=1)["cached"] == 1


def test_a_record_of_varlen_with_no_decode_replays(kiln, tmp_path):
    record = tmp_path / "record"
    line = f"run {SHAPE} --topology varlen --decode none --seq 8"
    kiln(line, status=1, KILN_RECORD=record, KILN_NO_COMPILE=1)
    assert [shape["topology"] for shape in kiln.json("prewarm --dry-run", record)] == ["varlen"]


def test_a_dry_run_names_a_bad_shape_and_lists_the_rest(kiln, tmp_path):
    manifest = tmp_path / "manifest"
    manifest.write_text('{"q_heads": 7, "head_dim": [1000, 64]}')
    result = kiln("prewarm --dry-run --json", manifest, status=2)
    assert [shape["head_dim"] for shape in json.loads(result.stdout)] == [64]
    assert "--q-heads 7" in result.stderr


def test_tp_replaces_that_of_a_manifest(kiln, tmp_path):
    manifest = tmp_path / "manifest"
    manifest.write_text('{"q_heads": 32, "head_dim": 64, "tp": 2}')
    for flags, heads in ("", 16), ("--tp 4", 8):
        [shape] = kiln.json(f"prewarm --dry-run {flags}", manifest)
        assert shape["q_heads"] == heads


def test_a_terminal_gets_a_bar(kiln):
    line = "prewarm --merge --dtype fp16,bf16"
    screen, terminal = pty.openpty()
    env = kiln.env | {"TERM": "xterm"}
    subprocess.run([kiln.program, *line.split()], stderr=terminal, env=env, check=True)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:
        while part := reader.read(4096):
            shown += part
    assert b"\r\x1b[K[" + b"." * 30 + b"] 0/2 binaries" in shown
    assert b"#" * 30 + b"] 2/2" in shown
    assert shown.endswith(b"\r\x1b[K")
    plain = kiln(line).stderr
    assert "[2/2] ready: merge" in plain
    assert "\x1b" not in plain


def test_an_interrupt_keeps_what_is_done_and_leaves_no_worker(kiln):
    dims = ",".join(str(dim) for dim in range(8, 200, 8))
    line = [kiln.program, "prewarm", "-j", "1", "--head-dim", dims]
    line = ["env", "--default-signal=INT", *line]  # A job in the background inherits it ignored.
    with subprocess.Popen(line, stderr=subprocess.PIPE, env=kiln.env, text=True) as process:
        ready = process.stderr.readline()
        workers = []
        while not workers:
            assert process.poll() is None
            workers = [child for child, parent in parents().items() if parent == process.pid]
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    deadline = time.monotonic() + 60
    while parents().keys() & workers:
        assert time.monotonic() < deadline
    dim = re.search(r"ready: .* d(\d+) ", ready)[1]
    assert kiln.json(f"prewarm --head-dim {dim}", KILN_NO_COMPILE=1)["cached"] == 1


def parents():
    """Of each process that has not ended."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent = stat.read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                found[int(stat.parent.name)] = int(parent)
    return found
