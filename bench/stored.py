"""The quantised records in which a pool may hold its keys."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import kiln
from kiln import records
from kiln.records import Views

E2M1 = 0, 0.5, 1, 1.5, 2, 3, 4, 6


@dataclass(frozen=True)
class Record:
    views: Callable[[Tensor], Views]
    token: Callable[[int, int], tuple[int, int]]
    """The last two axes of a cache, from its KV heads and its head dim."""
    fields: dict[str, Any]
    """Of its `kiln.Shape`."""

    def pack(self, k: Tensor, v: Tensor) -> Tensor:
        """The bytes of pools `[pages, page_size, heads, dim]`."""
        cache = k.new_zeros(*k.shape[:2], *self.token(*k.shape[2:]), dtype=torch.uint8)
        k_cache, v_cache, keywords = self.views(cache)
        slots = torch.arange(k.shape[0] * k.shape[1], device=k.device)
        kiln.write_cache(k.flatten(0, 1), v.flatten(0, 1), k_cache, v_cache, slots, **keywords)
        return cache

    def unpack(self, cache: Tensor) -> tuple[Tensor, Tensor]:
        """What those stand for, in float64."""
        k, v, keywords = self.views(cache)
        return _dequantised(k, keywords, "k"), _dequantised(v, keywords, "v")


def _dequantised(stored: Tensor, keywords: dict[str, Any], side: str) -> Tensor:
    if keywords.get("kv_dtype") == "fp4":
        meanings = torch.tensor([*E2M1, *(-size for size in E2M1)], device=stored.device)
        stored = meanings[torch.stack([stored & 15, stored >> 4], -1).flatten(-2).int()]
    scales, tail = keywords[f"{side}_group_scales"].float(), keywords.get(f"{side}_tail")
    groups = torch.unflatten(stored.double(), -1, (scales.shape[-1], -1))
    values = (groups * scales[..., None]).flatten(-2)
    return values if tail is None else torch.cat([values, tail], -1)


def _per_token_head(dtype: torch.dtype) -> Record:
    def views(cache: Tensor) -> Views:
        k, v = cache.chunk(2, -1)
        return records.per_token_head(k, v, dtype)

    fields = {"kv_dtype": dtype, "scale_dtype": "fp32"}
    return Record(views, lambda heads, dim: (heads, 2 * (dim + 4)), fields)


FP8_PER_TOKEN = _per_token_head(torch.float8_e4m3fn)
INT8_PER_TOKEN = _per_token_head(torch.int8)
NVFP4 = Record(
    records.nvfp4,
    lambda heads, dim: (2 * heads, dim // 2 + dim // 16),
    {"kv_dtype": "fp4", "scale_dtype": "fp8", "scale_group": 16},
)
DEEPSEEK_V32 = Record(
    records.deepseek_v32,
    lambda heads, _: (heads, 656),
    {"kv_dtype": "fp8", "scale_dtype": "fp32", "scale_group": 128, "kv_tail": 64},
)
DEEPSEEK_V4 = Record(
    records.deepseek_v4,
    lambda heads, _: (heads, 584),
    {"kv_dtype": "fp8", "scale_dtype": "ue8m0", "scale_group": 64, "kv_tail": 64},
)
