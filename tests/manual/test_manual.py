"""Holds the README and docs/ to the code. Their code blocks run on the CPU."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CONFIG = {"num_attention_heads": 8, "head_dim": 64, "torch_dtype": "bfloat16"}
SERVER = f"""#!{sys.executable}
import kiln
shape = kiln.Shape(topology="paged", q_heads=8, head_dim=64, page_size=16, mask="causal")
kiln.get_kernel(shape, "bf16", "sm_90")
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    having = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", having, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def run(new_cli, tmp_path_factory):
    """Runs a command in a folder that has the files which the manual names."""
    folder, cli = tmp_path_factory.mktemp("manual"), new_cli()
    for model in ".", "models/llama", "Llama-3.1-70B", "MODEL":
        (folder / model).mkdir(parents=True, exist_ok=True)
        (folder / model / "config.json").write_text(json.dumps(CONFIG))
    (folder / "server").write_text(SERVER)
    (folder / "server").chmod(0o755)
    env = cli.env | {"PATH": f"{cli.program.parent}:{os.environ['PATH']}"}
    paths = env.get("PYTHONPATH", "").split(os.pathsep)
    env["PYTHONPATH"] = os.pathsep.join(os.path.abspath(path) for path in paths)

    def run(*command):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        result = subprocess.run(command, cwd=folder, env=env, check=False, **options)
        assert result.returncode == 0, f"{command}\n{result.stdout}"
        return result.stdout

    return run


@pages_with("python")
def test_python(run, page):
    run(sys.executable, "-c", "import kiln\n" + "".join(blocks(page, "python")))


@pages_with("console")
def test_a_transcript_is_exact(run, page):
    for transcript in blocks(page, "console"):
        for step in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]:
            command, expected = step.split("\n", 1)
            assert run("bash", "-c", command).strip() == expected.strip()


@pages_with("sh")
def test_commands(run, page):
    """Those of Kiln's, but for what needs a remote tier. Sizes shrink, and nothing is tuned."""
    for line in "".join(blocks(page, "sh")).splitlines():
        if re.match(r"(KILN_\w+=\S+ )*(kiln (?!cache pu)|\./server)", line):
            small = re.sub(r"--seq \d+", "--seq 64", line).replace("/opt/", "")
            small = small.replace("kiln check", "kiln check --shapes 0")
            run("bash", "-c", small.replace("kiln tune", "kiln tune --dry-run"))


def test_the_manifest_and_the_record_are_read(run, tmp_path):
    for text in blocks(ROOT / "docs/prewarm.md", "json"):
        (tmp_path / "file").write_text(text)
        assert "paged" in run("kiln", "prewarm", "--dry-run", tmp_path / "file")
    [variant] = blocks(ROOT / "docs/variants.md", "json")
    run("kiln", "prewarm", "--variant", variant, "--target", "sm_80", "--dry-run")


def build_and_run(run, build_dir, compiler, source):
    program, library = source.with_suffix(""), build_dir / "lib"
    includes = [f"-I{folder}" for folder in (HERE, ROOT, ROOT / "include", source.parent)]
    run(
        *compiler,
        source,
        *includes,
        f"-L{library}",
        f"-Wl,-rpath,{library}",
        "-lkiln",
        "-o",
        program,
    )
    run(program)


def without_includes(block):
    return re.sub(r"^#include .*\n", "", block, flags=re.MULTILINE)


def test_cpp(run, build_dir, tmp_path):
    """As one program, which compiles several times faster than one for each block."""
    [template] = blocks(ROOT / "docs/extending.md", "cuda")
    [cuda] = blocks(ROOT / "docs/grid.md", "cuda")
    text = '#include "context.h"\n' + template[: template.index("namespace")]
    text += f'const char* const source = R"text({template})text";\n'
    text += re.sub(r"(\w+)<<<(.*)>>>", r"on_host(\1, \2)", cuda)
    text += "int main() {\n  check_scale(scale);\n"
    for page in PAGES:
        text += "".join(f"{{\n{without_includes(block)}}}\n" for block in blocks(page, "cpp"))
    (tmp_path / "samples.cpp").write_text(text + "}\n")
    build_and_run(run, build_dir, ["c++", "-std=c++20"], tmp_path / "samples.cpp")


C_PROGRAM = """#include <assert.h>
#include <kiln/c_api.h>
#define check(call) assert((call) == KILN_OK)
short q_data[1 << 22], k_data[1 << 20], v_data[1 << 20], out_data[1 << 22];
kiln_stream stream;
int main(void) {{
{}}}
"""


def test_c(run, build_dir, tmp_path):
    (tmp_path / "samples.c").write_text(C_PROGRAM.format("".join(blocks(ROOT / "docs/c.md", "c"))))
    build_and_run(run, build_dir, ["cc", "-std=c99"], tmp_path / "samples.c")


def test_folders_include_in_the_order_that_is_stated():
    stated = re.search(r"in this order.*?\. ", (ROOT / "docs/architecture.md").read_text(), re.S)
    order = re.findall("`(.*?)`", stated[0])
    rooms = {f"lib/{room.name}" for room in (ROOT / "lib").iterdir() if room.is_dir()}
    assert set(order) == rooms | {"cache", "base"}
    for index, room in enumerate(order):
        above = tuple(f'#include "{other}/' for other in order[:index])
        for file in (ROOT / room).rglob("*"):
            if file.suffix in {".h", ".cpp"} and file.parent.name != "worker":
                lines = file.read_text().splitlines()
                assert not [line for line in lines if line.startswith(above)], file
