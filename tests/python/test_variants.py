"""Variants against PyTorch's SDPA, which is given each as a tensor."""

import numpy as np
import pytest
import torch

import kiln
import problems
import reference

LENGTH = 150
QUERY, KEY = np.ogrid[:LENGTH, :LENGTH]


@pytest.fixture
def problem(rng):
    return problems.dense(rng, LENGTH, LENGTH, "fp16")


def check(backend, problem, variant, attn_mask, **options):
    q, k, v = (torch.from_numpy(x).double().transpose(1, 2) for x in problem.values())
    mask = torch.from_numpy(attn_mask if attn_mask.dtype == bool else attn_mask.astype(np.float64))
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
    actual = backend.call(kiln.attention, problem, variant=variant, **options)
    reference.assert_close(actual, expected.transpose(1, 2).numpy())


def test_documents_by_a_mask_and_by_a_bound(backend, problem):
    starts = np.repeat([0, 1, 70, 71], [1, 69, 1, 79]).astype(np.int32)
    seen = (starts[QUERY] <= KEY) & (KEY <= QUERY)
    for text in {"mask": "start[q_idx] == start[kv_idx]"}, {"first_key": "start[q_idx]"}:
        check(backend, problem, kiln.Variant(**text, start=backend.put(starts)), seen, causal=True)


def test_new_values_compile_nothing(backend, problem):
    compiles = []
    for prefix in 40, np.int64(0), 1000:
        variant = kiln.Variant(last_key="max(q_pos, prefix - 1)", prefix=prefix)
        check(backend, problem, variant, (KEY <= QUERY) | (prefix > KEY))
        compiles.append(kiln.stats()["compiles"])
    assert len(set(compiles)) == 1


def test_a_relative_bias_in_a_tensor_that_needs_a_copy(backend, problem, rng):
    table = rng.standard_normal((33, problem["q"].shape[2]), np.float32).T
    # The names of other arguments are free.
    values = {"k": backend.put(table.T).T, "q": 16, "v": 0.5, "out": np.True_}
    variant = kiln.Variant(score="out ? score + v * k[h][kv_idx - q_pos + q] : 0", **values)
    check(backend, problem, variant, table[:, np.clip(KEY - QUERY + 16, 0, 32)] / 2)


@pytest.mark.parametrize("axes", ["bhqk", "b11k", "11qk"])
def test_mask_tensors_broadcast(backend, problem, rng, axes):
    batch, _, heads, _ = problem["q"].shape
    shape = [{"b": batch, "h": heads, "1": 1}.get(axis, LENGTH) for axis in axes]
    seen = rng.random(shape) < 0.3
    added = np.where(seen, rng.standard_normal(shape), np.finfo(np.float32).min).astype(np.float32)
    for mask in seen, added:
        check(backend, problem, kiln.Variant.from_mask(backend.put(mask)), mask)


def test_a_query_that_sees_nothing_gives_zero(backend, problem):
    variant = kiln.Variant.from_mask(backend.put((QUERY % 2 == 0) & (KEY >= 0))[None, None])
    out, lse = backend.call(kiln.attention, problem, variant=variant, return_lse=True)
    assert not out[:, 1::2].any()
    assert np.all(lse[:, 1::2] == -np.inf)
    assert np.isfinite(lse[:, ::2]).all()


def test_a_bound_past_every_key_hides_none(backend, problem):
    variant = kiln.Variant(first_key="q_pos - w", last_key="b ? infinity : x", w=2**31 - 1, x=1e30)
    out = backend.call(kiln.attention, problem, variant=variant)
    reference.assert_close(out, reference.attention(**problem)[0])


def test_a_division_by_zero_does_not_end_the_process(problem):
    variant = kiln.Variant(mask="kv_idx % n + least / m == 7", n=0, m=-1, least=-(2**31))
    assert np.isfinite(kiln.attention(**problem, variant=variant)).all()


def test_a_kernel_keeps_its_variant_and_takes_new_values(problem):
    def prefix_lm(prefix):
        return kiln.Variant(last_key="max(q_pos, prefix - 1)", prefix=prefix)

    (_, _, heads, dim), kv_heads = problem["q"].shape, problem["k"].shape[2]
    shape = kiln.Shape(q_heads=heads, kv_heads=kv_heads, head_dim=dim, variant=prefix_lm(9))
    assert not kiln.prewarm(shape, dtype="fp16", target="cpu").failures
    compiles = kiln.stats()["compiles"]
    kernel = kiln.get_kernel(shape, "fp16", "cpu")
    assert kiln.stats()["compiles"] == compiles
    assert np.array_equal(kernel(**problem), kiln.attention(**problem, variant=prefix_lm(9)))
    longer = {"variant": prefix_lm(99), **problem}
    assert np.array_equal(kernel(**longer), kiln.attention(**longer))
    with pytest.raises(kiln.Error, match=r"variant differs from the kernel's.*int32"):
        kernel(**problem, variant=prefix_lm(9.0))


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ("kv_idx < 3", "must be a kiln.Variant"),
        (np.ones((LENGTH, LENGTH), bool), "from_mask"),
        (kiln.Variant(mask=lambda b, h, q, k: True), "mask is .* C\\+\\+, as a string"),
        (kiln.Variant(mask="true", n="3"), "variant's n is '3'"),
        (kiln.Variant(mask="true", n=1 << 40), "variant's n is .* int32"),
        (kiln.Variant(mask="true", t=np.ones(3)), "variant's t has dtype float64"),
        (kiln.Variant(mask="true", **{"1 + 1": 2}), "needs a name"),
        (kiln.Variant(mask="0 <= q_pos - kv_idx < 4"), "compares the result of a comparison"),
        (kiln.Variant(mask="kv_idx <= qidx"), "mask:1:11: error.*qidx"),
        (kiln.Variant.from_mask(np.ones((1, 1, LENGTH, 3), bool)), "attn_mask has shape"),
        (kiln.Variant.from_mask(np.ones(LENGTH, np.int32)), "attn_mask has dtype int32"),
        (kiln.Variant.from_mask(True), "attn_mask has 0 axes"),
    ],
)
def test_a_mistake_is_named(problem, variant, message):
    with pytest.raises(kiln.Error, match=message):
        kiln.attention(**problem, variant=variant)
