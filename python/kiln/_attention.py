"""The operations. Each result is of the first tensor's kind, on its device and current stream."""

from typing import Any, Literal, TypedDict, Unpack

from kiln import _dispatch
from kiln._block_mask import BlockMask, as_pair
from kiln._error import Error
from kiln._frameworks import Tensor
from kiln._schedule import Schedule
from kiln._variant import Variant


class Options(TypedDict, total=False):
    """The keywords of every attention call. They combine freely."""

    causal: bool
    """Hides the keys after a query's position. Queries are aligned with the last keys."""
    window: tuple[int, int]
    """How far a query sees to the left and the right, inclusive. -1, the default, is unlimited."""
    scale: float | None
    """Multiplies the scores. By default 1 / sqrt(head_dim)."""
    softcap: float
    """If not 0, a score s becomes `softcap * tanh(s / softcap)`."""
    alibi_slopes: Tensor | None
    """fp32, `[H]` or `[B, H]`."""
    sinks: Tensor | None
    """fp32, fp16 or bf16, `[H]`: a logit for each head, in the softmax's denominator alone."""
    rope_cos: Tensor | None
    """`[positions, rot / 2]`, in fp32 or the type of q."""
    rope_sin: Tensor | None
    rope_style: Literal["neox", "interleaved"]
    q_scale: float | Tensor | None
    """What stored FP8 values are multiplied by. A tensor is fp32, and broadcasts to `[B, Hkv]`."""
    k_scale: float | Tensor | None
    v_scale: float | Tensor | None
    kv_dtype: object
    """For k and v of uint8, what they hold: "fp8", "fp8_e5m2", "fp8_e4m3fnuz", "int8" or "fp4"."""
    out: Tensor | None
    """Receives the result, and is returned. If it is FP8, the result is quantised."""
    out_scale: float | Tensor | None
    """What an FP8 result is divided by. A tensor is fp32, with one element."""
    lse: Tensor | None
    """Receives the log-sum-exp."""
    return_lse: bool
    """Return `(out, lse)`. The log-sum-exp is fp32, shaped like `out` without its last axis."""
    num_splits: int
    """Split-KV: the most parts for a query's keys. 0 fills the chip."""
    batch_invariant: bool
    """A sequence's bits do not depend on what else is in the batch."""
    any_page_size: bool
    """Paged, with one page for each sequence: pages of every length share one kernel."""
    variant: Variant | None
    """A score or a mask of your own."""
    schedule: Schedule | None
    """Paged: this step's plan, from `kiln.schedule`."""
    table_rows: Tensor | None
    """Paged, `[B]`: each sequence's row of `block_table`, which may then have any count of rows."""
    table_starts: Tensor | None
    """Paged, `[B]`: the column of that row at which its pages start."""
    q_tail: Tensor | None
    """The columns of the queries past the count that v has, which q then lacks."""
    k_group_scales: Tensor | None
    """Scales for each token: the axes of k, with a column for each group of its values."""
    v_group_scales: Tensor | None
    k_tail: Tensor | None
    """With those: the last columns of the keys, in the type of q. k holds only the others."""
    v_tail: Tensor | None
    key_indices: Tensor | None
    """int32: the keys that each query sees, as `[..., K]` or `[..., heads, K]`. In a paged call
    whose table and lengths are None, they are slots of the pool."""
    index_block: int
    """The keys that an entry stands for."""
    index_lens: Tensor | None
    """int32, without the last axis: the entries that count."""
    extra_indices: Tensor | None
    """A second list, likewise: of `extra_k`, if they are slots."""
    extra_lens: Tensor | None
    extra_k: Tensor | None
    """A second pool, in the format of the first. Its first columns are its values."""
    extra_k_group_scales: Tensor | None
    extra_k_tail: Tensor | None
    max_logits: Tensor | None
    """With slots: receives each row's greatest logit, without its sink. Like `lse`."""
    block_mask: object
    """A `BlockMask`, or FlexAttention's."""


def attention(q: Tensor, k: Tensor, v: Tensor, **options: Unpack[Options]) -> Any:
    """Attends q `[B, Sq, H, D]` to k and v `[B, Sk, Hkv, D]`. See `Options` for the keywords."""
    return _dispatch.attend("dense", q, k, v, options)


def attention_varlen(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    cache_lens: Tensor | None = None,
    **options: Unpack[Options],
) -> Any:
    """Attends packed sequences: q `[Tq, H, D]` to k and v `[Tk, Hkv, D]`.

    Sequence b has the rows from `cu_seqlens[b]` up to `cu_seqlens[b + 1]`. With
    `cache_lens [B]`, only so many of its keys are used.
    """
    keywords = dict(
        options, cu_seqlens_q=cu_seqlens_q, cu_seqlens_k=cu_seqlens_k, cache_lens=cache_lens
    )
    return _dispatch.attend("varlen", q, k, v, keywords)


def attention_paged(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor | None,
    cache_lens: Tensor | None,
    cu_seqlens_q: Tensor | None = None,
    k_new: Tensor | None = None,
    v_new: Tensor | None = None,
    **options: Unpack[Options],
) -> Any:
    """Attends q `[Tq, H, D]` to caches `[pages, page_size, Hkv, D]`.

    `block_table [B, W]` lists the pages of each sequence, which hold `cache_lens [B]` tokens before
    the call. Without `cu_seqlens_q [B + 1]`, each sequence has one query. `k_new` and `v_new`
    `[Tq, Hkv, D]` are first appended to the caches; `cache_lens` is never written.
    """
    keywords = _paged(options, block_table, cache_lens, cu_seqlens_q, k_new, v_new)
    return _dispatch.attend("paged", q, k_cache, v_cache, keywords)


def schedule(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    cache_lens: Tensor,
    cu_seqlens_q: Tensor | None = None,
    k_new: Tensor | None = None,
    v_new: Tensor | None = None,
    **options: Unpack[Options],
) -> Schedule:
    """Plans a step on the device, once for all the calls of `attention_paged` with these arguments.

    Those that are given the result skip their own planning, and read the pages that sequences share
    once. It reads no query, key or value. `schedule=` refills one of the same shapes in place.
    """
    keywords = _paged(options, block_table, cache_lens, cu_seqlens_q, k_new, v_new)
    return _dispatch.schedule(None, q, k_cache, v_cache, keywords)


def _paged(options: Options, *tensors: Tensor | None) -> dict[str, object]:
    table, lengths, offsets, k_new, v_new = tensors
    return dict(
        options,
        block_table=table,
        cache_lens=lengths,
        cu_seqlens_q=offsets,
        k_new=k_new,
        v_new=v_new,
    )


def block_mask(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    block_table: Tensor | None = None,
    cache_lens: Tensor | None = None,
    longest: tuple[int, int] | None = None,
    block_size: tuple[int, int] = (128, 128),
    **options: Unpack[Options],
) -> BlockMask:
    """Lists, on the device, the blocks that a variant's mask leaves to an attention call.

    It takes that call's arguments, reads no q, k or v, and serves every call with the same lengths
    and masks. Unless they are dense, `longest` gives the most queries and keys of any sequence.
    """
    keywords = dict(
        options,
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k=cu_seqlens_k,
        block_table=block_table,
        cache_lens=cache_lens,
    )
    if cu_seqlens_k is None and block_table is None:
        if longest is not None or len(q.shape) != 4 or len(k.shape) != 4:
            raise Error("with no cu_seqlens_k or block_table, q and k have 4 axes, and no longest")
        topology, extents = "dense", (q.shape[0], q.shape[1], k.shape[1])
    elif longest is None:
        raise Error("longest is missing; give the most queries and keys of any sequence")
    else:
        batch = q.shape[0] if cu_seqlens_q is None else cu_seqlens_q.shape[0] - 1
        topology = "varlen" if block_table is None else "paged"
        extents = batch, *as_pair("longest", longest, least=0)
    sides = as_pair("block_size", block_size, least=1)
    return _dispatch.block_mask(topology, q, k, v, keywords, extents, sides)


def write_cache(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    slots: Tensor,
    k_scale: float | Tensor | None = None,
    v_scale: float | Tensor | None = None,
    *,
    kv_dtype: object = None,
    any_page_size: bool = False,
    k_group_scales: Tensor | None = None,
    v_group_scales: Tensor | None = None,
    k_tail: Tensor | None = None,
    v_tail: Tensor | None = None,
) -> None:
    """Stores row t of k and v `[T, Hkv, D]` in page `slots[t] // page_size` of the caches.

    A slot outside the pool is skipped, and so are the rows past the last slot. For FP8 caches, the
    rows are divided by the scales: numbers, or fp32 `[Hkv]` or `[1]`. The keywords are `Options`.
    """
    keywords = {
        "slots": slots,
        "k_scale": k_scale,
        "v_scale": v_scale,
        "kv_dtype": kv_dtype,
        "any_page_size": any_page_size,
        "k_group_scales": k_group_scales,
        "v_group_scales": v_group_scales,
        "k_tail": k_tail,
        "v_tail": v_tail,
    }
    _dispatch.write_cache(k, v, k_cache, v_cache, keywords)


def quantize(
    x: Tensor,
    scale: float | Tensor | None = None,
    *,
    hadamard: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """`x / scale` in FP8, for x `[B, S, H, D]` or `[T, H, D]`. Attention takes the same scale.

    `hadamard`, for both q and k, transforms each row first: their products stay as they were, and
    outlying channels round better.
    """
    return _dispatch.quantize(x, scale, hadamard, out)


def merge(
    out_a: Tensor,
    lse_a: Tensor,
    out_b: Tensor,
    lse_b: Tensor,
    *,
    out: Tensor | None = None,
    lse: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Joins results of the same queries over disjoint keys into `(out, lse)`.

    Those that are given receive the result, and may be either side's tensors.
    """
    return _dispatch.merge(out_a, lse_a, out_b, lse_b, out, lse)
