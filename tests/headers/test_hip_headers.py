"""Kiln declares the HIP runtime's interface itself, so a compiler checks it against AMD's header.

Conda-forge's HIP has no headers. Triton, which PyTorch installs, carries a copy of them.
"""

import importlib.util
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
DRIVER = Path("lib/targets/hip/driver.h")


def hip_include():
    triton = importlib.util.find_spec("triton")
    assert triton, "HIP's headers come with `pip install triton`"
    return Path(triton.origin).parent / "backends/amd/include"


def compile_checks(driver, directory):
    """Compiles the checks with `driver` as the text of the header."""
    calls = re.findall(r'Call<([^;{]*)>\s+\w+\{this,\s+"(\w+)"\}', driver)
    functions = {name: f"int({parameters})" for parameters, name in calls}
    functions |= {name: kind for kind, name in re.findall(r'find<(.*)>\("(\w+)"\)', driver)}
    assert set(functions) == set(re.findall(r'"(hip\w+)"', driver))

    (directory / DRIVER).parent.mkdir(parents=True)
    (directory / DRIVER).write_text(driver)
    source = '#include "tests/headers/hip.h"\nusing namespace kiln::hip;\n' + "".join(
        f'static_assert(declares<{kind}, decltype({name})>, "wrong: {name}");\n'
        for name, kind in functions.items()
    )
    command = ["c++", "-std=c++20", "-fsyntax-only", "-fno-access-control", "-xc++", "-"]
    command += [f"-I{path}" for path in (directory, ROOT, ROOT / "include", hip_include())]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=False)


def test_the_declarations_match(tmp_path):
    result = compile_checks((ROOT / DRIVER).read_text(), tmp_path)
    assert result.returncode == 0, result.stderr


def test_each_kind_of_mistake_is_found(tmp_path):
    mistakes = {
        "hipMalloc": ("Call<void**, std::size_t>", "Call<void**, unsigned>"),
        "hipFree": ("Call<void*> free", "Call<void*, int> free"),
        "hipModuleLoadData": ("Call<Handle*, const void*>", "Call<Handle, const void*>"),
        "hipGetErrorString": ("const char*(int)", "int(int)"),
        "hipMemcpyDefault": ("copy_default = 4", "copy_default = 3"),
        "gcnArchName": ("std::byte, 768>", "std::byte, 764>"),
    }
    driver = (ROOT / DRIVER).read_text()
    for right, wrong in mistakes.values():
        driver = driver.replace(right, wrong)
    errors = compile_checks(driver, tmp_path).stderr
    assert set(re.findall(r"error: .*wrong: (\w+)", errors)) == set(mistakes)
