"""Drives the built `kiln` program, with a cache of its own for each test."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

# A request counts its bytes, so each replacement is padded.
SABOTEUR = """
import re, subprocess, sys, tempfile

def edit(found):
    return found.expand(NEW).ljust(len(found[0]))

with tempfile.TemporaryFile() as request:
    request.write(re.sub(PATTERN, edit, sys.stdin.buffer.read()))
    request.seek(0)
    sys.exit(subprocess.call([WORKER, *sys.argv[1:]], stdin=request, close_fds=False))
"""


class Cli:
    def __init__(self, program, cache_dir):
        self.program = program
        self.cache_dir = cache_dir
        # Of the caller's settings, only where the compilers are may reach the program.
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("KILN_") or name in ("KILN_NVRTC", "KILN_HIPRTC", "KILN_CLANG")
        }
        # With no GPU to be seen, the default target is the same on every machine.
        self.env |= {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}
        self.env["KILN_CACHE_DIR"] = str(cache_dir)

    def __call__(self, line, *more, status=0, stdout=subprocess.PIPE, **env):
        """Runs the words of `line`, then `more`, and asserts the exit status."""
        result = subprocess.run(
            [self.program, *line.split(), *more],
            env=self.env | {name: str(value) for name, value in env.items()},
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            timeout=120,
            check=False,
        )
        assert result.returncode == status, result.stderr
        return result

    def json(self, line, *more, **options):
        """Standard output, which must be one value of strict JSON."""
        text = self(line, *more, "--json", **options).stdout
        return json.loads(text, parse_constant=pytest.fail)

    def error(self, line, *more, status, **env):
        """The message of a command that must fail with nothing on standard output."""
        result = self(line, *more, status=status, **env)
        assert result.stdout == ""
        assert result.stderr.startswith("kiln: error: ")
        return result.stderr

    def saboteur(self, pattern, replacement):
        """A KILN_WORKER that edits each source, and has the real one compile that."""
        worker = self.cache_dir.with_name("saboteur")
        settings = self.json("doctor")["worker"], pattern, replacement
        worker.write_text(f"#!{sys.executable}\nWORKER, PATTERN, NEW = {settings!r}{SABOTEUR}")
        worker.chmod(0o755)
        return worker


@pytest.fixture(scope="session", autouse=True)
def _empty_cache(tmp_path_factory):
    """For `import kiln`, whose runtime reads the environment in whichever test first uses it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KILN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("inductor")))
        yield


@pytest.fixture(scope="session")
def source_dir():
    return Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def build_dir(source_dir):
    return Path(os.environ.get("KILN_BUILD_DIR") or source_dir / "build").resolve()


@pytest.fixture(scope="session")
def new_cli(build_dir, tmp_path_factory):
    def make(prefix=build_dir):
        return Cli(prefix / "bin" / "kiln", tmp_path_factory.mktemp("cli") / "cache")

    return make


@pytest.fixture
def kiln(new_cli):
    return new_cli()
