import json

import numpy as np
import pytest

import kiln

SHAPE = kiln.Shape(q_heads=2, head_dim=8, mask="causal")  # No other test has it.


def test_a_prewarmed_model_compiles_nothing(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"n_head": 4, "n_embd": 32, "attn_gate": 1}))
    steps = []
    with pytest.warns(RuntimeWarning, match="attn_gate"):
        report = kiln.prewarm(
            tmp_path,
            SHAPE,
            topology="dense",
            tp=[1, 2],
            dtype=np.float32,
            target="cpu",
            progress=lambda *step: steps.append(step),
        )
    assert (report.compiled + report.cached, report.failures) == (1, {})
    assert "model_type" in report.notes[0]
    assert steps == [(0, 1), (1, 1)]

    before = kiln.stats()["compiles"]
    kiln.attention(*np.ones((3, 1, 4, 2, 8), np.float32), causal=True)
    assert kiln.stats()["compiles"] == before


def test_a_failure_is_reported():
    with pytest.warns(RuntimeWarning, match="576"):
        report = kiln.prewarm(head_dim=1000, target="cpu")
    assert [error.code for error in report.failures.values()] == ["invalid_argument"]


def test_progress_can_stop_it():
    with pytest.raises(ZeroDivisionError):
        kiln.prewarm(SHAPE, target="cpu", progress=lambda done, total: total / done)


@pytest.mark.parametrize(
    ("source", "choices", "named"),
    [
        ("absent.json", {}, "absent.json"),
        (4, {}, "source is 4"),
        (SHAPE, {"ranks": 2}, "ranks"),
        (SHAPE, {"tp": 1.5}, "tp"),
        (SHAPE, {"jobs": -1}, "jobs"),
    ],
)
def test_bad_arguments_are_named(source, choices, named):
    with pytest.raises(kiln.Error, match=named):
        kiln.prewarm(source, **choices)


def test_a_future_gives_the_kernel_or_its_error():
    future = kiln.get_kernel_async(SHAPE, np.float32, "cpu")
    assert future.result() == kiln.get_kernel(SHAPE, "fp32", "cpu")
    with pytest.raises(kiln.Error, match="sm_1"):
        kiln.get_kernel_async(SHAPE, "fp32", "sm_1").result()
