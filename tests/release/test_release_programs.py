"""C programs that were built against the release run, and C and C++ ones still build."""

import ctypes
import re
import subprocess
from pathlib import Path

import pytest

RELEASED = Path(__file__).parent / "interface"
HEADER = (RELEASED / "kiln/c_api.h").read_text()
PROTOTYPES = re.findall(r"^KILN_API [^;]+;", HEADER, re.M)


@pytest.fixture
def build_and_run(kiln, build_dir, tmp_path):
    def run(source, include):
        compiler = ["cc", "-std=c99"] if source.suffix == ".c" else ["c++", "-std=c++20"]
        library, program = next(build_dir.glob("lib*/libkiln.so.0")), tmp_path / "program"
        link = [library, f"-Wl,-rpath,{library.parent}", "-o", program]
        subprocess.run([*compiler, "-Werror", f"-I{include}", source, *link], check=True)
        return subprocess.check_output([program], env=kiln.env, text=True, timeout=120)

    return run


def test_a_c_program_runs_with_either_header(build_and_run, source_dir):
    assert build_and_run(RELEASED / "program.c", RELEASED) == "compiled\n"
    assert build_and_run(RELEASED / "program.c", source_dir / "include") == "cached\n"


def test_a_cpp_program_builds_and_runs(build_and_run, source_dir):
    assert build_and_run(RELEASED / "program.cpp", source_dir / "include") == "done\n"


def test_each_c_function_is_exported(build_dir):
    library = ctypes.CDLL(next(build_dir.glob("lib*/libkiln.so.0")))
    names = [re.search(r"(\w+)\(", prototype)[1] for prototype in PROTOTYPES]
    assert len(names) == 36
    assert [name for name in names if not hasattr(library, name)] == []


def test_c_fields_constants_and_prototypes_stay(build_and_run, source_dir, tmp_path):
    numbers = re.findall(r"(KILN_\w+) = ", HEADER)
    for struct, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", HEADER, re.S):
        plain = re.sub(r"\(\*(\w+)\)\(.*\)|\[\w+\]", r"\1", body)
        for field in re.findall(r"(\w+)[,;]", plain):
            numbers += [f"offsetof({struct}, {field})", f"sizeof((({struct}*)0)->{field})"]
        if "struct_size" not in body:
            numbers.append(f"sizeof({struct})")
    lines = [f'printf("{number} %ld\\n", (long){number});' for number in numbers]
    # To declare a function again with another type is an error.
    head = ["#include <kiln/c_api.h>", "#include <stdio.h>", *PROTOTYPES]
    source = tmp_path / "layout.c"
    source.write_text("\n".join([*head, "int main(void) {", *lines, "}"]))

    released = build_and_run(source, RELEASED)
    assert "offsetof(kiln_runtime_options, log_user) 152\n" in released
    assert build_and_run(source, source_dir / "include") == released
