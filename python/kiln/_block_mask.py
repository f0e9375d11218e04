"""Block masks: for each block of queries, the blocks of keys that it attends to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kiln import _core
from kiln._error import Error
from kiln._frameworks import Tensor, framework_of
from kiln._variant import Variant


@dataclass(frozen=True, eq=False)
class BlockMask:
    """Its fields are those of FlexAttention's, which serves in its place. Tensors are int32."""

    kv_num_blocks: Tensor | None
    """`[B or 1, heads, blocks of queries]`. With None, every entry but the negative ones counts."""
    kv_indices: Tensor
    """`[B or 1, heads, blocks of queries, K]`. `heads` is 1, or from Hkv to H."""
    full_kv_num_blocks: Tensor | None = None
    full_kv_indices: Tensor | None = None
    """Likewise, the blocks in which a variant's mask hides nothing, and is not tested."""
    BLOCK_SIZE: tuple[int, int] = (128, 128)
    """Queries and keys."""
    seq_lengths: tuple[int, int] | None = None
    """The queries and keys of the dense calls that it is for. By default it is for any."""


_LISTS = ("key_indices", "index_lens", "extra_indices", "extra_lens", "query_block", "index_block")


def as_lists(q: Tensor, k: Tensor, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords, with the extension's lists in place of `block_mask`."""
    rest = dict(keywords)
    mask = rest.pop("block_mask")
    if mask is None:
        return rest
    if not hasattr(mask, "kv_indices"):
        raise Error(f"block_mask is {type(mask).__name__}; give Kiln's, or FlexAttention's")
    mask_mod = getattr(mask, "mask_mod", None)
    # FlexAttention guesses the lengths of lists that it is handed, which need not span the keys.
    if getattr(mask_mod, "__name__", "") != "noop_mask":
        if mask_mod and not _has_mask(rest):
            raise Error(
                "block_mask has a mask_mod, which Kiln cannot run; give the same mask as a "
                "variant's mask or bounds, or as causal or window"
            )
        made_for, lengths = getattr(mask, "seq_lengths", None), _dense_lengths(q, k)
        if made_for and lengths and tuple(made_for) != lengths:
            raise Error(f"block_mask is for {made_for} queries and keys; the call has {lengths}")
    for name in _LISTS:
        if rest.get(name) is not None:
            raise Error(f"{name} cannot go with block_mask")
    lists = mask.kv_indices, mask.kv_num_blocks, mask.full_kv_indices, mask.full_kv_num_blocks
    sides = as_pair("block_mask.BLOCK_SIZE", mask.BLOCK_SIZE, least=1)
    return rest | dict(zip(_LISTS, (*lists, *sides), strict=True))


def as_pair(name: str, given: Any, least: int) -> tuple[int, int]:
    if not isinstance(given, (tuple, list)) or len(given) != 2:
        raise Error(f"{name} is {given!r}; it must be a pair, of queries and keys")
    if not all(hasattr(side, "__index__") and side >= least for side in given):
        raise Error(f"{name} is {given!r}; each side must be an integer of at least {least}")
    return int(given[0]), int(given[1])


def _dense_lengths(q: Tensor, k: Tensor) -> tuple[int, int] | None:
    q_shape: Any = getattr(q, "shape", ())
    k_shape: Any = getattr(k, "shape", ())
    return (q_shape[1], k_shape[1]) if len(q_shape) == len(k_shape) == 4 else None


def _has_mask(keywords: Mapping[str, Any]) -> bool:
    window, variant = tuple(keywords.get("window") or (-1, -1)), keywords.get("variant")
    parts = "mask", "first_key", "last_key", "is_tensor_mask"
    hides = any(getattr(variant, part, None) for part in parts)
    return hides or bool(keywords.get("causal")) or window != (-1, -1)


def make(
    topology: str,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    keywords: Mapping[str, Any],
    extents: tuple[int, int, int],
    block_size: tuple[int, int],
) -> BlockMask:
    """`extents` are the count of sequences, and the most queries and keys of any."""
    batch, queries, keys = extents
    heads = q.shape[-2] if _varies_by_head(keywords.get("variant")) else 1
    rows = batch, heads, -(-queries // block_size[0])
    width = max(-(-keys // block_size[1]), 1)
    lengths, entries, full_lengths, full_entries = (
        framework_of(q.__class__).empty(q, shape, "int32") for shape in (rows, (*rows, width)) * 2
    )
    if entries is None:
        raise Error(f"q is {type(q).__name__}, beside which Kiln cannot allocate a block mask")
    mask = BlockMask(lengths, entries, full_lengths, full_entries, block_size, _dense_lengths(q, k))
    _core.map_blocks(topology, q, k, v, as_lists(q, k, {**keywords, "block_mask": mask}))
    return mask


def _varies_by_head(variant: object) -> bool:
    if not isinstance(variant, Variant):
        return False
    if variant.is_tensor_mask:
        shape: Any = getattr(next(iter(variant.values.values())), "shape", ())
        return len(shape) >= 3 and shape[-3] > 1
    return re.search(r"\bh\b", variant.mask or "") is not None


_not_prewarmed: set[object] = set()


def attend(
    kernel: str | _core.Kernel, q: Tensor, k: Tensor, v: Tensor, keywords: Mapping[str, Any]
) -> Any:
    """`_core.attend`, after a map of the variant's mask where that is likely to pay."""
    if "variant" in keywords and kernel == "dense" and _repays_map(q, k, keywords):
        shape = keywords["variant"].mask, q.dtype, *q.shape[2:], *k.shape[2:]
        try:
            if shape not in _not_prewarmed:
                extents = *q.shape[:2], k.shape[1]
                mask = make("dense", q, k, v, keywords, extents, (128, 128))
                listed = as_lists(q, k, {**keywords, "block_mask": mask})
                return _core.attend("dense", q, k, v, listed)
        except Error as error:
            if error.code != "not_cached":
                raise
            _not_prewarmed.add(shape)
    return _core.attend(kernel, q, k, v, keywords)


def _repays_map(q: Tensor, k: Tensor, keywords: Mapping[str, Any]) -> bool:
    """A map tests the mask once for all heads. A variant with bounds skips tiles already, and a
    launch of listed blocks has no split-KV, so its tiles alone must fill the chip."""
    variant = keywords["variant"]
    if not isinstance(variant, Variant) or variant.first_key or variant.last_key:
        return False
    if (lengths := _dense_lengths(q, k)) is None:
        return False
    batch, queries, heads, _ = q.shape
    return bool(
        min(lengths) >= 512
        and heads >= 4
        and batch * queries * heads >= 128 * 128
        and isinstance(variant.mask, str)
        and not _varies_by_head(variant)
        and all(keywords.get(name) is None for name in _LISTS)
        and not any(keywords.get(name) for name in ("batch_invariant", "num_splits"))
        and framework_of(q.__class__).empty(q, (0,), "int32") is not None
    )
