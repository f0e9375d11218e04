import shlex

# Seed 13 is a varlen shape, and 14 a paged one with a variant. They bring one wide shape.
FEW = "check --seed 13 --shapes 2"


def test_a_sound_target_passes(kiln):
    report = kiln.json(FEW)
    assert (report["passed"], report["failed"], report["not_run"]) == (3 * 4 + 21 + 21, 0, 0)
    assert (report["target"], report["failures"]) == ("cpu", [])
    assert "clang" in report["compiler"]


def test_a_planted_fault_fails_with_lines_that_show_it(kiln, new_cli):
    worker = kiln.saboteur(rb"log2_e = 1\.44", b"log2_e = 1.54")
    report = kiln.json(FEW, status=1, KILN_WORKER=worker)
    assert report["failed"] == len(report["failures"]) > 8
    assert any("--variant" in failure["command"] for failure in report["failures"])
    assert report["failures"][-1]["command"] == "kiln check --shapes 0 --target cpu"
    assert report["failures"][-1]["error"].startswith(
        "merge of 512 fp32 columns is wrong: out[0][1]"
    )

    sound = new_cli()
    for failure in report["failures"][:8]:
        program, *words = shlex.split(failure["command"])
        assert program == "kiln"
        assert failure["error"] in kiln("", *words, status=1).stderr
    assert sound.json("", *words)["correct"]

    text = kiln(FEW, status=1).stdout
    assert f"command  {report['failures'][0]['command']}\n" in text


def test_a_crash_names_its_case(kiln):
    worker = kiln.saboteur(
        rb"\nKILN_ENTRY\((\w+), .*", rb'\nextern "C" void \1() {*(volatile int*)0;}'
    )
    result = kiln("check --shapes 1", status=1, KILN_WORKER=worker)
    assert "crashed in: kiln run --q-heads" in result.stderr


def test_a_missing_device_is_named(kiln):
    assert "cannot run on sm_90" in kiln.error("check --target sm_90", status=1)
