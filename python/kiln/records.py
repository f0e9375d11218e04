"""The engines' quantised cache records, as the views that Kiln reads and writes. Nothing is copied.

A cache is a tensor of one-byte elements, `[pages, page_size, heads, bytes]`. Its pages may lie any
distance apart.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from kiln._error import Error

__all__ = [
    "Views",
    "as_extra",
    "deepseek_v4",
    "deepseek_v32",
    "deepseek_v41",
    "nvfp4",
    "per_token_head",
]

_E4M3 = torch.float8_e4m3fn


class Views(NamedTuple):
    """The arguments of `attention_paged` and of `write_cache`."""

    k_cache: Tensor
    v_cache: Tensor
    keywords: dict[str, Any]


def deepseek_v32(cache: Tensor) -> Views:
    """656 bytes: 512 e4m3, an fp32 scale for each 128, and 64 bf16. The values are the first 512.

    A model with no rotated columns has 528 bytes, without the last part.
    """
    cache = _latent_bytes(cache, 656, 528)
    tail = {"k_tail": cache[..., 528:].view(torch.bfloat16)} if cache.shape[3] == 656 else {}
    return _latent(cache[..., :512].view(_E4M3), cache[..., 512:528].view(torch.float32), **tail)


def deepseek_v4(cache: Tensor) -> Views:
    """584 bytes: 448 e4m3 and 64 bf16, and at the page's end a ue8m0 scale for each 64 of the e4m3,
    and a byte of padding. The values are the whole keys."""
    rows, scales = _split_pages(_latent_bytes(cache, 584), 576)
    tail = rows[..., 448:].view(torch.bfloat16)
    scales = scales[..., :7].view(torch.float8_e8m0fnu)
    return _latent(rows[..., :448].view(_E4M3), scales, k_tail=tail, v_tail=tail)


def deepseek_v41(cache: Tensor, *, scales_at_page_end: bool = False) -> Views:
    """528 bytes: 512 e4m3, and a ue8m0 scale for each 32. Or 288: 512 e2m1, and an e4m3 scale for
    each 16. The values are the whole keys.

    The scales follow their token. Before its release of 2026-09-30, FlashMLA has them at the page's
    end; the two arrangements cannot be told apart.
    """
    cache = _latent_bytes(cache, 528, 288)
    width = 512 if cache.shape[3] == 528 else 256
    if scales_at_page_end:
        rows, scales = _split_pages(cache, width)
    else:
        rows, scales = cache[..., :width], cache[..., width:]
    if width == 512:
        return _latent(rows.view(_E4M3), scales.view(torch.float8_e8m0fnu))
    return _latent(rows, scales.view(_E4M3), kv_dtype="fp4")


def per_token_head(k_records: Tensor, v_records: Tensor, dtype: torch.dtype) -> Views:
    """D + 4 bytes for each head: values of `dtype`, which is int8 or an FP8, and an fp32 scale."""
    if dtype != torch.int8 and not (dtype.is_floating_point and dtype.itemsize == 1):
        raise Error(f"dtype is {dtype}; it must be torch.int8 or an FP8 type")
    k, v = _bytes(k_records, "k_records"), _bytes(v_records, "v_records")
    for name, side in (("k_records", k), ("v_records", v)):
        if side.shape[3] % 16 != 4:
            raise Error(f"{name} has {side.shape[3]} bytes a head, not a multiple of 16 and 4 more")
    scales = {
        "k_group_scales": k[..., -4:].view(torch.float32),
        "v_group_scales": v[..., -4:].view(torch.float32),
    }
    return Views(k[..., :-4].view(dtype), v[..., :-4].view(dtype), scales)


def nvfp4(cache: Tensor) -> Views:
    """`[pages, page_size, 2 * Hkv, D / 2 + D / 16]`. A page holds K's e2m1 values, an e4m3 scale
    for each 16 of them, and then the same for V. Each part is by head or by token, as the strides
    of `cache` are.

    Give the tensor's own scales as `k_scale` and `v_scale`. V's scales must be in the order of K's:
    the interleaved order of TensorRT-LLM's kernels is not a strided view.
    """
    cache = _bytes(cache)
    pages, page_size, heads, width = cache.shape
    if heads % 2 or width % 9:
        raise Error(f"cache has shape {list(cache.shape)}, not [..., 2 * Hkv, D / 2 + D / 16]")
    by_head = cache.stride(2) > cache.stride(1)
    order = (heads // 2, page_size) if by_head else (page_size, heads // 2)
    sides = _whole_pages(cache.transpose(1, 2) if by_head else cache).view(pages, 2, *order, width)
    parts = [part for side in sides.unbind(1) for part in _split_pages(side, width // 9 * 8)]
    k, k_scales, v, v_scales = (part.transpose(1, 2) if by_head else part for part in parts)
    scales = {"k_group_scales": k_scales.view(_E4M3), "v_group_scales": v_scales.view(_E4M3)}
    return Views(k, v, {"kv_dtype": "fp4", **scales})


def as_extra(views: Views) -> dict[str, Any]:
    """The keywords that make a latent cache the second pool of a call, beside one of its format."""
    return {
        "extra_k": views.k_cache,
        "extra_k_group_scales": views.keywords.get("k_group_scales"),
        "extra_k_tail": views.keywords.get("k_tail"),
    }


def _latent(rows: Tensor, scales: Tensor, **more: object) -> Views:
    return Views(rows, rows, {"k_group_scales": scales, "v_group_scales": scales, **more})


def _bytes(cache: Tensor, name: str = "cache") -> Tensor:
    if cache.ndim != 4 or cache.itemsize != 1 or cache.stride(3) != 1:
        raise Error(
            f"{name} is {cache.dtype} {list(cache.shape)}, with strides {list(cache.stride())}; "
            "it must be bytes, as [pages, page_size, heads, bytes], whose last stride is 1"
        )
    return cache.view(torch.uint8)


def _latent_bytes(cache: Tensor, *widths: int) -> Tensor:
    cache = _bytes(cache)
    if cache.shape[2] != 1 or cache.shape[3] not in widths:
        expected = f"[pages, page_size, 1, {' or '.join(map(str, widths))}]"
        raise Error(f"cache has shape {list(cache.shape)}; it must be {expected}")
    return cache


def _whole_pages(cache: Tensor) -> Tensor:
    """`[pages, bytes]`."""
    if not cache[:1].is_contiguous():
        raise Error(f"cache has strides {list(cache.stride())}; a page must be one run of bytes")
    return cache.flatten(1)


def _split_pages(cache: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """For pages that hold the first `width` bytes of every record, and then the rest of each."""
    pages, (_, outer, inner, record) = _whole_pages(cache), cache.shape
    cut = outer * inner * width
    return (
        pages[:, :cut].unflatten(1, (outer, inner, width)),
        pages[:, cut:].unflatten(1, (outer, inner, record - width)),
    )
