import ml_dtypes
import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import kiln
import problems
import reference

FP8 = ml_dtypes.float8_e4m3fn


def test_rows_are_divided_and_rounded(pytorch, rng):
    x = rng.standard_normal((5, 6, 24), np.float32).astype(np.float16)
    scale = np.array([0.5, 2**-10], np.float32)
    expected = (x / np.repeat(scale, 3)[:, None]).clip(-448, 448).astype(FP8)
    rows, scales = pytorch.put(x), pytorch.put(scale)
    compiled = torch.compile(kiln.quantize, fullgraph=True, backend="aot_eager")
    for quantize in kiln.quantize, compiled:
        np.testing.assert_array_equal(pytorch.get(quantize(rows, scales)), expected)
        out = pytorch.put(np.zeros((5, 24, 6), FP8)).mT
        assert quantize(rows.mT.contiguous().mT, scales, out=out) is out
        np.testing.assert_array_equal(pytorch.get(out.contiguous()), expected)


def test_the_transform_keeps_attention_and_tames_outlying_channels(pytorch, rng):
    problem = problems.dense(rng)
    for name in "q", "k":
        problem[name][..., 5] *= 8
    exact = reference.attention(**problem)[0]

    def error(hadamard):
        q, k = (pytorch.call(kiln.quantize, {"x": problem[n]}, hadamard=hadamard) for n in "qk")
        assert q.dtype == FP8
        rounded = reference.attention(q, k, problem["v"])[0]
        return np.linalg.norm(rounded - exact) / np.linalg.norm(exact)

    assert error(True) < 0.6 * error(False)


def test_cupy_is_told_that_it_cannot_hold_the_result(gpu):
    if str(gpu) != "cupy":
        pytest.skip("only CuPy lacks FP8")
    with pytest.raises(kiln.Error, match="CuPy has no arrays of float8_e4m3fn"):
        kiln.quantize(gpu.put(np.zeros((2, 4, 64), np.float16)))


def test_ties_go_to_even_as_in_an_append():
    x = np.full((1, 1, 8), 21.875, np.float16)
    assert (kiln.quantize(x, 7) == 3).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"hadamard": None}, "hadamard is None"), ({"out": 3}, "out is written to")],
)
def test_a_traced_call_names_bad_arguments_too(options, message):
    with pytest.raises(kiln.Error, match=message):
        make_fx(lambda x: kiln.quantize(x, **options))(torch.zeros(2, 4, 64, dtype=torch.float16))


def test_no_rows_give_no_rows():
    assert kiln.quantize(torch.empty(0, 4, 64, dtype=torch.float16)).shape == (0, 4, 64)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((4, 64), {}, "x has 2 axes"),
        ((2, 4, 60), {}, "x has a head_dim of 60"),
        ((2, 4, 64), {"scale": 0}, "scale is 0"),
        ((2, 4, 64), {"scale": torch.ones(3)}, "scale has 3 columns"),
        ((2, 4, 64), {"scale": torch.ones(2, 4)}, r"scale has shape \[2, 4\]"),
        ((2, 4, 64), {"hadamard": "yes"}, "hadamard is 'yes'"),
        ((2, 4, 64), {"out": torch.empty(2, 4, 64)}, "out has dtype fp32; it must be fp8"),
    ],
)
def test_bad_arguments_are_named(shape, options, message):
    with pytest.raises(kiln.Error, match=message):
        kiln.quantize(torch.zeros(shape, dtype=torch.float16), **options)
