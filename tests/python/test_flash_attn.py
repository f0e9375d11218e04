"""kiln.flash_attn against FlashAttention-2's documented behaviour."""

import inspect

import numpy as np
import pytest
import torch

import kiln
import problems
import reference
from kiln import flash_attn

SCORES = "softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0"
COMMON = f"dropout_p=0.0, {SCORES}, alibi_slopes=None, deterministic=False, return_attn_probs=False"
SIGNATURES = {
    "flash_attn_func": f"q, k, v, {COMMON}",
    "flash_attn_varlen_func": "q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, "
    f"{COMMON}, block_table=None, seqused_k=None",
    "flash_attn_with_kvcache": "q, k_cache, v_cache, k=None, v=None, rotary_cos=None, "
    "rotary_sin=None, cache_seqlens=None, cache_batch_idx=None, cache_leftpad=None, "
    f"block_table=None, {SCORES}, rotary_interleaved=True, alibi_slopes=None, num_splits=0, "
    "return_softmax_lse=False",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    parameters = inspect.signature(getattr(flash_attn, name)).parameters.values()
    bare = (str(parameter.replace(annotation=parameter.empty)) for parameter in parameters)
    assert ", ".join(bare) == SIGNATURES[name]


def assert_matches(pytorch, results, expected):
    """Takes FlashAttention's `lse`: heads before tokens, and +inf where no key is seen."""
    out, lse = results[:2]
    assert out.is_contiguous()
    assert lse.is_contiguous()
    lses = np.where(np.isfinite(expected[1]), expected[1], np.inf).swapaxes(-1, -2)
    reference.assert_matches((pytorch.get(out), pytorch.get(lse)), (expected[0], lses))


def test_dense_by_position(pytorch, rng):
    problem = problems.dense(rng)
    options = {k: v for k, v in problems.EVERY_OPTION.items() if not k.startswith(("rope", "sink"))}
    arguments = pytorch.put_all(problem | {"dropout_p": 0.0, "scale": None} | options).values()
    results = flash_attn.flash_attn_func(*arguments, True, True)
    assert_matches(pytorch, results, reference.attention(**problem, **options))
    assert results[2].shape == (0,)


def test_negative_numbers_turn_options_off(pytorch, rng):
    problem = problems.dense(rng)
    out = pytorch.call(flash_attn.flash_attn_func, problem, window_size=[-2, -9], softcap=-1.0)
    reference.assert_close(out, reference.attention(**problem)[0])


def test_varlen(pytorch, rng):
    problem = problems.varlen(rng)
    results = flash_attn.flash_attn_varlen_func(
        *pytorch.put_all(problem).values(), 70, 140, causal=True, return_attn_probs=True
    )
    assert results[1].isposinf().any()
    assert_matches(pytorch, results, reference.attention_varlen(**problem, causal=True))


def test_varlen_on_pages(pytorch, rng):
    problem = problems.paged(rng, (200, 7, 33), q_lens=(20, 1, 3))
    q, k, v, table, _, cu_seqlens_q = pytorch.put_all(problem).values()
    cu_seqlens_k = pytorch.put(problems.offsets(problem["cache_lens"]))
    out = flash_attn.flash_attn_varlen_func(
        q, k, v, cu_seqlens_q, cu_seqlens_k, 20, 200, causal=True, block_table=table
    )
    reference.assert_close(pytorch.get(out), reference.attention_paged(**problem, causal=True)[0])


def test_packed_forms(pytorch, rng):
    qkv = pytorch.put(problems.normal(rng, (2, 9, 3, problems.HEADS, problems.DIM)))
    expected, _ = reference.attention(*map(pytorch.get, qkv.unbind(2)), causal=True)
    rows, starts = qkv.flatten(0, 1), pytorch.put(problems.offsets((9, 9)))
    for out in (
        flash_attn.flash_attn_qkvpacked_func(qkv, 0.0, None, True),
        flash_attn.flash_attn_kvpacked_func(qkv[:, :, 0], qkv[:, :, 1:], causal=True),
        flash_attn.flash_attn_varlen_qkvpacked_func(rows, starts, 9, causal=True),
        flash_attn.flash_attn_varlen_kvpacked_func(
            rows[:, 0], rows[:, 1:], starts, starts, 9, 9, causal=True
        ),
    ):
        reference.assert_close(pytorch.get(out).reshape(expected.shape), expected)
    with pytest.raises(kiln.Error, match=r"^kv has shape \[2, 9, 3, 4, 64\]"):
        flash_attn.flash_attn_kvpacked_func(qkv[:, :, 0], qkv)


def cached(rng, queries, new, **others):
    """Two sequences, in a cache of four that is as long as a page."""
    problem = problems.dense(rng, queries, new)
    caches = problems.dense(rng, kv_len=problems.PAGE, batch=4)
    lengths = {"cache_seqlens": np.array([9, 4], np.int32)}
    problem |= {"k_cache": caches["k"], "v_cache": caches["v"]} | lengths | others
    return problem if new else problem | {"k": None, "v": None}


def attend_cache(q, k_cache, v_cache, k, v, cache_seqlens, causal=False, **others):
    """What flash_attn_with_kvcache is to give. It appends to the caches in place."""
    slots = np.arange(k_cache.shape[1])
    rope = {"rope_style": "interleaved" if others.get("rotary_interleaved", True) else "neox"}
    if "rotary_cos" in others:
        rope |= {"rope_cos": others["rotary_cos"], "rope_sin": others["rotary_sin"]}
    results = []
    for b in range(len(q)):
        pages = others.get("block_table", others.get("cache_batch_idx", range(len(q))))[b]
        page, slot = np.repeat(pages, len(slots)), np.tile(slots, np.size(pages))
        old = np.broadcast_to(len(page) if cache_seqlens is None else cache_seqlens, len(q))[b]
        fresh = old + np.arange(0 if k is None else k.shape[1])
        if k is not None:
            k_cache[page[fresh], slot[fresh]] = reference.rotate(k[b].astype(float), fresh, rope)
            v_cache[page[fresh], slot[fresh]] = v[b]
        rotated = reference.rotate(q[b].astype(float), old + causal * np.arange(q.shape[1]), rope)
        seen = np.arange(others.get("cache_leftpad", [0] * len(q))[b], old + len(fresh))
        keys, values = (cache[None, page[seen], slot[seen]] for cache in (k_cache, v_cache))
        results.append(reference.attention(rotated[None], keys, values, causal=causal))
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]


ROTARY = dict(zip(("rotary_cos", "rotary_sin"), problems.rope_tables(32).values(), strict=True))
PAGES = {"block_table": np.array([[3, 0], [1, 2]], np.int32)}
CACHED = {
    "decode": (1, 1, {"causal": True}),
    "no append": (3, 0, {"causal": True, "cache_seqlens": 11}),
    "full caches": (3, 0, {"causal": True, "cache_seqlens": None}),
    "full pages": (1, 0, {"causal": True, "cache_seqlens": None, **PAGES}),
    "batch indices": (3, 3, {"causal": True, "cache_batch_idx": np.array([3, 1], np.int32)}),
    "left padding": (1, 1, {"causal": True, "cache_leftpad": np.array([5, 0], np.int32)}),
    "rotary on pages": (12, 12, {"causal": True, **ROTARY, **PAGES}),
    "rotary at one position": (3, 3, {**ROTARY, "rotary_interleaved": False}),
    "more keys than queries": (2, 10, {"causal": True, **ROTARY, **PAGES}),
}


def check_case(pytorch, rng, case, function):
    queries, new, others = CACHED[case]
    problem = cached(rng, queries, new, **others)
    tensors = pytorch.put_all(problem)
    assert_matches(pytorch, function(**tensors, return_softmax_lse=True), attend_cache(**problem))
    for name in ("q", "k_cache", "v_cache"):
        reference.assert_close(pytorch.get(tensors[name]), problem[name].astype(float))


@pytest.mark.parametrize("case", CACHED)
def test_with_kvcache(pytorch, rng, case):
    check_case(pytorch, rng, case, flash_attn.flash_attn_with_kvcache)


@pytest.mark.parametrize("case", ["rotary on pages", "more keys than queries"])
def test_with_kvcache_traces(pytorch, rng, case):
    traced = torch.compile(flash_attn.flash_attn_with_kvcache, fullgraph=True, backend="aot_eager")
    check_case(pytorch, rng, case, traced)


@pytest.mark.parametrize("queries", [1, 3], ids=["by indexing", "by the kernel"])
@pytest.mark.parametrize(
    ("change", "appended"),
    [
        ({"cache_batch_idx": [-1, -1]}, {}),
        ({"cache_batch_idx": [-1, 2]}, {(2, 4): (1, 0), (2, 5): (1, 1), (2, 6): (1, 2)}),
        ({"block_table": [[4, 0], [-1, 1]], "cache_seqlens": [14, -9]}, {(0, 0): (0, 2)}),
        ({"cache_seqlens": [15, 99]}, {(0, 15): (0, 0)}),
    ],
)
def test_no_row_is_appended_outside_the_table_or_the_pool(pytorch, rng, queries, change, appended):
    problem = cached(rng, queries, 3, causal=True)
    problem |= {name: np.array(values, np.int32) for name, values in change.items()}
    tensors = pytorch.put_all(problem)
    flash_attn.flash_attn_with_kvcache(**tensors)
    for name in "kv":
        for slot, row in appended.items():
            problem[f"{name}_cache"][slot] = problem[name][row]
        np.testing.assert_array_equal(
            pytorch.get(tensors[f"{name}_cache"]), problem[f"{name}_cache"]
        )


@pytest.mark.parametrize("queries", [3, 20])
def test_left_padding_may_hold_nan(pytorch, rng, queries):
    caches = problems.dense(rng, queries, kv_len=200)
    lengths = {"cache_seqlens": np.array([200, 150]), "cache_leftpad": np.array([37, 130])}
    problem = {"q": caches["q"], "k_cache": caches["k"], "v_cache": caches["v"], **lengths}
    for b, padding in enumerate(lengths["cache_leftpad"]):
        caches["k"][b, :padding] = caches["v"][b, :padding] = np.nan
    actual = flash_attn.flash_attn_with_kvcache(
        **pytorch.put_all(problem), causal=True, return_softmax_lse=True
    )
    assert_matches(pytorch, actual, attend_cache(**problem, k=None, v=None, causal=True))


def test_a_query_may_lie_where_more_keys_are_appended(pytorch, rng):
    problem = cached(rng, 1, 3, causal=True)
    tensors = pytorch.put_all(problem)
    tensors["q"] = tensors["k_cache"][:2, 9:10]
    problem["q"] = problem["k_cache"][:2, 9:10].copy()
    results = flash_attn.flash_attn_with_kvcache(**tensors, return_softmax_lse=True)
    assert_matches(pytorch, results, attend_cache(**problem))


@pytest.mark.parametrize("queries", [1, 3], ids=["by indexing", "by the kernel"])
def test_a_refused_call_appends_nothing(pytorch, rng, queries):
    problem = cached(rng, queries, 3)
    tensors = pytorch.put_all(problem | {"q": problem["q"][:, :, :3]})
    with pytest.raises(kiln.Error, match="heads"):
        flash_attn.flash_attn_with_kvcache(**tensors)
    for name in "k_cache", "v_cache":
        np.testing.assert_array_equal(pytorch.get(tensors[name]), problem[name])


def test_caches_of_any_length_share_one_kernel(pytorch, rng):
    compiles = []
    for length in (16, 64, 100, 333):
        caches = problems.dense(rng, kv_len=length)
        problem = cached(rng, 20, 20, causal=True, k_cache=caches["k"], v_cache=caches["v"])
        problem |= {"k": None, "v": None, "cache_seqlens": np.array([length, length - 3])}
        actual = flash_attn.flash_attn_with_kvcache(
            **pytorch.put_all(problem), return_softmax_lse=True
        )
        assert_matches(pytorch, actual, attend_cache(**problem))
        compiles.append(kiln.stats()["compiles"])
    assert len(set(compiles)) == 1


def test_an_empty_side_merges(pytorch, rng):
    q, k, v = pytorch.put_all(problems.dense(rng)).values()
    out, lse, _ = flash_attn.flash_attn_func(q, k, v, return_attn_probs=True)
    none, no_lse, _ = flash_attn.flash_attn_func(q, k[:, :0], v[:, :0], return_attn_probs=True)
    assert (no_lse == torch.inf).all()
    torch.testing.assert_close(kiln.merge(none, no_lse.mT, out, lse.mT), (out, lse.mT))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"v": None}, "k is given, but it needs v"),
        ({"cache_seqlens": None}, "k is given, but it needs cache_seqlens"),
        ({"k": None, "v": None, **ROTARY}, "rotary_cos is given, but it needs k"),
        ({"cache_batch_idx": np.arange(2), **PAGES}, "cache_batch_idx cannot go with block_table"),
        ({"q": np.zeros((5, 1, 4, 64), np.float16)}, "k_cache has 4 sequences, but q has 5"),
        ({"q": np.zeros((2, 4, 64), np.float16)}, "q has 3 axes"),
        ({"k": np.zeros((1, 3, 2, 64), np.float16)}, "k has shape"),
        ({"v": np.zeros((2, 3, 2, 64), np.float16)}, "v has shape"),
    ],
)
def test_bad_caches_are_named(pytorch, rng, change, message):
    with pytest.raises(kiln.Error, match=f"^{message}"):
        pytorch.call(flash_attn.flash_attn_with_kvcache, cached(rng, 1, 1) | change)


def test_dropout_is_refused(pytorch, rng):
    with pytest.raises(kiln.Error, match=r"^dropout_p is 0.1"):
        pytorch.call(flash_attn.flash_attn_func, problems.dense(rng), dropout_p=0.1)
    with pytest.raises(kiln.Error, match=r"^dropout_p is 0.1"):
        flash_attn.flash_attn_varlen_func(
            *pytorch.put_all(problems.varlen(rng)).values(), 1, 1, 0.1
        )
