"""`kiln.flash_mla` against float64. On a GPU, FlashMLA itself takes the same tests."""

import importlib.util
import inspect
import os
from functools import partial
from math import inf, log

import pytest
import torch

import kiln
import packed
import reference
from kiln import flash_mla, records

HEADS, PAGES, PAGE_SIZE, SCALE = 64, 4, 64, 0.07
SLOTS = PAGES * PAGE_SIZE

deep = pytest.mark.skipif(
    os.environ.get("KILN_TEST_ENGINES") != "all", reason="each wide kernel is slow to compile"
)


@pytest.fixture(params=["kiln", "flashmla"] if torch.cuda.is_available() else ["kiln"])
def library(request, pytorch):
    """Each test that takes this holds for both, which is what shows that they are alike."""
    if request.param == "kiln":
        return flash_mla
    if pytorch.device == "cpu" or importlib.util.find_spec("sgl_kernel") is None:
        pytest.skip("FlashMLA needs a GPU, and the package sglang-kernel")
    return importlib.import_module("sgl_kernel.flash_mla")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def normal(*shape):
    return torch.randn(shape).bfloat16()


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


def draw_sinks():
    sinks = torch.randn(HEADS) + 4
    sinks[:3] = torch.tensor([-inf, inf, 40])  # In lse, the last would leave no trace of the keys.
    return sinks


def draw_lists(*shape, slots=SLOTS):
    """Of 128 entries, a third of which are -1. The first list has no other."""
    lists = torch.rand(*shape, slots).argsort()[..., :128].int()
    lists[torch.rand(lists.shape) < 1 / 3] = -1
    lists.view(-1, 128)[0] = -1
    return lists


def listed(lists, lengths=None, slots=SLOTS):
    """Whether each list names each slot."""
    if lengths is not None:
        lists = lists.masked_fill(torch.arange(128) >= lengths.view(-1, 1, 1), -1)
    return (lists[..., None] == torch.arange(slots)).any(-2)


def expected(q, keys, visible, sinks=None, scale=SCALE):
    """out, max_logits and lse, for keys `[slots, D]`, and `visible [..., slots]`."""
    logits = (q.double() @ keys.double().T * scale).masked_fill(~visible[..., None, :], -inf)
    lse = logits.logsumexp(-1)
    total = lse if sinks is None else lse.logaddexp(sinks.double())
    out = (logits - total[..., None]).exp().nan_to_num(0) @ keys[:, :512].double()
    return out, logits.amax(-1), lse.masked_fill(lse == -inf, inf)


def assert_matches(pytorch, out, lse, wanted):
    results = pytorch.get(out), pytorch.get(lse)
    reference.assert_matches(results, (wanted[0].numpy(), wanted[2].numpy()))


def decode(library, pytorch, **arguments):
    """Gives `out`, and `lse` with its axes."""
    arguments = {
        name: value.to(pytorch.device) if isinstance(value, torch.Tensor) else value
        for name, value in arguments.items()
    }
    plan, splits = library.get_mla_metadata()
    fixed = {"block_table": None, "cache_seqlens": None, "head_dim_v": 512, "softmax_scale": SCALE}
    out, lse = library.flash_mla_with_kvcache(
        **fixed | {"tile_scheduler_metadata": plan, "num_splits": splits} | arguments
    )
    return out, lse.transpose(1, 2)


def test_the_arguments_are_flashmlas_in_order():
    def positional(function):
        parameters = inspect.signature(function).parameters.values()
        bare = (p.replace(annotation=p.empty) for p in parameters if p.kind != p.KEYWORD_ONLY)
        return ", ".join(map(str, bare))

    assert positional(kiln.flash_mla.flash_mla_with_kvcache) == (
        "q, k_cache, block_table, cache_seqlens, head_dim_v, tile_scheduler_metadata, "
        "num_splits=None, softmax_scale=None, causal=False, is_fp8_kvcache=False, indices=None, "
        "attn_sink=None, extra_k_cache=None, extra_indices_in_kvcache=None, topk_length=None, "
        "extra_topk_length=None, out=None, enable_batch_invariant=False"
    )
    assert positional(flash_mla.flash_mla_sparse_fwd) == (
        "q, kv, indices, sm_scale, d_v=512, attn_sink=None, topk_length=None, out=None"
    )


def dense_problem(causal):
    """Three drafts each. The second sequence has fewer keys than that, and the third has none."""
    q, cache = normal(3, 3, HEADS, 576), normal(PAGES, PAGE_SIZE, 1, 576)
    table, lengths = ints([[2, 0], [3, 1], [1, 3]]), ints([100, 2, 0])
    visible = torch.zeros(3, 3, SLOTS, dtype=torch.bool)
    for b, pages in enumerate(table):
        slots = (pages[:, None] * PAGE_SIZE + torch.arange(PAGE_SIZE)).flatten()
        for i in range(3):
            visible[b, i, slots[: max(lengths[b] - causal * (2 - i), 0)]] = True
    arguments = {"q": q, "k_cache": cache, "block_table": table, "cache_seqlens": lengths}
    wanted = expected(q, cache.view(SLOTS, 576), visible, scale=576**-0.5)
    return arguments | {"causal": causal, "softmax_scale": None}, wanted


@pytest.mark.parametrize("causal", [True, pytest.param(False, marks=deep)])
def test_dense_decode(library, pytorch, causal):
    arguments, wanted = dense_problem(causal)
    assert_matches(pytorch, *decode(library, pytorch, **arguments), wanted)


def test_dense_decode_takes_a_schedule_and_a_buffer(pytorch):
    arguments, wanted = dense_problem(True)
    q, cache, table, lengths = (x.to(pytorch.device) for x in list(arguments.values())[:4])
    starts, buffer = torch.arange(4, device=q.device) * 3, q.new_empty(3, 3, HEADS, 512)
    step = q.flatten(0, 1), cache, cache[..., :512], table, lengths, starts
    plan = kiln.schedule(*step, causal=True)
    out, lse = decode(flash_mla, pytorch, **arguments, tile_scheduler_metadata=plan, out=buffer)
    assert out is buffer
    assert_matches(pytorch, out, lse, wanted)


def test_sparse_decode_of_v32(library, pytorch):
    q, lists = normal(2, 2, HEADS, 576), draw_lists(2, 2)
    cache, keys = packed.deepseek_v32(normal(PAGES, PAGE_SIZE, 1, 576))
    results = decode(library, pytorch, q=q, k_cache=cache, is_fp8_kvcache=True, indices=lists)
    assert_matches(pytorch, *results, expected(q, keys.view(SLOTS, 576), listed(lists)))


def two_caches(pack, pack_extra):
    """The second has pages of another size."""
    q, sinks = normal(3, 2, HEADS, 512), draw_sinks()
    cache, keys = pack(normal(PAGES, PAGE_SIZE, 1, 512))
    extra, extra_keys = pack_extra(normal(80, 2, 1, 512))
    lists, lengths = draw_lists(3, 2), ints([128, 0, 70])
    extra_lists, extra_lengths = draw_lists(3, 2, slots=160), ints([5, 128, 0])
    visible = torch.cat([listed(lists, lengths), listed(extra_lists, extra_lengths, 160)], -1)
    arguments = {
        "q": q,
        "k_cache": cache,
        "is_fp8_kvcache": True,
        "indices": lists,
        "attn_sink": sinks,
        "extra_k_cache": extra,
        "extra_indices_in_kvcache": extra_lists,
        "topk_length": lengths,
        "extra_topk_length": extra_lengths,
    }
    every_key = torch.cat([keys.view(-1, 512), extra_keys.view(-1, 512)])
    return arguments, expected(q, every_key, visible, sinks)


def test_sparse_decode_of_v4_joins_two_caches_and_keeps_sinks_out_of_lse(library, pytorch):
    arguments, wanted = two_caches(packed.deepseek_v4, packed.deepseek_v4)
    for name in "k_cache", "extra_k_cache":  # FlashMLA's pages lie a multiple of 576 bytes apart.
        pages = arguments[name].to(pytorch.device).flatten(1)
        padded = torch.nn.functional.pad(pages, (0, -pages.shape[1] % 576))
        arguments[name] = padded[:, : pages.shape[1]].view(arguments[name].shape)
    assert_matches(pytorch, *decode(library, pytorch, **arguments), wanted)


@pytest.mark.parametrize("at_end", [False, True])
def test_sparse_decode_of_v41_joins_caches_of_two_formats(pytorch, at_end):
    pack = partial(packed.deepseek_v41, scales_at_page_end=at_end)
    arguments, wanted = two_caches(pack, partial(pack, fp4=True))
    if at_end:
        arguments["record"] = partial(records.deepseek_v41, scales_at_page_end=True)
    buffer = torch.empty(3, 2, HEADS, 512, dtype=torch.bfloat16, device=pytorch.device)
    out, lse = decode(flash_mla, pytorch, **arguments, out=buffer)
    assert out is buffer
    assert_matches(pytorch, out, lse, wanted)


@pytest.mark.parametrize("gain", [0, 1, 1000])
def test_sparse_prefill(library, pytorch, gain):
    q, kv, sinks = normal(5, HEADS, 576) * gain, normal(SLOTS, 1, 576), draw_sinks()
    lists, lengths = draw_lists(5, 1), ints([128, 0, 1, 77, 128])
    lists[4, 0, :2] = ints([SLOTS, 2**31 - 1])
    wanted = expected(q, kv[:, 0], listed(lists, lengths)[:, 0], sinks)
    q, kv, lists, sinks, lengths = (x.to(pytorch.device) for x in (q, kv, lists, sinks, lengths))
    out, max_logits, lse = library.flash_mla_sparse_fwd(q, kv, lists, SCALE, 512, sinks, lengths)
    if library is not flash_mla:  # SGLang's build has kept the base of FlashMLA's first releases.
        max_logits, lse = max_logits * log(2), lse * log(2)
    bound = 1e-5 * gain
    torch.testing.assert_close(max_logits.cpu(), wanted[1].float(), rtol=0, atol=bound)
    if gain <= 1:  # Past that, the share that a sink leaves is too small for bf16.
        assert_matches(pytorch, out, lse, wanted)


def test_sparse_prefill_fills_a_buffer(pytorch):
    q, kv, lists = normal(5, HEADS, 576), normal(SLOTS, 1, 576), draw_lists(5, 1)
    inputs = [x.to(pytorch.device) for x in (q, kv, lists)]
    buffer = inputs[0].new_empty(5, HEADS, 512)
    out, _, lse = flash_mla.flash_mla_sparse_fwd(*inputs, SCALE, out=buffer)
    assert out is buffer
    assert_matches(pytorch, out, lse, expected(q, kv[:, 0], listed(lists)[:, 0]))


LISTS = torch.zeros(2, 1, 128, dtype=torch.int32)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": normal(2, HEADS, 576)}, "q has 3 axes"),
        ({"indices": None}, "block_table and cache_seqlens are needed"),
        ({"indices": LISTS.view(1, 2, 128)}, r"indices has shape .* must be \[2, 1, 128\]"),
        ({"causal": True}, "causal cannot go with indices"),
        ({"num_splits": ints([0, 1, 2])}, "num_splits must be None"),
        ({"tile_scheduler_metadata": ints([0])}, "must come from get_mla_metadata"),
        ({"attn_sink": torch.zeros(1)}, "attn_sink has shape"),
        ({"topk_length": ints([1])}, "topk_length has shape"),
        ({"indices": LISTS.long()}, "^indices has dtype torch.int64"),
        ({"topk_length": ints([1, 1]).long()}, "^topk_length has dtype torch.int64"),
        ({"k_cache": torch.zeros(1, 64, 1, 656).byte()}, "needs is_fp8_kvcache"),
        ({"extra_indices_in_kvcache": LISTS}, "it needs extra_k_cache"),
        ({"record": records.deepseek_v32}, "it needs is_fp8_kvcache"),
        ({"head_dim_v": 600}, "cannot have 600 columns"),
        ({"out": normal(2, 1, HEADS, 576)}, "out must be contiguous, with shape"),
        ({"k_cache": torch.zeros(1, 64, 1, 352).byte(), "is_fp8_kvcache": True}, "352 bytes"),
    ],
)
def test_refusals(pytorch, change, message):
    arguments = {"q": normal(2, 1, HEADS, 576), "k_cache": normal(1, 64, 1, 576), "indices": LISTS}
    with pytest.raises(kiln.Error, match=message):
        decode(flash_mla, pytorch, **arguments | change)
