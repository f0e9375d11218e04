"""Views are used in place where a kernel can take them, and copied where none can."""

import tracemalloc

import numpy as np
import pytest

import kiln
import problems
import reference
from backends import Torch


def heads_first(backend, array):
    return backend.put(array.swapaxes(1, 2)).swapaxes(1, 2)


def padded(backend, array):
    return backend.put(np.concatenate([array, array], axis=-1))[..., : array.shape[-1]]


def misaligned(backend, array):
    return backend.put(np.concatenate([array[..., :1], array], axis=-1))[..., 1:]


def every_other(backend, array):
    return backend.put(np.repeat(array, 2, axis=-1))[..., ::2]


def backwards(backend, array):
    if isinstance(backend, Torch):
        pytest.skip("PyTorch has no negative strides")
    return backend.put(array[:, ::-1])[:, ::-1]


LAYOUTS = [heads_first, padded, misaligned, every_other, backwards]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["q", "k", "v", "out"])
def test_dense(backend, rng, name, layout):
    problem = problems.dense(rng)
    arrays = problem | {"out": np.full_like(problem["q"], np.nan)}
    tensors = backend.put_all(arrays) | {name: layout(backend, arrays[name])}
    assert kiln.attention(**tensors) is tensors["out"]
    reference.assert_close(backend.get(tensors["out"]), reference.attention(**problem)[0])


@pytest.mark.parametrize("dtype", ["bf16", "fp8"])
def test_copies_of_types_that_numpy_lacks(backend, rng, dtype):
    problem = problems.dense(rng, dtype=dtype)
    out = kiln.attention(*(every_other(backend, array) for array in problem.values()))
    reference.assert_close(backend.get(out), reference.attention(**problem)[0], problem["q"].dtype)


@pytest.mark.parametrize("name", ["q", "k_cache", "block_table", "cache_lens"])
def test_paged_arguments_with_gaps(backend, rng, name):
    problem = problems.paged(rng)
    tensors = backend.put_all(problem) | {name: every_other(backend, problem[name])}
    out = backend.get(kiln.attention_paged(**tensors, causal=True))
    reference.assert_close(out, reference.attention_paged(**problem, causal=True)[0])


@pytest.mark.parametrize("layout", [heads_first, padded, misaligned])
def test_appends_reach_the_callers_cache(backend, rng, layout):
    problem = problems.paged(rng, q_lens=(1, 40, 5), append=True)
    caches = {name: layout(backend, problem[name]) for name in ("k_cache", "v_cache")}
    out = backend.get(kiln.attention_paged(**backend.put_all(problem) | caches, causal=True))
    reference.assert_close(out, reference.attention_paged(**problem, causal=True)[0])
    for name, cache in caches.items():
        np.testing.assert_array_equal(backend.get(cache), problem[name])


def test_an_append_that_would_go_to_a_copy_is_refused(backend, rng):
    problem = problems.paged(rng, append=True)
    tensors = backend.put_all(problem) | {"v_cache": every_other(backend, problem["v_cache"])}
    with pytest.raises(kiln.Error, match=r"^v_cache has strides") as raised:
        kiln.attention_paged(**tensors, causal=True)
    assert raised.value.code == "layout"
    np.testing.assert_array_equal(backend.get(tensors["k_cache"]), problem["k_cache"])


def test_out_may_overlap_an_input(backend, rng):
    x = problems.normal(rng, (1, 600, problems.HEADS, problems.DIM))
    tensor = backend.put(x)
    kiln.attention(tensor, tensor[:, :, :2], tensor[:, :, 2:], out=tensor)
    expected, _ = reference.attention(x, x[:, :, :2], x[:, :, 2:])
    reference.assert_close(backend.get(tensor), expected)


def test_numpy_views_that_others_lack(rng):
    q, k, v = problems.dense(rng).values()
    read_only_k = np.broadcast_to(k[:1], k.shape)
    v_at_odd_address = np.frombuffer(b"\0" + v.tobytes(), v.dtype, offset=1).reshape(v.shape)
    views = q, read_only_k, v_at_odd_address
    reference.assert_close(kiln.attention(*views), reference.attention(*views)[0])


def test_slices_of_a_fused_tensor_are_not_copied(rng):
    q, k, v = np.split(problems.normal(rng, (1, 512, 8, problems.DIM)), [4, 6], axis=2)
    out = np.empty_like(q)
    tracemalloc.start()
    kiln.attention(q, k, v, out=out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < k.nbytes / 4
    reference.assert_close(out, reference.attention(q, k, v)[0])


def test_new_rows_may_be_views_of_the_caches(backend, rng):
    """Each is also where another is appended."""
    problem = problems.paged(rng, cache_lens=(1,), q_lens=(9,), append=True)
    page = int(problem["block_table"][0, 0])
    tensors = backend.put_all(problem)
    for new, cache in (("k_new", "v_cache"), ("v_new", "k_cache")):
        problem[new] = problem[cache][page, :9].copy()
        tensors[new] = tensors[cache][page, :9]
    out = kiln.attention_paged(**tensors, causal=True)
    reference.assert_close(backend.get(out), reference.attention_paged(**problem, causal=True)[0])
    for name in ("k_cache", "v_cache"):
        np.testing.assert_array_equal(backend.get(tensors[name]), problem[name])


@pytest.mark.parametrize("last_stride", [1, 2])
def test_an_out_that_overlaps_itself_is_refused(rng, last_stride):
    problem = problems.dense(rng)
    memory = np.zeros(problem["q"].size * 2, np.float16)
    strides = [2 * each for each in (8, 64, 32, last_stride)]
    out = np.lib.stride_tricks.as_strided(memory, problem["q"].shape, strides)
    with pytest.raises(kiln.Error, match=r"^out is written to, but its strides"):
        kiln.attention(**problem, out=out)
    assert not memory.any()


def padded(rng, name, offsets):
    problem = problems.varlen(rng) if name == "varlen" else problems.paged(rng, q_lens=(5, 1, 72))
    for key in {"cu_seqlens_k", "block_table", "cache_lens"} & problem.keys():
        problem[key] = problem[key][: len(offsets) - (key != "cu_seqlens_k")]
    return problem | {"cu_seqlens_q": np.array(offsets, np.int32), "causal": True}


@pytest.mark.parametrize("name", ["varlen", "paged"])
def test_padded_rows_of_a_callers_out_are_left_alone(backend, rng, name):
    problem, attend = padded(rng, name, [0, 5, 5, 40]), getattr(kiln, f"attention_{name}")
    expected = backend.call(attend, problem)[:40]
    sevens = np.full(problem["q"].shape, 7, np.float16)
    for out in (backend.put(sevens), every_other(backend, sevens)):
        attend(**backend.put_all(problem), out=out)
        np.testing.assert_array_equal(backend.get(out + 0), np.concatenate([expected, sevens[40:]]))


@pytest.mark.parametrize("offsets", [[2, 5, 5, 40], [0, 1, 2, 0], [0]], ids=str)
@pytest.mark.parametrize("name", ["varlen", "paged"])
def test_padded_rows_of_kilns_own_results_are_zero(rng, monkeypatch, name, offsets):
    monkeypatch.setattr(np, "empty", lambda shape, dtype: np.full(shape, 7, dtype))
    out, lse = getattr(kiln, f"attention_{name}")(**padded(rng, name, offsets), return_lse=True)
    real = slice(min(offsets), max(offsets))
    for result in (out, lse):
        assert not np.delete(result, real, axis=0).any()
    assert (lse[real] != 0).all()
