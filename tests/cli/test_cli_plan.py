import pytest


def grids(kiln, flags):
    return [launch["grid"] for launch in kiln.json(f"plan {flags}")["launches"]]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--rows 0", []),
        ("--rows 65535", [[1, 65535, 1]]),
        ("--rows 65536", [[1, 32768, 2]]),
        ("--rows 65536 --axis x", [[65536, 1, 1]]),
        ("--rows 65536 --no-fold", [[1, 65535, 1], [1, 1, 1]]),
    ],
)
def test_rows(kiln, flags, expected):
    assert grids(kiln, f"--target sm_90 {flags}") == expected


def test_launches_cover_the_rows_in_order(kiln):
    rows, covered = 10**10, 0
    for launch in kiln.json(f"plan --target sm_90 --rows {rows}")["launches"]:
        x, y, z = launch["grid"]
        assert launch["first_row"] == covered
        assert launch["rows"] <= x * y * z
        assert max(y, z) <= 65535
        covered += launch["rows"]
    assert covered == rows


def test_hip_counts_threads_too(kiln):
    flags = f"--rows {2**24} --axis x --threads 256 --no-fold"
    assert grids(kiln, f"{flags} --limits cuda") == [[2**24, 1, 1]]
    assert grids(kiln, f"{flags} --limits hip") == [[2**24 - 1, 1, 1], [1, 1, 1]]


def test_the_table_shows_the_grid(kiln):
    assert "1 x 32768 x 2" in kiln("plan --target sm_90 --rows 65536").stdout


def test_a_chunk_that_is_too_long_is_capped_with_one_note(kiln):
    line = "plan --target sm_90 --chunk 65536 --align 256"
    assert kiln.json(line) == {"chunk": 65280}
    [note] = kiln(line).stderr.splitlines()
    assert "65280" in note


def test_a_chunk_that_fits_is_unchanged_and_silent(kiln):
    result = kiln("plan --target sm_90 --chunk 65535 --align 256")
    assert (result.stdout.split(), result.stderr) == (["chunk", "65535"], "")


def test_a_shape_gets_its_kernels_and_the_reasons_for_the_rest(kiln):
    line = "plan --target sm_80 --topology paged --kv-heads 8"
    plan = kiln.json(line)
    phases = [k["phase"] for k in plan["chosen"]]
    assert phases == ["prefill", "decode", "merge", "append", "schedule"]
    prefill = plan["chosen"][0]
    assert prefill["kernel"] == "tile"
    assert min(prefill[size] for size in ("rows", "keys", "threads", "shared_bytes")) > 0
    reasons = {k["kernel"]: k["reason"] for k in plan["rejected"] if k["phase"] == "prefill"}
    assert list(reasons) == ["hopper", "warp", "cpu"]
    assert reasons["hopper"] in kiln(line).stdout
    assert not kiln.cache_dir.exists()


def test_an_unlisted_chip_is_planned_by_its_family(kiln):
    plan = kiln.json("plan --target gfx1030 --head-dim 64")
    assert (plan["target"], plan["chosen"][0]["kernel"]) == ("gfx1030", "warp")
    assert "gfx950" in kiln.error("plan --target gfx9500 --head-dim 64", status=2)


def test_a_forced_kernel_is_planned_or_refused(kiln):
    assert kiln.json("plan --target sm_90 --prefill warp")["chosen"][0]["kernel"] == "warp"
    assert "wgmma" in kiln.error("plan --target sm_80 --prefill hopper", status=2)


@pytest.mark.parametrize("grid_flag", ["--rows 1", "--chunk 1", "--limits hip"])
def test_a_shape_excludes_the_grid_flags(kiln, grid_flag):
    assert "--alibi" in kiln.error(f"plan --alibi {grid_flag}", status=2)
