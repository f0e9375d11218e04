"""What all commands share: help, --json, bad input and output that cannot be written."""

import json
import os
import re

import pytest

CACHE = ["list", "show", "stats", "verify", "prune", "remove", "export", "import", "push", "pull"]
COMMANDS = ["check", "run", "prewarm", *(f"cache {command}" for command in CACHE), "plan", "doctor"]


def test_version(kiln):
    assert re.fullmatch(r"kiln \d+\.\d+\.\d+\n", kiln("--version").stdout)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_has_every_flag_in_the_help(kiln, source_dir, command):
    text = kiln(f"{command} --help").stdout
    assert f"kiln {command}" in text
    flag = re.compile(r"--[a-z-]+")
    pages = [source_dir / f"docs/{name}.md" for name in ("cli", command.split()[0])]
    manual = "".join(page.read_text() for page in pages if page.exists())
    assert set(flag.findall(text)) <= set(flag.findall(manual))


@pytest.mark.parametrize("line", ["--json cache stats", "cache --json stats", "cache stats --json"])
def test_json_may_come_anywhere(kiln, line):
    assert json.loads(kiln(line).stdout)["entries"] == 0


def test_json_survives_a_path_that_is_not_utf8(kiln, tmp_path):
    stats = kiln.json("cache stats", KILN_CACHE_DIR=tmp_path / os.fsdecode(b"caf\xe9"))
    assert stats["directory"].endswith("caf\N{REPLACEMENT CHARACTER}")


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("", "prewarm"),
        ("bake", "bake"),
        ("run doctor", "doctor"),
        ("run --heads 4", "--heads"),
        ("run --seq", "--seq"),
        ("run --seq 1k", "--seq is '1k'"),
        ("run --seq 0", "--seq is '0'"),
        ("run --batch -1", "--batch is '-1'"),
        ("run --batch 99999999999999999999", "--batch"),
        ("run --dtype fp64", "bf16"),
        ("run --dtype int32", "int32"),
        ("run --dtype fp32 --kv-dtype fp8", "fp32"),
        ("run --mask triangle", "causal"),
        ("run --q-heads 6 --kv-heads 4", "kv_heads"),
        ("run --head-dim 577", "576"),
        ("run --page-size 16", "paged"),
        ("run --append", "--topology paged"),
        ("run --topology paged --append --seq 2 --q-len 3", "--q-len"),
        ("run --topology paged --append --by-slot --rope neox", "--by-slot needs --append"),
        ("run --window-left 5", "--mask window"),
        ("run --target sm_9", "sm_90"),
        ("run --prefill hopper", "CPU"),
        ("run --batch 2000000000 --seq 2000000000 --q-heads 2000000000", "memory"),
        ("run --topology paged --page-size 2000000000 --seq 1", "memory"),
        ("run --q-heads 1 --head-dim 8 --seq 3000000", "FLOP"),
        ("prewarm --target cpu --target nope", "nope"),
        ("prewarm --dry-run --head-dim 1000", "head_dim"),
        ("prewarm --head-dim 64,1000", "head_dim"),
        ("prewarm --page-size 16", "paged"),
        ("prewarm --topology varlen --decode block", "paged"),
        ("prewarm --tp 2,0", "--tp is '0'"),
        ("prewarm absent.json", "absent.json: No such file"),
        ("prewarm -j 0", "--jobs"),
        ("cache", "list"),
        ("cache show", "KEY"),
        ("cache show xyz", "hex"),
        ("cache show abc", "no key"),
        ("cache show abc --source --binary out", "--source"),
        ("plan", "--rows or --chunk"),
        ("plan --rows 1 --chunk 1", "--chunk"),
        ("plan --rows 1 --align 2", "--chunk"),
        ("plan --rows 1 --axis w", "--axis"),
        ("plan --rows 1 --limits metal", "hip"),
        ("plan --rows 1 --limits hip --target sm_90", "--target"),
        ("plan --rows 1000000000000 --no-fold", "launches"),
        ("plan --chunk 70000 --align 70000", "alignment"),
    ],
)
def test_bad_input_is_named_before_any_work(kiln, line, named):
    assert named in kiln.error(line, status=2)
    assert not kiln.cache_dir.exists()


def test_a_closed_pipe_is_no_failure(kiln):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        assert kiln("cache stats", stdout=pipe).stderr == ""


def test_a_full_disk_is_a_failure(kiln):
    with open("/dev/full", "wb") as full:
        assert "cannot write" in kiln("cache stats", status=1, stdout=full).stderr
