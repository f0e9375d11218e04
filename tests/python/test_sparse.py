"""Lists of keys, block masks, and queries in two parts."""

import os
import subprocess
import sys
import textwrap

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask

import kiln

HEADS, DIM = 4, 64


def tensors(queries, keys, batch=2):
    torch.manual_seed(0)
    return torch.randn(batch, queries, HEADS, DIM), *torch.randn(2, batch, keys, 2, DIM)


def expected(q, k, v, seen):
    """`seen` broadcasts to `[B, H, Sq, Sk]`."""
    k, v = (x.double().repeat_interleave(q.shape[2] // k.shape[2], 2) for x in (k, v))
    scores = torch.einsum("bqhd,bkhd->bhqk", q.double(), k) * q.shape[-1] ** -0.5
    weights = scores.masked_fill(~seen, -torch.inf).softmax(-1).nan_to_num()
    return torch.einsum("bhqk,bkhd->bqhd", weights, v).float()


def causal(size):
    return torch.ones(size, size, dtype=torch.bool).tril()


@pytest.mark.parametrize("traced", [False, True])
def test_each_kv_head_has_a_list_of_blocks(pytorch, traced):
    q, k, v = tensors(30, 30)
    blocks = (torch.rand(2, 30, 2, 12).argsort()[..., :5] - 2).int()
    attend = kiln.attention
    if traced:
        attend = torch.compile(attend, fullgraph=True, backend="aot_eager")
    *operands, indices = (pytorch.put(x.numpy()) for x in (q, k, v, blocks))
    out = attend(*operands, key_indices=indices, index_block=4, causal=True)
    listed = (blocks[..., None] == torch.arange(30) // 4).any(-2)
    seen = listed.transpose(1, 2).repeat_interleave(2, 1) & causal(30)
    torch.testing.assert_close(out.cpu(), expected(q, k, v, seen))


def test_slots_of_two_pools_share_a_softmax():
    torch.manual_seed(0)
    q = torch.randn(1, 3, HEADS, 96)
    first, second = torch.randn(4, 8, 1, 96), torch.randn(5, 2, 1, 96)
    slots = torch.tensor([[31, 0, -1], [32, 7, 8], [-1, -1, -1]], dtype=torch.int32)
    extra = torch.tensor([[9, 10], [0, 1], [-1, 3]], dtype=torch.int32)
    options = {
        "extra_k": second,
        "extra_indices": extra,
        "extra_lens": torch.tensor([2, 1, 1]).int(),
    }
    front, tail = q[0].split([64, 32], -1)
    out = kiln.attention_paged(
        front, first, first[..., :64], None, None, q_tail=tail, key_indices=slots, **options
    )
    seen = torch.zeros(3, 42, dtype=torch.bool)
    seen[0, [31, 0, 32 + 9]] = seen[1, [7, 8, 32]] = True
    keys = torch.cat((first.flatten(0, 1), second.flatten(0, 1)))[None]
    torch.testing.assert_close(out, expected(q, keys, keys[..., :64], seen)[0])


def documents(size):
    doc = (torch.arange(size) // 300).int()
    variant = kiln.Variant(mask="doc[q_idx] == doc[kv_idx]", doc=doc)
    return variant, (doc[:, None] == doc) & causal(size)


def test_a_block_mask_is_flex_attentions():
    q, k, v = tensors(640, 640)
    variant, seen = documents(640)
    theirs = create_block_mask(lambda b, h, i, j: seen[i, j], None, None, 640, 640, device="cpu")
    ours = kiln.block_mask(q, k, v, variant=variant, causal=True)
    count = ours.kv_num_blocks + ours.full_kv_num_blocks
    assert torch.equal(count[:1], theirs.kv_num_blocks + theirs.full_kv_num_blocks)
    for mask in ours, theirs:
        out = kiln.attention(q, k, v, variant=variant, causal=True, block_mask=mask)
        torch.testing.assert_close(out, expected(q, k, v, seen))
        with pytest.raises(kiln.Error, match=r"is for \(640, 640\) .* the call has \(640, 700\)"):
            kiln.attention(*tensors(640, 700), causal=True, block_mask=mask)
    for unmasked in None, kiln.Variant(score="2 * score"):
        with pytest.raises(kiln.Error, match="has a mask_mod, which Kiln cannot run"):
            kiln.attention(q, k, v, variant=unmasked, block_mask=theirs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block_size": 64}, "block_size is 64; it must be a pair"),
        ({"block_size": (64, 0.5)}, "each side must be an integer of at least 1"),
        ({"longest": 30}, "longest is 30; it must be a pair"),
        ({"longest": (-5, 30)}, "each side must be an integer of at least 0"),
    ],
)
def test_bad_sizes_of_a_block_mask_are_named(options, message):
    offsets = dict.fromkeys(["cu_seqlens_q", "cu_seqlens_k"], torch.tensor([0, 30]))
    given = {"longest": (30, 30), "variant": documents(30)[0]} | offsets | options
    with pytest.raises(kiln.Error, match=message):
        kiln.block_mask(*(x[0] for x in tensors(30, 30)), **given)


def test_kiln_check_names_a_block_mask_that_is_too_short():
    program = """
        import numpy as np, pytest, kiln
        x, offsets = np.zeros((300, 2, 16), np.float32), np.array([0, 10, 300])
        given = {"cu_seqlens_q": offsets, "cu_seqlens_k": offsets}
        given["variant"] = kiln.Variant(mask="kv_idx != 1")
        for longest, what in ((200, 290), "queries"), ((290, 200), "keys"):
            with pytest.raises(kiln.Error, match=f"for 256 {what}, but sequence 1 has 290"):
                kiln.block_mask(x, x, x, longest=longest, **given)
        kiln.block_mask(x, x, x, longest=(290, 290), **given)
    """
    env = os.environ | {"KILN_CHECK": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], env=env, check=True)


def test_a_long_call_skips_the_blocks_that_its_mask_hides():
    """A block that is worked on would spread the NaN in its values."""
    q, k, v = tensors(1024, 1024, batch=4)
    variant, seen = documents(1024)
    wanted = expected(q[:1, 600:], k[:1], v[:1], seen[600:])
    out = kiln.attention(q, k, v, variant=variant, causal=True, index_block=1)  # The default.
    torch.testing.assert_close(out[:1, 600:], wanted)
    v[:, :128] = torch.nan
    out = kiln.attention(q, k, v, variant=variant, causal=True)
    torch.testing.assert_close(out[:1, 600:], wanted)


def ints(*shape):
    return torch.zeros(shape, dtype=torch.int32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key_indices": ints(2, 30, 3).long()}, "key_indices has dtype int64; it must be int32"),
        ({"key_indices": ints(2, 29, 3)}, r"key_indices has shape \[2, 29, 3\]"),
        ({"key_indices": ints(2, 30, 3, 3)}, "has lists for 3 heads"),
        ({"index_lens": ints(2, 29)}, r"index_lens has shape \[2, 29\]"),
        ({"extra_lens": ints(2, 30)}, "extra_lens is given, but it needs extra_indices"),
        ({"extra_k": torch.zeros(1, 1, 2, DIM)}, "extra_k is given, but it needs indices that are"),
        ({"index_block": 0}, "index_block is 0"),
        ({"key_indices": None}, "index_block is 4, but no keys are listed"),
        ({"block_mask": kiln.BlockMask(None, ints(1, 1, 1, 1))}, "cannot go with block_mask"),
        ({"k_tail": torch.zeros(2, 30, 2, 16)}, "need scales for each token"),
    ],
)
def test_a_bad_list_is_named(options, message):
    given = {"key_indices": ints(2, 30, 3), "index_block": 4, "causal": True} | options
    with pytest.raises(kiln.Error, match=message):
        kiln.attention(*tensors(30, 30), **given)


def test_slots_take_no_mask():
    q, k, v = tensors(3, 8)
    with pytest.raises(kiln.Error, match="slots have no positions"):
        kiln.attention_paged(q[0], k, v, None, None, key_indices=ints(3, 2), causal=True)
