"""The views of each cache record, against a statement of its bytes."""

import os
from functools import partial

import pytest
import torch

import kiln
import packed
import reference
from kiln import records

PAGES, PAGE_SIZE = 3, 16


def rows(heads, dim):
    """Each group of 16 has a magnitude of its own, so that a misplaced scale shows."""
    sizes = torch.rand(PAGES, PAGE_SIZE, heads, dim // 16, 1) * 2 + 0.1
    return (torch.randn(*sizes.shape[:-1], 16) * sizes).flatten(-2).bfloat16()


def latent(pack, views, dim=512):
    k = rows(1, dim)
    cache, meaning = pack(k)
    return (k, k[..., :512]), cache, (meaning, meaning[..., :512]), views


def v41(fp4, **where):
    pack = partial(packed.deepseek_v41, fp4=fp4, **where)
    return latent(pack, partial(records.deepseek_v41, **where))


def per_token_head(element, dtype):
    """As vLLM has it: by head, with each token's V after its K."""
    k, v = rows(2, 32), rows(2, 32)
    caches, meanings = zip(*(packed.per_token_head(x, element) for x in (k, v)), strict=True)

    def views(cache):
        return records.per_token_head(*cache.transpose(1, 2).chunk(2, -1), dtype)

    return (k, v), torch.cat(caches, -1).transpose(1, 2).contiguous(), meanings, views


def nvfp4(by_head):
    def ordered(x):
        return x.transpose(1, 2) if by_head else x

    k, v = rows(2, 32), rows(2, 32)
    (*k_parts, k_meaning), (*v_parts, v_meaning) = (
        packed.quantise(x, "e2m1", "e4m3", 16) for x in (k, v)
    )
    pages = packed.end_to_end(*map(ordered, k_parts + v_parts))
    cache = pages.view(PAGES, *((4, PAGE_SIZE) if by_head else (PAGE_SIZE, 4)), 18)
    return (k, v), cache, (k_meaning, v_meaning), lambda cache: records.nvfp4(ordered(cache))


NARROW = {
    "int8_per_token_head": partial(per_token_head, "int8", torch.int8),
    "nvfp4_by_head": partial(nvfp4, True),
    "nvfp4_by_token": partial(nvfp4, False),
}
ALL = NARROW | {
    "fp8_per_token_head": partial(per_token_head, "e4m3", packed.E4M3),
    "v32": partial(latent, packed.deepseek_v32, records.deepseek_v32, 576),
    "v32_without_rope": partial(latent, packed.deepseek_v32, records.deepseek_v32),
    "v4": partial(latent, packed.deepseek_v4, records.deepseek_v4),
    "v41": partial(v41, False),
    "v41_scales_at_page_end": partial(v41, False, scales_at_page_end=True),
    "v41_fp4": partial(v41, True),
    "v41_fp4_scales_at_page_end": partial(v41, True, scales_at_page_end=True),
}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def padded_like(cache, device):
    """Zeros whose pages lie apart, as an engine's do, and the memory behind them."""
    memory = torch.zeros(PAGES, cache[0].numel() + 64, dtype=torch.uint8, device=device)
    return memory[:, :-64].view(cache.shape), memory


@pytest.mark.parametrize("record", ALL)
def test_write_cache_stores_the_bytes_of_the_record(pytorch, record):
    new, expected, _, views = ALL[record]()
    cache, memory = padded_like(expected, pytorch.device)
    k_cache, v_cache, keywords = views(cache)
    slots = torch.randperm(PAGES * PAGE_SIZE)
    k, v = (x.flatten(0, 1)[slots].to(pytorch.device) for x in new)
    kiln.write_cache(k, v, k_cache, v_cache, slots.to(pytorch.device), **keywords)
    assert torch.equal(cache.cpu(), expected)
    assert not memory[:, -64:].any()


@pytest.mark.parametrize("record", ["int8_per_token_head", "nvfp4_by_head", "v32", "v4"])
def test_a_compiled_write_makes_its_views(record):
    new, expected, _, views = ALL[record]()

    def write(k, v, cache):
        k_cache, v_cache, keywords = views(cache)
        kiln.write_cache(k, v, k_cache, v_cache, torch.arange(len(k)), **keywords)

    cache = torch.zeros_like(expected)
    torch.compile(write, fullgraph=True, backend="aot_eager")(
        *(x.flatten(0, 1) for x in new), cache
    )
    assert torch.equal(cache, expected)


@pytest.mark.parametrize("k_scale", [0.5, torch.ones(1)], ids=["number", "tensor"])
def test_a_latent_is_written_with_one_scale(k_scale):
    cache, k = torch.zeros(1, PAGE_SIZE, 1, 96, dtype=packed.E4M3), rows(1, 96)[0, :1]
    new, caches, zero = (k, k[..., :64]), (cache, cache[..., :64]), torch.tensor([0])
    with pytest.raises(kiln.Error, match=r"^v_scale differs from k_scale"):
        kiln.write_cache(*new, *caches, zero, k_scale=k_scale)
    with pytest.raises(kiln.Error, match=r"^v_scale differs from k_scale"):
        kiln.attention_paged(k, *caches, zero[None], zero, None, *new, k_scale=k_scale)
    assert not cache.view(torch.uint8).any()


def test_a_kernel_knows_what_the_bytes_of_both_pools_hold():
    pools = torch.randn(2, 1, PAGE_SIZE, 1, 64).to(packed.E4M3)
    q, slots = rows(2, 64)[0, :1], torch.tensor([[3, 5]], dtype=torch.int32)
    shape = kiln.Shape(
        topology="paged",
        q_heads=2,
        kv_heads=1,
        head_dim=64,
        page_size=16,
        kv_dtype="fp8",
        sparse="slots",
    )
    kernel = kiln.get_kernel(shape, "bf16", "cpu")
    typed, stored = (
        kernel(q, first, first, key_indices=slots, extra_k=second, extra_indices=slots)
        for first, second in (pools, pools.view(torch.uint8))
    )
    assert torch.equal(typed, stored)


# A wide kernel is slow to compile, and test_flash_mla.py attends to DeepSeek's records.
@pytest.mark.parametrize("record", ALL if os.environ.get("KILN_TEST_ENGINES") == "all" else NARROW)
def test_attention_reads_the_record_in_place(pytorch, record):
    _, stored, (k, v), views = ALL[record]()
    cache = padded_like(stored, pytorch.device)[0]
    k_cache, v_cache, keywords = views(cache)
    cache.copy_(stored)
    q = torch.randn(2, 4, k.shape[-1]).bfloat16()
    table, lengths = torch.tensor([[2, 0, 1], [1, 2, 0]]), torch.tensor([45, 7])
    expected, _ = reference.attention_paged(
        *(x.numpy() for x in (q.double(), k, v, table, lengths))
    )
    q, table, lengths = (x.to(pytorch.device) for x in (q, table, lengths))
    out = kiln.attention_paged(q, k_cache, v_cache, table, lengths, **keywords)
    reference.assert_close(pytorch.get(out), expected)


def zeros(*shape):
    return torch.zeros(shape, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("views", "cache", "message"),
    [
        (records.deepseek_v32, zeros(2, 4, 1, 584), r"must be \[pages, page_size, 1, 656 or 528\]"),
        (records.deepseek_v32, zeros(2, 4, 656), r"\[pages, page_size, heads, bytes\]"),
        (records.deepseek_v41, zeros(2, 4, 1, 528).bfloat16(), "it must be bytes"),
        (records.deepseek_v4, zeros(2, 4, 1, 592)[..., :584], "one run of bytes"),
        (records.nvfp4, zeros(2, 4, 3, 18), r"2 \* Hkv"),
        (lambda x: records.per_token_head(x, x, torch.int8), zeros(2, 4, 1, 32), "32 bytes a head"),
        (lambda x: records.per_token_head(x, x, torch.uint8), zeros(2, 4, 1, 36), "int8 or an FP8"),
    ],
)
def test_refuses_what_is_not_the_record(views, cache, message):
    with pytest.raises(kiln.Error, match=message):
        views(cache)
