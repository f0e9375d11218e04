import pickle

import ml_dtypes
import numpy as np
import pytest

import kiln
import problems


def zeros(*shape, dtype=np.float16):
    return np.zeros(shape, dtype)


def refusal(function, *arguments, **keywords):
    with pytest.raises(kiln.Error) as raised:
        function(*arguments, **keywords)
    assert raised.value.code == "invalid_argument"
    return str(raised.value)


# What to change in a good call, and how the message starts.
DENSE = [
    ({"q": None}, "q cannot be used: its type, NoneType,"),
    ({"k": [1.0]}, "k cannot be used: its type, list,"),
    ({"q": zeros(37, 4, 64)}, "q has 3 axes"),
    ({"v": zeros(1, 2, 150, 2, 64)}, "v has 5 axes"),
    ({"q": zeros(2, 37, 4, 64, dtype=np.float64)}, "q has dtype"),
    ({"q": zeros(2, 37, 4, 64, dtype=np.int32)}, "q has dtype int32"),
    ({"k": zeros(2, 150, 2, 64, dtype=np.float32)}, "the dtype of k and v is fp32"),
    ({"v": zeros(2, 150, 2, 64, dtype=np.float32)}, "v has dtype fp32"),
    ({"k": zeros(2, 150, 2, 32)}, "k has shape [2, 150, 2, 32]"),
    ({"v": zeros(2, 149, 2, 64)}, "v has shape [2, 149, 2, 64]"),
    ({"k": zeros(2, 150, 3, 64)}, "q_heads (4) must be a multiple of kv_heads (3)"),
    ({"q": zeros(2, 37, 4, 577)}, "head_dim is 577"),
    ({"out": zeros(2, 36, 4, 64)}, "out has shape"),
    ({"out": zeros(2, 37, 4, 64, dtype=np.float32)}, "out has dtype fp32"),
    ({"causal": "no"}, "causal is 'no'"),
    ({"window": 5}, "window is 5"),
    ({"window": (1.5, 0)}, "window[0] is 1.5"),
    ({"window": (-2, 0)}, "window is (-2, 0)"),
    ({"window": (4, -2), "causal": True}, "window is (4, -2)"),
    ({"scale": "1"}, "scale is '1'"),
    ({"scale": float("nan")}, "scale is nan"),
    ({"softcap": -1}, "softcap is -1"),
    ({"alibi_slopes": zeros(3, dtype=np.float32)}, "alibi_slopes has shape [3]"),
    ({"sinks": zeros(4, dtype=np.int32)}, "sinks has dtype int32"),
    ({"rope_cos": zeros(150, 32)}, "rope_sin is missing"),
    ({"rope_style": "none"}, "rope_style is 'none'"),
    ({"k_scale": 0.5}, "k_scale is given, but"),
    ({"v_scale": "half"}, "v_scale is 'half'"),
    ({"num_splits": -1}, "num_splits is -1"),
    ({"num_splits": 2**40}, "num_splits is 1099511627776"),
    ({"k_new": zeros(2, 2, 64)}, "k_new is given, but"),
    ({"casual": True}, "there is no option 'casual'"),
]

PAGED = [
    ({"k_cache": zeros(60, 2, 64)}, "k_cache has 3 axes"),
    ({"v_cache": zeros(59, 16, 2, 64)}, "v_cache has shape"),
    ({"block_table": None}, "block_table is missing"),
    ({"block_table": zeros(3, 20, dtype=np.float32)}, "block_table has dtype fp32"),
    ({"cache_lens": zeros(2, dtype=np.int32)}, "cache_lens has shape [2]"),
    ({"q": zeros(4, 4, 64)}, "q has 4 queries for the 3 sequences"),
    ({"k_new": zeros(3, 2, 64)}, "v_new is missing"),
]


@pytest.mark.parametrize(("change", "message"), DENSE, ids=[case[1] for case in DENSE])
def test_dense(backend, rng, change, message):
    arguments = backend.put_all(problems.dense(rng) | change)
    assert refusal(kiln.attention, **arguments).startswith(message)


@pytest.mark.parametrize(("change", "message"), PAGED, ids=[case[1] for case in PAGED])
def test_paged(backend, rng, change, message):
    arguments = backend.put_all(problems.paged(rng) | change)
    assert refusal(kiln.attention_paged, **arguments, causal=True).startswith(message)


def test_varlen(backend, rng):
    arguments = backend.put_all(problems.varlen(rng) | {"cu_seqlens_k": zeros(3, dtype=np.int32)})
    assert refusal(kiln.attention_varlen, **arguments, causal=True).startswith("cu_seqlens_k has")


def test_merge(backend):
    out, lse = backend.put(zeros(5, 4, 64)), backend.put(zeros(5, 4, dtype=np.float32))
    assert refusal(kiln.merge, out, lse, out, lse[:4]).startswith("lse_b has shape [4, 4]")
    assert refusal(kiln.merge, out, None, out, lse).startswith("lse_a cannot be used")


@pytest.mark.parametrize("dtype", [">f2", object, ml_dtypes.float8_e3m4, "f2,u1"])
def test_arrays_that_numpy_cannot_export(rng, dtype):
    k = zeros(2, 150, 2, 64, dtype=dtype)
    arguments = problems.dense(rng) | {"k": k["f0"] if k.dtype.names else k}
    assert refusal(kiln.attention, **arguments).startswith("k cannot be shared")


@pytest.mark.parametrize("name", ["out", "k_cache"])
def test_read_only_arrays_are_not_written(rng, name):
    arguments = problems.paged(rng, append=True) | {"out": zeros(3, 4, 64)}
    arguments[name].flags.writeable = False
    message = refusal(kiln.attention_paged, **arguments, causal=True)
    assert message == f"{name} is written to, but it is read-only"


def test_a_limit_is_met_before_any_compile_or_allocation():
    q = np.broadcast_to(zeros(24), (1, 2**40, 1, 24))
    before = kiln.stats()
    assert refusal(kiln.attention, q, q, q).startswith(f"q has an axis of {2**40}")
    assert kiln.stats() == before


def test_an_error_can_cross_processes():
    error = pickle.loads(pickle.dumps(kiln.Error("no compiler", "unavailable")))
    assert (str(error), error.code) == ("no compiler", "unavailable")
