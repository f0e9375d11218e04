"""vLLM's caches, by its `--kv-cache-dtype`, as views for Kiln."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from vllm.platforms import current_platform
from vllm.utils.torch_utils import nvfp4_kv_cache_full_dim

from kiln import records
from kiln.records import Views

E4M3: torch.dtype = current_platform.fp8_dtype()
_FP8 = {"fp8": E4M3, "fp8_e4m3": E4M3, "fp8_e5m2": torch.float8_e5m2}
_PER_TOKEN_HEAD = {"fp8_per_token_head": E4M3, "int8_per_token_head": torch.int8}
_PLAIN = ["auto", "float16", "bfloat16"]
_SCALE_BYTES = 4

KV_CACHES = [*_PLAIN, *_FP8, *_PER_TOKEN_HEAD, "nvfp4"]
LATENT_CACHES = [*_PLAIN, "fp8", "fp8_e4m3", "fp8_ds_mla"]


def objection(name: str | None, head_size: int, dtype: torch.dtype) -> str | None:
    """Why a model cannot have a cache that its back end lists."""
    if name in ("float16", "bfloat16") and getattr(torch, name) != dtype:
        return f"a {name} KV cache needs a {name} model"
    if name == "fp8_ds_mla" and (head_size, dtype) != (576, torch.bfloat16):
        return "an fp8_ds_mla KV cache needs a bfloat16 model with latent rows of 512 + 64"
    if name in _FP8 and dtype is torch.float32:
        return "an FP8 KV cache needs a float16 or bfloat16 model"
    if name in (*_PER_TOKEN_HEAD, "nvfp4") and (dtype is torch.float32 or head_size % 16):
        return f"{name} needs a float16 or bfloat16 model whose head size is a multiple of 16"
    return None


def sized(spec: Any) -> Any:
    """Gives a cache's spec the room for its scales, where vLLM's own back ends keep them."""
    if spec.state_content_bytes is not None:
        return spec
    if spec.kv_quant_mode.is_per_token_head:
        record = spec.head_size + spec.head_size_v + 2 * _SCALE_BYTES
        return replace(spec, state_content_bytes=record)
    if spec.kv_quant_mode.is_nvfp4:
        if spec.head_size != spec.head_size_v:
            raise ValueError("an nvfp4 KV cache needs keys and values of one head size")
        record = nvfp4_kv_cache_full_dim(spec.head_size)
        return replace(spec, num_head_slots=2 * spec.num_kv_heads, state_content_bytes=record)
    return spec


def check_layout(spec: Any, cache_config: Any) -> None:
    """An NVFP4 page has its scales after all its values, so it must be one run of bytes."""
    if not spec.kv_quant_mode.is_nvfp4:
        return
    layout = cache_config.get_resolved_kv_cache_layout()
    if not layout.is_block_compact:
        raise ValueError(f"an nvfp4 KV cache needs whole pages, which {layout.name} splits by head")


def one_page(spec: Any, device: torch.device) -> Tensor:
    """A cache of zeros, `[1, heads, page_size, record]`, as vLLM views one in every layout."""
    shape = 1, spec.num_heads, spec.block_size, spec.state_content_size_bytes
    return torch.zeros(shape, dtype=torch.uint8, device=device).view(spec.dtype)


def kv_views(cache: Tensor, name: str, head_size: int, k_scale: Tensor, v_scale: Tensor) -> Views:
    """The cache is `[pages, heads, page_size, record]`."""
    cache, scales = cache.transpose(1, 2), {"k_scale": k_scale, "v_scale": v_scale}
    if name in _PER_TOKEN_HEAD:
        k, v = cache.tensor_split([head_size + _SCALE_BYTES], dim=-1)
        return records.per_token_head(k, v, _PER_TOKEN_HEAD[name])
    if name == "nvfp4":
        k, v, keywords = records.nvfp4(cache)
        return Views(k, v, keywords | scales)
    k, v = cache.view(_FP8.get(name, cache.dtype)).tensor_split([head_size], dim=-1)
    return Views(k, v, scales if name in _FP8 else {})


def latent_views(cache: Tensor, name: str, rank: int, scale: Tensor) -> Views:
    """The cache is `[pages, page_size, record]`. The values are the first `rank` of a key."""
    if name == "fp8_ds_mla":
        return records.deepseek_v32(cache.unsqueeze(2))
    k = cache.unsqueeze(2).view(_FP8.get(name, cache.dtype))
    return Views(k, k[..., :rank], {"k_scale": scale, "v_scale": scale} if name in _FP8 else {})
