"""SGLang's pools, as the views that Kiln reads. SGLang's own code writes them."""

from typing import Any

import torch
from sglang.srt.mem_cache.memory_pool import MLATokenToKVPoolFP4
from torch import Tensor

from kiln import records
from kiln.records import Views

FP4 = torch.float4_e2m1fn_x2


class Heads:
    """A K and a V for each head, in the model's type or in FP8.

    Each call takes the pool, since some workers swap it.
    """

    def __init__(self, runner: Any, page_size: int) -> None:
        self.dtype, self.device, self.page_size = runner.kv_cache_dtype, runner.device, page_size

    def write(
        self, pool: Any, layer: Any, slots: Any, k: Tensor, v: Tensor | None, k_rope: Tensor | None
    ) -> None:
        pool.set_kv_buffer(layer, slots, k, v, layer.k_scale, layer.v_scale)

    def read(self, pool: Any, layer: Any) -> Views:
        k, v = map(self.pages, pool.get_kv_buffer(layer.layer_id))
        return Views(k, v, self._scales(layer))

    def example(self, pool: Any, layer: Any) -> Views:
        """What `read` will give, at start-up, when this kind of pool may have no memory yet."""
        shape = 1, self.page_size, layer.tp_k_head_num
        k, v = (
            torch.empty(*shape, dim, dtype=self.dtype, device=self.device)
            for dim in (layer.qk_head_dim, layer.v_head_dim)
        )
        return Views(k, v, self._scales(layer))

    def _scales(self, layer: Any) -> dict[str, Any]:
        is_fp8 = self.dtype.itemsize == 1
        return {"k_scale": layer.k_scale, "v_scale": layer.v_scale} if is_fp8 else {}

    def pages(self, buffer: Tensor) -> Tensor:
        """A view with a page starting at every slot, so that a table of slots indexes it.

        `buffer` is `[slots, H, D]`, or `[pages, H, page_size, D]`, where no table names the pages
        that would start inside another.
        """
        size = self.page_size
        if buffer.dim() == 3:
            slots, heads, dim = buffer.shape
            strides = buffer.stride(0), *buffer.stride()
        else:
            count, heads, _, dim = buffer.shape
            slots = count * size
            page, head, token, column = buffer.stride()
            strides = page // size, token, head, column
        return buffer.as_strided((slots - size + 1, size, heads, dim), strides)


class Fp4Heads(Heads):
    """e2m1, with a scale for each 16: a power of two, or for NVFP4 an e4m3 under the layer's."""

    def write(
        self, pool: Any, layer: Any, slots: Any, k: Tensor, v: Tensor | None, k_rope: Tensor | None
    ) -> None:
        pool.set_kv_buffer(layer, slots, k, v, None, None)  # The pool's recipe has the scales.

    def read(self, pool: Any, layer: Any) -> Views:
        k, v, *scales = pool.get_raw_kv_buffer(layer.layer_id)
        recipe = getattr(pool, "full_kv_pool", pool).quant_method
        dtype = recipe.scale_buffer_view_dtype() or torch.float8_e8m0fnu
        keywords: dict[str, Any] = {"kv_dtype": "fp4"}
        for name, groups in zip(("k_group_scales", "v_group_scales"), scales, strict=True):
            keywords[name] = self.pages(groups.view(dtype).view(*k.shape[:2], -1))
        if recipe.needs_global_scale():
            keywords["k_scale"], keywords["v_scale"] = recipe.get_bmm_scales(layer.layer_id)
        return Views(self.pages(k), self.pages(v), keywords)

    example = read


class Latents(Heads):
    """One row for all heads, whose first columns are the values.

    Models write and read these rows too, with no scale, so FP8 ignores a checkpoint's.
    """

    def write(
        self, pool: Any, layer: Any, slots: Any, k: Tensor, v: Tensor | None, k_rope: Tensor | None
    ) -> None:
        if k_rope is None:
            pool.set_kv_buffer(layer, slots, k, v)
        elif k.is_cpu:  # SGLang writes from two parts only on GPUs.
            pool.set_kv_buffer(layer, slots, torch.cat((k, k_rope), -1), v)
        else:
            pool.set_mla_kv_buffer(layer, slots, k, k_rope)

    def read(self, pool: Any, layer: Any) -> Views:
        k = self.pages(pool.get_key_buffer(layer.layer_id))
        return Views(k, k[..., : layer.v_head_dim], {})

    example = read


class PackedLatents(Latents):
    """DeepSeek V3.2's record."""

    def write(
        self, pool: Any, layer: Any, slots: Any, k: Tensor, v: Tensor | None, k_rope: Tensor | None
    ) -> None:
        if k_rope is None:
            k, k_rope = k.tensor_split([layer.v_head_dim], -1)
        pool.set_mla_kv_buffer(layer, slots, k, k_rope)

    def read(self, pool: Any, layer: Any) -> Views:
        return records.deepseek_v32(self.pages(pool.get_key_buffer(layer.layer_id)))

    example = read


class Fp4Latents(Latents):
    """e2m1, with a power of two for each 16. The pool's getters would dequantise all of it."""

    def read(self, pool: Any, layer: Any) -> Views:
        index = layer.layer_id - pool.start_layer
        k = self.pages(pool.kv_buffer[index])
        scales = self.pages(pool.kv_scale_buffer[index][:, None].view(torch.float8_e8m0fnu))
        groups = {"k_group_scales": scales, "v_group_scales": scales[..., : layer.v_head_dim // 16]}
        return Views(k, k[..., : layer.v_head_dim // 2], {"kv_dtype": "fp4", **groups})

    example = read


def cache_of(runner: Any, page_size: int) -> Heads:
    pool = runner.token_to_kv_pool
    if not runner.use_mla_backend:
        return (Fp4Heads if runner.kv_cache_dtype == FP4 else Heads)(runner, page_size)
    if isinstance(pool, MLATokenToKVPoolFP4):
        return Fp4Latents(runner, page_size)
    return (PackedLatents if pool.dsa_kv_cache_store_fp8 else Latents)(runner, page_size)
