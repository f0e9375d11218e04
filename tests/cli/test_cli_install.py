"""Kiln as other projects get it: installed, then moved."""

import os
import re
import shlex
import subprocess

import pytest


def cmake(*arguments):
    subprocess.run(["cmake", *arguments], check=True, timeout=300)


def output(*command, **env):
    return subprocess.check_output(command, env=os.environ | env, text=True, timeout=120)


@pytest.fixture(scope="module")
def toolchain(build_dir):
    """The build's own compilers and flags, with which a sanitized library can be linked."""
    cache = (build_dir / "CMakeCache.txt").read_text()
    return dict(re.findall(r"^(CMAKE_C(?:XX)?_(?:COMPILER|FLAGS)):\w+=(.*)", cache, re.MULTILINE))


@pytest.fixture(scope="module")
def configure(toolchain):
    settings = [f"{name}={value}" for name, value in toolchain.items()]

    def configure(source, tree, *more):
        cmake("-S", source, "-B", tree, "-GNinja", *(f"-D{s}" for s in [*settings, *more]))

    return configure


@pytest.fixture(scope="module")
def prefix(build_dir, tmp_path_factory):
    root = tmp_path_factory.mktemp("install")
    cmake("--install", build_dir, "--prefix", root / "first")
    return (root / "first").rename(root / "moved here")


@pytest.fixture(scope="module")
def library(prefix):
    (link,) = prefix.rglob("libkiln.so")
    return link


def test_the_program_uses_the_library_and_worker_beside_it(new_cli, prefix):
    kiln = new_cli(prefix)
    assert kiln.json("doctor")["worker"].startswith(str(prefix))
    assert kiln.json("run --q-heads 2 --head-dim 16 --seq 8")["compiled"] == 1


def test_the_examples_build_and_run_against_it(kiln, configure, prefix, source_dir, tmp_path):
    configure(source_dir / "examples", tmp_path, f"CMAKE_PREFIX_PATH={prefix}")
    assert f"kiln_DIR:PATH={prefix}" in (tmp_path / "CMakeCache.txt").read_text()
    cmake("--build", tmp_path)
    for source in (*source_dir.glob("examples/*.c"), *source_dir.glob("examples/*.cpp")):
        subprocess.run([tmp_path / source.stem], env=kiln.env, check=True, timeout=120)
    assert kiln.json("cache stats")["entries"] > 0


def test_the_c_example_is_strict_c99_and_builds_through_pkg_config(
    kiln, toolchain, library, source_dir, tmp_path
):
    def pkg_config(*options):
        path = str(library.parent / "pkgconfig")
        return shlex.split(output("pkg-config", *options, "kiln", PKG_CONFIG_LIBDIR=path))

    assert pkg_config("--modversion")[0] in kiln("--version").stdout
    flags = ["-std=c99", "-pedantic-errors", "-Wall", "-Wextra", "-Wstrict-prototypes", "-Werror"]
    flags += ["-Wpadded", *toolchain["CMAKE_CXX_FLAGS"].split(), *pkg_config("--cflags", "--libs")]
    program = tmp_path / "example"
    output(toolchain["CMAKE_C_COMPILER"], source_dir / "examples/c_api.c", *flags, "-o", program)
    env = kiln.env | {"LD_LIBRARY_PATH": str(library.parent)}
    subprocess.run([program], env=env, check=True, timeout=120)


def test_a_project_with_no_cpp_finds_it(configure, prefix, source_dir, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(engine LANGUAGES C)
        find_package(kiln 0.1 REQUIRED)
        add_library(engine OBJECT "{source_dir}/examples/c_api.c")
        target_link_libraries(engine PRIVATE kiln::kiln)
    """)
    configure(tmp_path, tmp_path / "build", f"CMAKE_PREFIX_PATH={prefix}")
    cmake("--build", tmp_path / "build")


def test_the_soname_has_the_major_version(kiln, library):
    version = kiln("--version").stdout.split()[-1]
    soname = re.search(r"SONAME\s+(\S+)", output("objdump", "-p", library))[1]
    assert soname == "libkiln.so." + version.split(".")[0]
    assert library.with_name(soname).samefile(library)


def test_it_exports_the_public_api_and_no_more(prefix, library):
    symbols = output("nm", "-DC", "--defined-only", "--format=just-symbols", library).splitlines()
    headers = "".join(header.read_text() for header in (prefix / "include/kiln").glob("*.h"))
    functions = set(re.findall(r"KILN_API [^(;{]*?(\w+)\(", headers))
    classes = set(re.findall(r"(?:class|struct) KILN_API (\w+)", headers))

    c = {symbol for symbol in symbols if symbol.startswith("kiln_")}
    assert c == {name for name in functions if name.startswith("kiln_")}

    # What lies deeper, such as a method of Runtime::Impl, is private.
    member = r"(?:operator[^(]+|~?\w+)"
    cpp = re.compile(
        rf"(?:(?:typeinfo|typeinfo name|vtable) for kiln::(?:{'|'.join(classes)})"
        rf"|kiln::(?:{'|'.join(functions)}|(?:{'|'.join(classes)})::{member}))"
        r"(?:\[abi:\w+\])?(?:\(.*\)(?: const)?)?"
    )
    assert [symbol for symbol in set(symbols) - c if not cpp.fullmatch(symbol)] == []
    assert "typeinfo for kiln::Error" in symbols


def test_redis_and_the_test_libraries_are_optional(configure, source_dir, tmp_path):
    absent = [f"CMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("GTest", "benchmark", "Boost")]
    configure(source_dir, tmp_path, "BUILD_TESTING=OFF", "KILN_WITH_REDIS=OFF", *absent)
    rules = (tmp_path / "build.ninja").read_text()
    assert "kiln-cli" in rules
    assert [name for name in ("gtest", "hiredis", "sodium", "ssl") if f"lib{name}" in rules] == []
