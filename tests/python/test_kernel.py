from dataclasses import replace

import numpy as np
import pytest
import torch

import kiln
import problems
import reference
from problems import DIM, HEADS, KV_HEADS, PAGE

DENSE = kiln.Shape(q_heads=HEADS, kv_heads=KV_HEADS, head_dim=DIM)
PAGED = replace(DENSE, topology="paged", page_size=PAGE, mask="causal")


def test_shows_what_it_holds():
    kernel = kiln.get_kernel(DENSE, "fp16", target="cpu")
    assert kernel.shape == replace(DENSE, v_head_dim=DIM, kv_dtype="fp16")
    assert (kernel.dtype, kernel.target) == ("fp16", "cpu")
    (binary,) = kernel.binaries
    assert "cpu" in binary.kernel
    assert len(bytes.fromhex(binary.key)) == 16
    assert binary.key in repr(kernel)


@pytest.mark.parametrize("dtype", ["float16", torch.float16, np.float16, np.dtype("f2")], ids=repr)
def test_takes_any_name_of_a_dtype(dtype):
    assert kiln.get_kernel(DENSE, dtype, "cpu").dtype == "fp16"


def test_can_be_called(backend, rng):
    problem = problems.dense(rng)
    kernel = kiln.get_kernel(DENSE, "fp16", backend.target)
    actual = backend.call(kernel, problem, scale=0.2, return_lse=True)
    reference.assert_matches(actual, reference.attention(**problem, scale=0.2))


@pytest.mark.parametrize("window", [(-1, -1), (20, 5)])
def test_a_window_kernel_can_be_causal(backend, rng, window):
    problem = problems.dense(rng) | {"causal": True, "window": window}
    kernel = kiln.get_kernel(replace(DENSE, mask="window"), "fp16", backend.target)
    reference.assert_close(backend.call(kernel, problem), reference.attention(**problem)[0])


def test_kernels_can_be_forced(backend, rng):
    prefill, decode = ("cpu", "cpu") if backend.target == "cpu" else ("warp", "block")
    kernel = kiln.get_kernel(PAGED, "fp16", backend.target, prefill=prefill, decode=decode)
    assert prefill in kernel.binaries[0].kernel
    assert any(decode in binary.kernel for binary in kernel.binaries)

    problem = problems.paged(rng, q_lens=(1, 40, 5), append=True)
    tensors = backend.put_all(problem)
    out = kernel(k=tensors.pop("k_cache"), v=tensors.pop("v_cache"), **tensors)
    reference.assert_close(backend.get(out), reference.attention_paged(**problem, causal=True)[0])


@pytest.mark.parametrize(
    ("rope", "options", "message"),
    [
        ("none", {"causal": True}, "causal contradicts"),
        ("none", {"window": (3, 0)}, "window is given"),
        ("none", {"sinks": problems.SINKS}, "sinks is given"),
        ("neox", {"rope_style": "interleaved"}, "rope_style contradicts"),
    ],
)
def test_options_that_are_not_compiled_in_are_refused(rng, rope, options, message):
    kernel = kiln.get_kernel(replace(DENSE, rope=rope), "fp16", "cpu")
    with pytest.raises(kiln.Error, match=message):
        kernel(**problems.dense(rng), **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shape": (4, 2, 64)}, "shape is"),
        ({"shape": replace(DENSE, head_dim=0)}, "head_dim is 0"),
        ({"shape": replace(DENSE, q_heads="4")}, "q_heads is '4'"),
        ({"shape": replace(DENSE, mask="sliding")}, "mask is 'sliding'"),
        ({"dtype": np.float64}, "dtype is 'float64'"),
        ({"target": "sm_1"}, "no target 'sm_1'"),
        ({"target": 90}, "target is 90"),
        ({"prefill": "hopper"}, "hopper: the target is a CPU"),
        ({"decode": "tile"}, "tile: the target is a CPU"),
    ],
)
def test_bad_requests(change, message):
    with pytest.raises(kiln.Error, match=message):
        kiln.get_kernel(**{"shape": DENSE, "dtype": "fp16", "target": "cpu"} | change)


def test_compiles_for_a_gpu_that_is_not_here(rng):
    on_turing = torch.cuda.is_available() and torch.cuda.get_device_capability() == (7, 5)
    try:
        kernel = kiln.get_kernel(DENSE, "fp16", "sm_80" if on_turing else "sm_75")
    except kiln.Error as error:
        if error.code != "unavailable":
            raise
        pytest.skip("NVRTC is not installed")
    assert kernel.binaries[0].registers > 0
    assert kernel.binaries[0].spill_bytes == 0
    with pytest.raises(kiln.Error) as raised:
        kernel(**problems.dense(rng))
    assert raised.value.code == "unavailable"
