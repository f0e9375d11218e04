import json

import pytest

SMALL = "run --q-heads 4 --kv-heads 2 --head-dim 16"


@pytest.fixture(scope="module")
def shared(new_cli):
    """One cache for the tests that do not count compiles."""
    return new_cli()


def test_a_bare_run_prints_a_table(kiln):
    result = kiln("run")
    lines = [line.split() for line in result.stdout.splitlines()]
    assert ["target", "cpu"] in lines
    assert ["correct", "yes"] in lines
    assert result.stderr == ""


def test_a_second_process_compiles_nothing(kiln):
    cold = kiln.json(f"{SMALL} --seq 50")
    assert (cold["compiled"], cold["cached"]) == (1, 0)
    assert 0 < cold["error"] <= cold["tolerance"] == 6e-3

    warm = kiln.json(f"{SMALL} --seq 50", KILN_WORKER="/nonexistent")
    assert (warm["compiled"], warm["cached"]) == (0, 1)
    assert warm["error"] == pytest.approx(cold["error"])

    other = kiln.json(f"{SMALL} --seq 70 --batch 3 --seed 1")
    assert (other["compiled"], other["rows_checked"]) == (0, 3 * 70 * 4)


@pytest.mark.parametrize(
    ("flags", "shape"),
    [
        (
            "--topology varlen --dtype fp32 --v-head-dim 24 --rope neox --alibi",
            "varlen fp32 4/2 heads d16/24 full alibi rope neox",
        ),
        (
            "--topology paged --kv-dtype fp8 --q-len 1 --append --num-splits 2 --softcap --sinks",
            "paged bf16/fp8 4/2 heads d16 page 16 full softcap sinks",
        ),
    ],
)
def test_flags_reach_the_kernel(kiln, flags, shape):
    report = kiln.json(f"{SMALL} --batch 2 --seq 40 {flags}")
    assert report["shape"] == shape
    assert report["correct"] is True


@pytest.mark.parametrize(
    ("flags", "queries", "left", "right"),
    [
        ("--mask full", 7, 99, 99),
        ("--mask causal", 20, 99, 0),
        ("--mask causal", 1, 99, 0),
        ("--mask causal", 31, 99, 0),
        ("--mask window --window-left 3 --window-right 2", 9, 3, 2),
        ("--mask window --window-left -1 --window-right 4", 31, 99, 4),
        ("--mask window --window-left 0 --window-right -1", 20, 0, 99),
    ],
)
def test_rates_count_only_what_is_visible(shared, flags, queries, left, right):
    batch, keys = 3, 20
    report = shared.json(f"{SMALL} --batch {batch} --seq {keys} --q-len {queries} {flags}")
    positions = range(keys - queries, keys)
    visible = [j for c in positions for j in range(keys) if c - left <= j <= c + right]

    seconds = report["launch_seconds"]
    assert report["compute_rate"] * seconds == pytest.approx(4 * batch * 4 * 16 * len(visible))
    key_bytes = 2 * (16 + 16) * 2
    assert report["kv_read_rate"] * seconds == pytest.approx(batch * len(set(visible)) * key_bytes)


def test_a_wrong_result_fails_and_is_not_timed(kiln):
    worker = kiln.saboteur(rb"\nKILN_ENTRY\((\w+), .*", rb'\nextern "C" void \1() {}')
    report = kiln.json(f"{SMALL} --seq 8", status=1, KILN_WORKER=worker)
    assert (report["correct"], report["error"]) == (False, None)
    assert "launch_seconds" not in report
    assert "the result is wrong" in kiln(f"{SMALL} --seq 8", status=1).stderr


TREE = json.dumps(
    {
        "score": "score * gain",
        "mask": "int draft = kv_idx - (kv_len - q_len); return draft < 0 || sees[q_idx][draft];",
        "first_key": "start[b]",
        "parameters": [
            {"name": "gain", "dtype": "fp32"},
            {"name": "sees", "dtype": "bool", "axes": "**"},
            {"name": "start", "dtype": "int32", "axes": "b"},
        ],
    }
)
RAGGED = f"{SMALL} --topology varlen --seq 40,0,90 --q-len 2 --variant"


@pytest.mark.parametrize("dtype", ["fp16", "fp32"])
def test_a_row_that_a_sink_leaves_subnormal_is_no_fault(shared, dtype):
    flags = f"--alibi --sinks --dtype {dtype} --q-heads 8 --head-dim 32 --seq 16 --q-len 4000"
    assert shared.json(f"run --target cpu {flags}")["correct"] is True


def test_a_step_is_scheduled_over_shared_pages(shared):
    line = f"{SMALL} --topology paged --seq 2000,1500,2100 --q-len 1,3,1 --schedule --shared-keys"
    assert shared.json(line, "0,1024,2000", "--shared-with", "0,0,1")["correct"] is True
    assert "2 entries, but there are 3" in shared.error(line, "0,1024", status=2)
    assert "sequence 0 a later one" in shared.error(line, "1024", "--shared-with", "1", status=2)
    assert "need --topology paged" in shared.error(f"{SMALL} --schedule", status=2)


def test_a_variant_is_run_and_checked(shared):
    values = ["--value", "sees=[[true,false],[0,1]]", "--value", "start=3..30"]
    result = shared(RAGGED, TREE, *values, "--json")
    report = json.loads(result.stdout)
    assert (report["correct"], report["batch"], report["rows_checked"]) == (True, 3, 24)
    assert "--value gain=N sets it" in result.stderr


def test_a_variants_check_does_not_rest_on_the_kernel(kiln):
    worker = kiln.saboteur(rb"if constexpr \(Variant::has_score\) x =", b"if (false) x =")
    report = kiln.json(RAGGED, TREE, "--value", "gain=2", status=1, KILN_WORKER=worker)
    assert report["error"] > 0.1


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("gian=2", "'gian', which is no parameter"),
        ("gain", "give NAME=3"),
        ("gain=[2]", "has 1 axes; it must have 0"),
        ("sees=[[1,0],[1]]", "rows of one length"),
        ("sees=[[2]]", "holds 2, which is no bool"),
        ("start=0.5..3", "holds 0.5, which is no int32"),
        ("start=9..3", "ends below its start"),
        ("sees=" + "[" * 99, "more than 4 axes"),
    ],
)
def test_a_bad_value_is_named(shared, value, message):
    assert message in shared.error(RAGGED, TREE, "--value", value, status=2)


@pytest.mark.parametrize(
    "flags",
    [
        "--value w=1",
        "--cap 2",
        "--rope-dim 4",
        "--rope neox --rope-dim 5",
        "--index-dtype int64",
        "--sink-dtype fp16",
        "--entries 4",
        "--split-q",
        "--sparse keys --query-block 64",
        "--sparse blocks --map-blocks",
        "--scale-tensors",
        "--padding 3",
        "--topology varlen --zero-padding",
        "--seq 3,4",
        "--topology varlen --q-len 1,2,3 --seq 3,4",
    ],
)
def test_a_flag_that_would_be_ignored_is_refused(kiln, flags):
    last = [word for word in flags.split() if word.startswith("--")][-1]
    assert last in kiln.error(f"{SMALL} {flags}", status=2)


def test_a_result_of_another_type_is_refused(kiln):
    assert "out_dtype is fp16" in kiln.error(f"{SMALL} --out-dtype fp16", status=2)


def test_a_missing_device_fails_before_any_compile(kiln):
    assert "kiln prewarm" in kiln.error("run --target sm_90", status=1)
    assert not kiln.cache_dir.exists()


def test_a_missing_compiler_fails(kiln):
    assert "KILN_CLANG" in kiln.error(SMALL, status=1, KILN_CLANG="/nonexistent")


def test_an_unusable_cache_is_only_a_warning(kiln):
    kiln.cache_dir.touch()
    assert kiln(f"{SMALL} --seq 8").stderr.count("warning") == 1
