"""The package, installed away from the checkout. KILN_TEST_PIP=1 adds real builds, of minutes."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import kiln
from kiln import _core

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())

builds = pytest.mark.skipif(not os.environ.get("KILN_TEST_PIP"), reason="needs KILN_TEST_PIP=1")


@pytest.fixture
def run(tmp_path):
    """Runs a command in an empty folder, with an empty cache, and nothing that leads back here."""
    hidden = ("KILN_", "PYTHONPATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV")
    env = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    env["KILN_CACHE_DIR"] = str(tmp_path / "cache")
    return lambda *command: subprocess.check_output(command, cwd=tmp_path, env=env, text=True)


def assert_works(run, home, python, command):
    """Python compiles with the installed worker, and the command lists that kernel."""
    script = """if True:
        import kiln, numpy as np
        x = np.ones((1, 3, 1, 8), np.float32)
        assert np.allclose(kiln.attention(x, x, x), 1) and kiln.stats()["compiles"] == 1
        print(kiln.__file__)
        print(*{line.split()[-1] for line in open("/proc/self/maps") if "/libkiln" in line})
    """
    module, library = map(Path, run(python, "-c", script).split())
    assert module.is_relative_to(home)
    assert library.is_relative_to(module.parent)
    assert (module.parent / "py.typed").exists()
    assert (module.parent / "_core.pyi").exists()
    (entry,) = json.loads(run(*command, "cache", "list", "--json"))
    assert entry["target"].startswith("cpu")


def test_what_a_wheel_holds_works_elsewhere(run, build_dir, tmp_path):
    """Lays out this build as a wheel would be."""
    settings = PROJECT["tool"]["scikit-build"]
    package = tmp_path / settings["wheel"]["install-dir"]
    shutil.copytree(ROOT / settings["wheel"]["packages"][0], package)
    for component in settings["install"]["components"]:
        run("cmake", "--install", build_dir, "--component", component, "--prefix", package)
    module, function = PROJECT["project"]["scripts"]["kiln"].split(":")
    command = (sys.executable, "-c", f"import {module}; {module}.{function}()")
    assert_works(run, tmp_path, sys.executable, command)


@builds
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_pip_installs_it(run, tmp_path, route):
    """The git route takes the last commit, and not the working tree."""
    run(sys.executable, "-m", "venv", "venv")
    programs, source = tmp_path / "venv" / "bin", f"git+{ROOT.as_uri()}"
    if route == "wheel":
        run(programs / "pip", "wheel", ROOT)
        (source,) = tmp_path.glob("kiln_attention-*.whl")
    run(programs / "pip", "install", source, "numpy", "nvidia-cuda-nvrtc")
    assert_works(run, tmp_path / "venv", programs / "python", [programs / "kiln"])
    # NVRTC is found beside the package, though the environment is not active.
    run(programs / "kiln", "prewarm", "--q-heads", "1", "--head-dim", "64", "--target", "sm_80")


def test_the_manual_names_each_library_that_a_wheel_needs(run, build_dir):
    everywhere = {"libc", "libm", "libgcc_s", "libstdc++", "libz", "libkiln"}
    manual = (ROOT / "docs" / "install.md").read_text()
    files = [_core.__file__, *build_dir.glob("lib/libkiln.so"), *build_dir.glob("libexec/kiln/*")]
    headers = run("readelf", "--dynamic", build_dir / "bin" / "kiln", *files)
    needed = set(re.findall(r"NEEDED.*\[(lib.+?)(?:-\d+)?\.so", headers))
    assert "libsqlite3" in needed
    assert [name for name in needed - everywhere if f"`{name}`" not in manual] == []


def test_the_stubs_declare_all_of_the_extension():
    def declared(body):
        return {node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}

    def public(namespace):
        return {name for name in dir(namespace) if not name.startswith("_")}

    stubs = ast.parse(Path(kiln.__file__).with_name("_core.pyi").read_text()).body
    assert declared(stubs) == public(_core)
    for node in stubs:
        if isinstance(node, ast.ClassDef):
            assert declared(node.body) == public(getattr(_core, node.name))
