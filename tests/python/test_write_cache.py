"""kiln.write_cache, and the types and tables in which engines keep their caches."""

import ml_dtypes
import numpy as np
import pytest
import torch

import kiln
import problems
import reference
from problems import DIM, KV_HEADS, PAGE

FORMATS = {
    "fp8": ml_dtypes.float8_e4m3fn,
    "fp8_e5m2": ml_dtypes.float8_e5m2,
    "fp8_e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
}


def write(rng, slots=(5, -1, 47, 48, 16), rows=7):
    k, v = problems.normal(rng, (2, rows, KV_HEADS, DIM))
    k_cache, v_cache = np.zeros((2, 3, PAGE, KV_HEADS, DIM), np.float16)
    return {"k": k, "v": v, "k_cache": k_cache, "v_cache": v_cache, "slots": np.array(slots)}


def stored(problem, name):
    pool = problem[f"{name}_cache"].reshape(-1, KV_HEADS, DIM).copy()
    for row, slot in zip(problem[name], problem["slots"], strict=False):
        if 0 <= slot < len(pool):
            pool[slot] = row
    return pool.reshape(problem[f"{name}_cache"].shape)


def test_rows_go_to_their_slots(backend, rng):
    problem = write(rng)
    tensors = backend.put_all(problem)
    assert kiln.write_cache(**tensors) is None
    for name in "kv":
        np.testing.assert_array_equal(backend.get(tensors[f"{name}_cache"]), stored(problem, name))


def test_it_traces(pytorch, rng):
    problem = write(rng)
    tensors = pytorch.put_all(problem)
    torch.compile(kiln.write_cache, fullgraph=True, backend="aot_eager")(**tensors)
    np.testing.assert_array_equal(pytorch.get(tensors["v_cache"]), stored(problem, "v"))


def test_rows_of_the_cache_itself_are_read_first():
    cache = torch.arange(32.0).half().view(2, PAGE, 1, 1).repeat(1, 1, KV_HEADS, DIM)
    kiln.write_cache(cache[0], cache[0], cache, cache.clone(), torch.arange(1, PAGE + 1))
    assert cache.flatten(0, 1)[:, 0, 0].tolist() == [0, *range(PAGE), *range(PAGE + 1, 32)]


@pytest.mark.parametrize("name", FORMATS)
def test_every_fp16_is_quantised_to_the_nearest(pytorch, name):
    values = np.arange(1 << 16).astype(np.uint16).view(np.float16).reshape(-1, KV_HEADS, DIM)
    scales = np.array([1, 4], np.float32)
    caches = pytorch.put(np.zeros((2, len(values) // PAGE, PAGE, KV_HEADS, DIM), np.uint8))
    rows, slots = pytorch.put(values), pytorch.put(np.arange(len(values)))
    kiln.write_cache(rows, rows, *caches, slots, 0.5, pytorch.put(scales), kv_dtype=name)
    largest = float(ml_dtypes.finfo(FORMATS[name]).max)
    for cache, scale in zip(caches, (0.5, scales[:, None]), strict=True):
        with np.errstate(invalid="ignore"):
            expected = (values.astype(np.float32) / scale).clip(-largest, largest)
        actual = pytorch.get(cache).view(FORMATS[name]).reshape(values.shape)
        np.testing.assert_array_equal(
            actual.astype(np.float32), expected.astype(FORMATS[name]).astype(np.float32)
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"slots": np.zeros(8, np.int32)}, "slots has 8 entries, but k has only 7 rows"),
        ({"slots": np.zeros(2, np.float32)}, "slots has dtype fp32"),
        ({"k": np.zeros((7, DIM), np.float16)}, "k has 2 axes"),
        ({"v_cache": np.zeros((3, PAGE, 1, DIM), np.float16)}, "v_cache has shape"),
        ({"k_cache": np.zeros((3, PAGE, KV_HEADS, DIM), np.uint8)}, "say which FP8"),
        ({"k": np.zeros((7, KV_HEADS, DIM), np.float32)}, "the rows to write have fp32"),
        ({"kv_dtype": "fp8"}, "k_cache has dtype fp16, but kv_dtype is fp8"),
        ({"k_scale": 2}, "k_scale is given, but it needs that tensor to be fp8"),
    ],
)
def test_a_refusal_writes_nothing(rng, changes, message):
    problem = write(rng) | changes
    with pytest.raises(kiln.Error, match=message):
        kiln.write_cache(**problem)
    assert not problem["k_cache"].any()


def test_its_binary_is_the_paged_kernels_own(rng):
    kiln.attention_paged(**problems.paged(rng), causal=True)
    before = kiln.stats()["compiles"]
    kiln.write_cache(**write(rng))
    assert kiln.stats()["compiles"] == before


def test_bytes_are_read_as_the_fp8_that_they_hold(backend, rng):
    problem = problems.paged(rng, kv_dtype="fp8")
    as_bytes = problem | {name: problem[name].view(np.uint8) for name in ("k_cache", "v_cache")}
    out = backend.call(kiln.attention_paged, as_bytes, causal=True, kv_dtype=torch.float8_e4m3fn)
    reference.assert_close(out, reference.attention_paged(**problem, causal=True)[0])


def test_a_table_of_slots_is_used_in_place(pytorch, rng):
    """Each slot starts a page of an overlapping view, and every 16th column is a page's first."""
    problem = problems.paged(rng, q_lens=(1, 40, 5), cache_lens=(200, 50, 7))
    expected, _ = reference.attention_paged(**problem, causal=True)
    slots = problem["block_table"][[2, 0, 1], :, None] * PAGE + np.arange(PAGE)
    tensors = pytorch.put_all(problem)
    tensors["block_table"] = pytorch.put(slots.reshape(3, -1))[:, ::PAGE]
    for name in ("k_cache", "v_cache"):
        tensors[name] = tensors[name].flatten(0, 1).unfold(0, PAGE, 1).permute(0, 3, 1, 2)
    out = kiln.attention_paged(**tensors, causal=True, table_rows=pytorch.put(np.array([1, 2, 0])))
    reference.assert_close(pytorch.get(out), expected)


def test_results_go_into_the_callers_buffers(pytorch, rng):
    problem = problems.dense(rng)
    q, k, v = pytorch.put_all(problem).values()

    def in_halves(out, lse):
        kiln.attention(q, k[:, :70], v[:, :70], out=out, lse=lse)
        rest = kiln.attention(q, k[:, 70:], v[:, 70:], return_lse=True)
        return kiln.merge(out, lse, *rest, out=out, lse=lse)

    for function in in_halves, torch.compile(in_halves, fullgraph=True, backend="aot_eager"):
        out, lse = torch.empty_like(q), q.new_empty((2, 4, 37), dtype=torch.float32).mT
        assert function(out, lse)[1].data_ptr() == lse.data_ptr()
        actual = pytorch.get(out), pytorch.get(lse.contiguous())
        reference.assert_matches(actual, reference.attention(**problem))


def test_an_fp8_result_is_within_one_rounding(pytorch, rng):
    problem = problems.dense(rng, q_len=3, kv_len=900) | {"sinks": problems.SINKS}
    expected = (reference.attention(**problem)[0] * 4096).clip(-448, 448)
    tensors = pytorch.put_all(problem | {"sinks": problems.SINKS.astype(ml_dtypes.bfloat16)})
    out = torch.empty_like(tensors["q"], dtype=torch.float8_e4m3fn)
    kiln.attention(**tensors, out=out, out_scale=1 / 4096)
    assert abs(expected).max() == 448
    np.testing.assert_allclose(pytorch.get(out).astype(float), expected, rtol=2**-4, atol=0.5)
    with pytest.raises(kiln.Error, match="out_scale is given, but it needs that tensor to be fp8"):
        kiln.attention(**pytorch.put_all(problems.dense(rng)), out_scale=2)


def test_a_mask_of_bytes_hides_keys(rng):
    problem = problems.dense(rng)
    mask = np.tril(np.full((37, 150), 7, np.uint8), 150 - 37)
    out = kiln.attention(**problem, variant=kiln.Variant.from_mask(mask))
    reference.assert_close(out, reference.attention(**problem, causal=True)[0])
