"""kiln.flash_attn_interface against FlashAttention-3's documented behaviour, and on Hopper against
FlashAttention-3 itself."""

import importlib
import inspect

import numpy as np
import pytest
import torch

import kiln
import problems
import reference
from kiln import flash_attn_interface
from kiln._kvcache import with_values
from problems import DIM, HEADS, KV_HEADS, PAGE

DESCALES = "q_descale=None, k_descale=None, v_descale=None"
MASKS = "window_size=(-1, -1), attention_chunk=0, softcap=0.0"
COMMON = (
    f"softmax_scale=None, causal=False, qv=None, {DESCALES}, {MASKS}, num_splits=1, "
    "pack_gqa=None, deterministic=False, sm_margin=0, return_attn_probs=False"
)
SIGNATURES = {
    "flash_attn_func": f"q, k, v, {COMMON}",
    "flash_attn_varlen_func": "q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q=None, "
    f"max_seqlen_k=None, seqused_q=None, seqused_k=None, {COMMON}",
    "flash_attn_with_kvcache": "q, k_cache, v_cache, k=None, v=None, qv=None, rotary_cos=None, "
    "rotary_sin=None, cache_seqlens=None, cache_batch_idx=None, cache_leftpad=None, "
    "page_table=None, cu_seqlens_q=None, cu_seqlens_k_new=None, max_seqlen_q=None, "
    f"rotary_seqlens=None, {DESCALES}, softmax_scale=None, causal=False, {MASKS}, "
    "rotary_interleaved=True, scheduler_metadata=None, num_splits=0, pack_gqa=None, sm_margin=0, "
    "return_softmax_lse=False",
}
Q_LENS, CACHE_LENS = (1, 40, 5), (200, 50, 7)


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    parameters = inspect.signature(getattr(flash_attn_interface, name)).parameters.values()
    by_position = (each for each in parameters if each.kind != each.KEYWORD_ONLY)
    bare = (str(each.replace(annotation=each.empty)) for each in by_position)
    assert ", ".join(bare) == SIGNATURES[name]


@pytest.fixture(params=["kiln", "flash-attention-3"] if torch.cuda.is_available() else ["kiln"])
def library(request, pytorch):
    """Each test that takes this holds for both, which is what shows that they are alike."""
    if request.param == "kiln":
        return flash_attn_interface
    if pytorch.device == "cpu" or importlib.util.find_spec("sgl_kernel") is None:
        pytest.skip("FlashAttention-3 needs a GPU, and the package sgl-kernel")
    return importlib.import_module("sgl_kernel.flash_attn")


def assert_matches(pytorch, results, expected):
    out, lse = results[:2]
    reference.assert_matches((pytorch.get(out), pytorch.get(lse).swapaxes(-1, -2)), expected)


def with_cache(library, pytorch, problem, **options):
    """Takes Kiln's names for the tensors. Gives the result, and the caches as they are after it."""
    names = {"block_table": "page_table", "cache_lens": "cache_seqlens", "k_new": "k", "v_new": "v"}
    tensors = pytorch.put_all({names.get(name, name): x for name, x in (problem | options).items()})
    if "k" in tensors and "cu_seqlens_q" in tensors:
        tensors.setdefault("cu_seqlens_k_new", tensors["cu_seqlens_q"])
    results = library.flash_attn_with_kvcache(**tensors, max_seqlen_q=40, return_softmax_lse=True)
    assert len(results) == 4
    return results, pytorch.get(tensors["k_cache"])


def varlen(library, pytorch, problem, **options):
    tensors = pytorch.put_all(problem | options)
    return library.flash_attn_varlen_func(
        **tensors, max_seqlen_q=70, max_seqlen_k=140, return_softmax_lse=True
    )


def test_dense_and_packed(pytorch, rng):
    problem = problems.dense(rng, 37, 37)
    q, k, v = pytorch.put_all(problem).values()
    expected = reference.attention(**problem, causal=True)
    results = flash_attn_interface.flash_attn_func(q, k, v, None, True, return_attn_probs=True)
    assert len(results) == 2
    assert_matches(pytorch, results, expected)
    packed = torch.cat((q, k, v), 2)
    out = flash_attn_interface.flash_attn_qkvpacked_func(packed, causal=True, num_heads_q=HEADS)
    assert torch.equal(out, results[0])


def test_only_the_used_rows_count(library, pytorch, rng):
    problem = problems.varlen(rng)
    used = {"seqused_q": [3, 0, 50, 3], "seqused_k": [9, 2, 100, 0]}
    used = {name: np.array(counts, np.int32) for name, counts in used.items()}
    out, lse = varlen(library, pytorch, problem | used, causal=True)[:2]
    queries, keys = np.r_[0:3, 5:55, 75:78], np.r_[0:9, 9:11, 13:113]
    cut = problem["q"][queries], problem["k"][keys], problem["v"][keys]
    expected = reference.attention_varlen(*cut, *map(problems.offsets, used.values()), causal=True)
    assert_matches(pytorch, (out[queries], lse[:, queries]), expected)


@pytest.mark.parametrize("causal", [True, False])
def test_a_query_sees_only_its_chunk(library, pytorch, rng, causal):
    problem = problems.varlen(rng, [70], [100])
    out = pytorch.get(varlen(library, pytorch, problem, attention_chunk=48, causal=causal)[0])
    for queries, keys in (np.r_[0:18], np.r_[0:48]), (np.r_[18:66], np.r_[48:96]):
        chunk = problem["q"][None, queries], problem["k"][None, keys], problem["v"][None, keys]
        reference.assert_close(out[queries], reference.attention(*chunk, causal=causal)[0][0])


@pytest.mark.parametrize("append", [False, True])
def test_packed_queries_on_pages(library, pytorch, rng, append):
    problem = problems.paged(rng, CACHE_LENS, Q_LENS, append)
    ones = np.ones((3, KV_HEADS), np.float32)
    results, k_cache = with_cache(library, pytorch, problem, causal=True, k_descale=ones)
    assert_matches(pytorch, results, reference.attention_paged(**problem, causal=True))
    np.testing.assert_array_equal(k_cache, problem["k_cache"])


def test_new_keys_of_their_own_lengths_and_positions(library, pytorch, rng):
    problem, counts, origins = problems.paged(rng, CACHE_LENS, Q_LENS), (3, 41, 0), (9, 0, 100)
    k, v = problems.normal(rng, (2, sum(counts), KV_HEADS, DIM))
    rope = problems.rope_tables(dtype=np.float16)
    results, _ = with_cache(
        library,
        pytorch,
        problem | {"k_new": k, "v_new": v, "cu_seqlens_k_new": problems.offsets(counts)},
        **{name.replace("rope", "rotary"): table for name, table in rope.items()},
        rotary_seqlens=np.array(origins, np.int32),
        rotary_interleaved=False,
        causal=True,
    )

    def turned(x, lengths):
        positions = np.concatenate(
            [a + np.arange(n) for a, n in zip(origins, lengths, strict=True)]
        )
        return reference.rotate(x.astype(np.float64), positions, rope)

    appending = problem | {"q": np.zeros((len(k), HEADS, DIM)), "k_new": turned(k, counts)}
    reference.attention_paged(**appending | {"v_new": v, "cu_seqlens_q": problems.offsets(counts)})
    after = {"q": turned(problem["q"], Q_LENS), "cache_lens": problem["cache_lens"] + counts}
    assert_matches(pytorch, results, reference.attention_paged(**problem | after, causal=True))


def test_rows_of_the_table_sinks_and_a_buffer(pytorch, rng):
    problem, sinks = problems.paged(rng), problems.SINKS
    expected = reference.attention_paged(**problem, causal=True, sinks=sinks)
    out = torch.empty(3, 1, HEADS, DIM, dtype=torch.half, device=pytorch.device)
    moved = {"q": problem["q"][:, None], "block_table": problem["block_table"][[2, 0, 1]]}
    options = {"cache_batch_idx": np.array([1, 2, 0]), "sinks": sinks, "out": out, "causal": True}
    results, _ = with_cache(flash_attn_interface, pytorch, problem | moved, **options)
    assert results[0] is out
    assert_matches(pytorch, results, [part[:, None] for part in expected])


def test_descales(pytorch, rng):
    problem = problems.paged(rng, CACHE_LENS, Q_LENS, kv_dtype="fp8")
    k_scale, v_scale = rng.uniform(0.5, 2, (2, 3, KV_HEADS)).astype(np.float32)
    descales = {"q_descale": k_scale, "k_descale": k_scale, "v_descale": v_scale}
    results, _ = with_cache(flash_attn_interface, pytorch, problem | descales, causal=True)
    expected = reference.attention_paged(**problem, causal=True, k_scale=k_scale, v_scale=v_scale)
    assert_matches(pytorch, results, expected)


@pytest.mark.parametrize("adjacent", [True, False])
def test_qv_is_multiplied_by_the_values(pytorch, rng, adjacent):
    problem = problems.paged(rng, CACHE_LENS, Q_LENS)
    latent = problem | {"v_cache": problem["k_cache"][..., :48]}
    tensors = pytorch.put_all(problem)
    (qv, q), (v, k) = (tensors[name].split((48, 16), -1) for name in ("q", "k_cache"))
    results = flash_attn_interface.flash_attn_with_kvcache(
        *(q, k if adjacent else k.clone(), v),
        qv=qv,
        page_table=tensors["block_table"],
        cache_seqlens=tensors["cache_lens"],
        cu_seqlens_q=tensors["cu_seqlens_q"],
        return_softmax_lse=True,
    )
    assert_matches(pytorch, results, reference.attention_paged(**latent))


def test_a_latent_cache_is_not_copied_whatever_the_stride_of_its_one_head():
    cache = torch.randn(3, 16, 64)
    k, v = cache[..., 48:].unsqueeze(-2), cache[..., :48].unsqueeze(-2)
    _, keys = with_values(torch.zeros(1, 4, 16), torch.zeros(1, 4, 48), k, v)
    assert keys.data_ptr() == cache.data_ptr()
    assert torch.equal(keys[:, :, 0], cache)


def test_scheduler_metadata_changes_no_result(pytorch, rng):
    problem = problems.paged(rng, CACHE_LENS, Q_LENS)
    tensors = pytorch.put_all(problem)
    sizes = 3, 40, 200, HEADS, KV_HEADS, DIM, tensors["cache_lens"]
    for metadata in (
        flash_attn_interface.get_scheduler_metadata(*sizes, page_size=PAGE, causal=True),
        kiln.schedule(**tensors, causal=True),
    ):
        options = {"scheduler_metadata": metadata, "causal": True}
        results, _ = with_cache(flash_attn_interface, pytorch, problem, **options)
        assert_matches(pytorch, results, reference.attention_paged(**problem, causal=True))


def test_parts_combine(pytorch, rng):
    problem = problems.dense(rng)
    q, k, v = problem.values()
    parts = [reference.attention(q, k[:, i : i + 50], v[:, i : i + 50]) for i in (0, 50, 100)]
    stacks = (pytorch.put(np.array(each, np.float32)) for each in zip(*parts, strict=True))
    merged = flash_attn_interface.flash_attn_combine(*stacks, out_dtype=torch.half)
    reference.assert_matches(tuple(map(pytorch.get, merged)), reference.attention(**problem))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sm_margin": 8}, "sm_margin is 8"),
        ({"only_qv": True}, "only_qv is given, but it needs qv"),
        ({"qv": np.zeros((46, HEADS, 8), np.float16)}, "qv has shape"),
        ({"rotary_seqlens": np.zeros(3, np.int32)}, "it needs rotary_cos"),
        ({"cu_seqlens_k_new": np.zeros(4, np.int32)}, "it needs k"),
    ],
)
def test_what_is_not_honoured_is_refused(pytorch, rng, options, message):
    with pytest.raises(kiln.Error, match=message):
        with_cache(
            flash_attn_interface, pytorch, problems.paged(rng, CACHE_LENS, Q_LENS), **options
        )


@pytest.mark.parametrize("name", ["cu_seqlens_q", "cu_seqlens_k"])
def test_missing_offsets_are_named(pytorch, rng, name):
    problem = problems.varlen(rng) | {name: None, "seqused_q": np.ones(4, np.int32)}
    with pytest.raises(kiln.Error, match=f"^{name} is None"):
        varlen(flash_attn_interface, pytorch, problem)


def test_a_buffer_for_padded_queries_has_their_axes_and_any_strides(pytorch, rng):
    q, k, v = pytorch.put_all(problems.dense(rng, 3, 20)).values()

    def attend(out):
        return flash_attn_interface.flash_attn_with_kvcache(q, k, v, cache_seqlens=9, out=out)

    by_query = torch.zeros_like(q.transpose(0, 1).contiguous())
    for out in torch.zeros_like(q), by_query.transpose(0, 1):
        assert attend(out) is out
        assert torch.equal(out, attend(None))
    with pytest.raises(kiln.Error, match="it must have the axes of q"):
        attend(by_query)
