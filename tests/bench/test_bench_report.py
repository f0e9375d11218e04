import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

sys.path.append(str(Path(__file__).parents[2] / "bench"))

from chart import chart
from render import render
from results import GROUPS, ROOT, add_times, load, merge, new_result
from supervisor import Attempt, Plan, kill_tree, supervise


def row(group, place, name, seconds, missing=None):
    rivals = {**(seconds or {}), **(missing or {})}
    result = new_result(group, place, name, "Some Card, PyTorch 0", [*rivals][1:])
    if seconds:
        add_times(result, seconds)
    result["not measured"].update(missing or {})
    return result


DECODE = [
    row("decode", 0, "1 x 4096", {"Kiln": 1e-5, "cuDNN": 2e-5, "FlashInfer (XQA)": 1.1e-5}),
    row("decode", 1, "2 x 4096", {"Kiln": 2e-3, "cuDNN": 1.6e-3}, {"FlashInfer (XQA)": "no nvcc"}),
]


@pytest.fixture
def pages(tmp_path):
    (tmp_path / "docs").mkdir()
    for page in "README.md", "docs/performance.md":
        shutil.copy(ROOT / page, tmp_path / page)
    return tmp_path


def test_merging_replaces_a_row_whole_and_keeps_the_order(tmp_path):
    file = tmp_path / "results.json"
    again = row("decode", 0, "1 x 4096", {"Kiln": 1e-5, "cuDNN": 3e-5})
    dense = row("dense", 0, "1 x 4096", {"Kiln": 1.0})
    for result in DECODE[1], DECODE[0], again, dense:
        merge(file, [result])
    assert load(file) == [dense, again, DECODE[1]]


def test_a_table_shows_losses_back_ends_and_gaps(pages):
    render(DECODE, pages)
    page = (pages / "docs/performance.md").read_text()
    assert "| 1 x 4096 | 10.0 µs | 2.00x | 1.10x (XQA) |" in page
    assert "| 2 x 4096 | 2.00 ms | **0.80x** | not measured |" in page
    assert "| Geometric mean |  | 1.26x | 1.10x |" in page
    assert "- FlashInfer (XQA) is not measured on 2 x 4096: `no nvcc`" in page


def test_a_long_group_shows_its_worst_rows_and_a_new_seed_replaces_the_last(pages):
    file = pages / "results.json"
    for seed in 1, 2:
        times = [{"Kiln": 100, "FA3": 100 + (7 * place) % 40} for place in range(40)]
        results = merge(file, [row("steps", i, f"{seed}/{i}", t) for i, t in enumerate(times)])
    render(results, pages)
    table = (pages / "docs/performance.md").read_text().partition("bench: steps")[2]
    last_cells = [line.split("|")[-2].strip() for line in table.splitlines()[6:14]]
    assert last_cells == ["1.00x", "1.01x", "1.02x", "1.03x", "1.04x", "1.20x", "1.39x", "1.19x"]
    assert "| Geometric mean of all 40 |" in table


def test_the_chart_takes_only_the_rows_that_were_measured():
    failed = row("fp8", 0, "D128", None, {"Kiln": "a wrong result", "bf16": "not reached"})
    texts = ElementTree.fromstring(chart([*DECODE, failed])).itertext()
    words = [text for text in texts if text.strip()]
    assert words[words.index("2x+") + 1 :] == [
        *("Decode against cuDNN", "1.26x"),
        *("Decode against FlashInfer", "1.10x"),
        *("Decode, 1 x 4096 against cuDNN", "2.00x"),
    ]


def test_rendering_keeps_the_prose_and_the_other_groups(pages):
    page = pages / "docs/performance.md"
    render([row(group, 0, f"old {group}", {"Kiln": 1.0}) for group in GROUPS], pages)
    before = page.read_text()
    render(DECODE, pages)
    assert "old decode" not in page.read_text()
    assert "old dense" in page.read_text()
    render([row("decode", 0, "old decode", {"Kiln": 1.0})], pages)
    assert page.read_text() == before
    assert before.startswith((ROOT / "docs/performance.md").read_text().partition("<!--")[0])


def test_the_readme_gets_a_chart(pages):
    render(DECODE, pages)
    assert "(docs/performance.svg)\n\nOn Some Card." in (pages / "README.md").read_text()
    assert (pages / "docs/performance.svg").read_text() == chart(DECODE)


def test_a_page_without_its_markers_is_an_error(pages):
    (pages / "docs/performance.md").write_text("prose")
    with pytest.raises(SystemExit, match="lacks '<!-- bench: decode -->'"):
        render(DECODE, pages)


def faulty_contest(plan, pipe):
    for place, name in enumerate(("a", "b", "c")):
        if ("dense", name) in plan.done:
            continue
        result = row("dense", place, name, None)
        for peer, fault in ("crasher", lambda: os._exit(3)), ("sleeper", lambda: time.sleep(600)):
            if ("dense", peer) in plan.broken:
                result["not measured"][peer] = plan.broken["dense", peer]
            else:
                pipe.send(Attempt(result, peer))
                fault()
        pipe.send(Attempt(result, "Kiln"))
        if name == "b":
            os._exit(4)
        pipe.send(result)
    pipe.send(None)


def test_a_run_outlives_contenders_that_crash_or_hang():
    peers = {
        "crasher": "the process ended with status 3 at a",
        "sleeper": "no answer in 2 s at a",
    }
    results = list(supervise(Plan(["dense"]), 2, faulty_contest))
    assert {result["row"]: result["not measured"] for result in results} == {
        "a": peers,
        "b": peers | {"Kiln": "the process ended with status 4"},
        "c": peers,
    }


def test_a_contender_ends_with_the_compilers_that_left_its_group():
    command = ["sh", "-c", "setsid sh -c 'echo started; exec sleep 100' & wait"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as contender:
        assert contender.stdout.readline() == b"started\n"
        process = psutil.Process(contender.pid)
        kill_tree(process)
        # The pipe stays open for as long as any of them lives.
        assert contender.communicate(timeout=30)[0] == b""
    kill_tree(process)  # One that has gone is no error.
