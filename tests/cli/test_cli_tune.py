"""`kiln tune` on the CPU. Which candidate wins depends on times, so no test asks that."""

import json
import re
import sys

import pytest

SHAPE = "--q-heads 2 --kv-heads 1 --head-dim 16 --dtype fp32 --mask causal"
PAGED = f"{SHAPE} --topology paged"
DEFAULT = "cpu:rows=256:keys=96"

# Stands between the library and its compiler. Each edit keeps the message's length.
FAULTY_WORKER = """#!{python}
import subprocess, sys, tempfile
request = sys.stdin.buffer.read()
if {wrong!r} in request:
    request = request.replace(b"auto mask = Mask::causal;", b"auto mask = Mask::full  ;")
if b"auto keys = 192;" in request or b"auto rows = 512;" in request:
    request = request.replace(b"struct Config {{", b"strict Config {{")
with tempfile.TemporaryFile() as file:
    file.write(request)
    file.seek(0)
    sys.exit(subprocess.run([{worker!r}], stdin=file, pass_fds=[3]).returncode)
"""


@pytest.fixture
def faulty_worker(kiln, tmp_path):
    def make(wrong):
        worker = kiln.json("doctor")["worker"]
        path = tmp_path / "worker"
        path.write_text(FAULTY_WORKER.format(python=sys.executable, worker=worker, wrong=wrong))
        path.chmod(0o755)
        return path

    return make


def tuning_of(kiln):
    [entry] = kiln.json("cache list --kernel tuning")
    return json.loads(kiln.json(f"cache show {entry['key']}")["text"])


def test_the_winners_are_stored_and_run_and_nothing_else_is_left(kiln, tmp_path):
    record = tmp_path / "record"
    report = kiln.json(f"tune {PAGED} --batch 2 --seq 300", TMPDIR=tmp_path, KILN_RECORD=record)
    assert [r["sizes"] for r in report["results"]] == ["2x300x300", "2x1x300"]
    assert len(report["candidates"]) >= 10
    assert all(c["speedup"] > 0 and c["dropped"] is None for c in report["candidates"])
    winners = {r["phase"]: "" if r["default"] else r["kernel"] for r in report["results"]}
    assert tuning_of(kiln) == {"version": 1, **winners}

    run = kiln.json(f"run {PAGED} --seq 100", KILN_NO_COMPILE=1)
    assert len(kiln.json("cache list")) == run["cached"] + 1
    assert not list(tmp_path.iterdir())

    # The two phases have a binary each if their knobs differ.
    forced = kiln.json(f"run {PAGED} --seq 600 --prefill cpu:rows=512 --decode cpu")
    assert [b["kernel"] for b in forced["binaries"]].count("cpu_attention") == 2


def test_a_candidate_that_is_wrong_or_does_not_compile_is_dropped(kiln, faulty_worker):
    report = kiln.json(f"tune {SHAPE} --seq 64", KILN_WORKER=faulty_worker(b"auto keys = 48;"))
    by_name = {c["kernel"]: c for c in report["candidates"]}
    assert by_name["cpu:rows=256:keys=48"]["dropped"].startswith("is wrong")
    assert by_name["cpu:rows=256:keys=48"]["speedup"] is None
    assert "strict" in by_name["cpu:rows=256:keys=192"]["dropped"]
    assert tuning_of(kiln)["prefill"] in ("", "cpu:rows=128:keys=96")


def test_a_wrong_default_is_a_failure(kiln, faulty_worker):
    result = kiln(f"tune {SHAPE} --seq 64", status=1, KILN_WORKER=faulty_worker(b"Config"))
    assert f"{DEFAULT}, is wrong" in result.stderr
    assert kiln.json("cache list") == []


def test_a_reset_stores_the_defaults_and_remove_forgets_them(kiln):
    kiln(f"tune {SHAPE} --reset")
    assert tuning_of(kiln) == {"version": 1, "prefill": "", "decode": ""}
    assert kiln.json("cache remove --kernel tuning")["removed"] == 1


def test_a_dry_run_needs_no_device_and_writes_nothing(kiln):
    line = "tune --target sm_90 --topology paged --kv-heads 8 --dry-run"
    report = kiln.json(f"{line} --prefill warp")
    assert [r["phase"] for r in report["results"]] == ["prefill", "decode"]
    names = [c["kernel"] for c in report["candidates"] if c["phase"] == "prefill"]
    assert "warp" in names
    assert 3 < len(names) == len(set(names)) < 30
    [decode] = kiln.json(f"{line} --batch 3 --seq 99 --q-len 1,4")["results"]
    assert (decode["phase"], decode["sizes"]) == ("decode", "3x1x99 3x4x99")
    assert not kiln.cache_dir.exists()


def test_what_cannot_be_tuned_says_why(kiln):
    assert "cannot run on sm_90" in kiln("tune --target sm_90", status=1).stderr
    assert "KILN_NO_COMPILE" in kiln.error("tune", status=2, KILN_NO_COMPILE=1)
    assert "no knob 'kyes'" in kiln("tune --prefill cpu:kyes=48", status=2).stderr
    assert "memory" in kiln("tune --seq 2000000000", status=2).stderr
    report = kiln.json("tune --topology varlen --head-dim 16,9999 --dry-run", status=2)
    assert (len(report["results"]), len(report["failures"])) == (1, 1)


def test_plan_shows_the_knobs(kiln):
    knobs = kiln.json(f"plan {SHAPE} --prefill cpu:keys=48")["knobs"]
    assert knobs[1] == {"phase": "prefill", "knob": "keys", "value": 48, "choices": "48 96 192"}


def test_the_manual_has_every_flag_in_the_help(kiln, source_dir):
    flag = re.compile(r"--[a-z-]+")
    pages = [(source_dir / f"docs/{name}.md").read_text() for name in ("cli", "prewarm", "tuning")]
    assert set(flag.findall(kiln("tune --help").stdout)) <= set(flag.findall("".join(pages)))


def test_a_variant_is_tuned(kiln):
    variant = '{"first_key": "q_pos - w", "parameters": [{"name": "w", "dtype": "int32"}]}'
    line = "tune --topology varlen --q-heads 2 --head-dim 8 --batch 1 --seq 64 --variant"
    assert "'v', which is no parameter" in kiln.error(line, variant, "--value", "v=9", status=2)
    (result,) = kiln.json(line, variant, "--value", "w=9")["results"]
    assert "variant" in result["shape"]
    assert "tuning" in [entry["kernel"] for entry in kiln.json("cache list")]
