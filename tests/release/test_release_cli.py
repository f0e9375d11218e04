"""A script written for the release finds its commands, flags, JSON fields and variables."""

import json
import re
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "interface/cli.json").read_text())
PLACES = {
    "bundle": HERE / "stored/bundle.kiln",
    "shape": "--target cpu --q-heads 2 --kv-heads 1 --head-dim 8 --dtype fp32 --topology varlen",
}


def flags_of(kiln, command):
    """Each flag in the help, with `=` after one that takes a value."""
    rows = re.findall(r"^ +(-[-\w, ]*?[a-z])( [A-Z]+\b)?(?: |$)", kiln(command, "-h").stdout, re.M)
    return {
        flag + ("=" if value else "") for flags, value in rows for flag in re.split(", *", flags)
    }


def fields_of(value, path=""):
    """The path and the type of each value that is not null."""
    if isinstance(value, dict):
        return {field for name in value for field in fields_of(value[name], f"{path}.{name}")}
    if isinstance(value, list):
        return {f"{path}[]"} | {field for item in value for field in fields_of(item, f"{path}[]")}
    kinds = {bool: "boolean", int: "number", float: "number", str: "string"}
    return {path} | ({f"{path}: {kinds[type(value)]}"} if value is not None else set())


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_flags(kiln, command):
    assert set(RELEASED["flags"][command].split()) <= flags_of(kiln, command)


def test_json_fields(kiln, tmp_path):
    """The commands run in order, on one cache."""
    for line, released in RELEASED["fields"].items():
        *words, status = line.format(folder=tmp_path, **PLACES).split()
        env = dict(word.split("=") for word in words if word.startswith("KILN_"))
        command = " ".join(word for word in words if not word.startswith("KILN_"))
        found = fields_of(kiln.json(command, status=int(status), OMP_NUM_THREADS=1, **env))
        assert set(released) - found == set(), line


@pytest.mark.parametrize("variable", RELEASED["variables"])
def test_a_variable_is_still_read(kiln, variable):
    """Each has a value that shows in what `doctor` says."""
    value, status, sign = RELEASED["variables"][variable]
    result = kiln("doctor --json", status=status, **{variable: value})
    assert sign in result.stdout + result.stderr
