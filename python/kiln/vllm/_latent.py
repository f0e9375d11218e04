"""What dense and sparse layers of multi-head latent attention (MLA) have in common."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm import envs
from vllm.model_executor.layers.attention.mla_attention import MLACommonBackend, MLACommonImpl

import kiln
from kiln.vllm import _cache
from kiln.vllm._support import Support

Queries = Tensor | tuple[Tensor, Tensor]
"""Absorbed queries: whole, or as their latent and their rotated columns."""


class LatentBackend(Support, MLACommonBackend):
    supported_kv_cache_dtypes: ClassVar = _cache.LATENT_CACHES


class LatentImpl(MLACommonImpl):
    supports_pcp = False

    def __init__(self, **layer: Any) -> None:
        if layer["sliding_window"] is not None:
            raise ValueError("The KILN back end has no sliding window in latent attention")
        super().__init__(**layer)
        self.supports_quant_query_input = False
        self._batch_invariant = envs.VLLM_BATCH_INVARIANT

    def do_kv_cache_update(
        self,
        kv_c_normed: Tensor,
        k_pe: Tensor,
        kv_cache: Tensor,
        slot_mapping: Tensor,
        kv_cache_dtype: str,
        k_scale: Tensor,
        skip_scale: bool = False,
    ) -> None:
        if kv_cache.numel() == 0:  # vLLM is measuring its memory.
            return
        rank, latent = self.kv_lora_rank, kv_c_normed.unsqueeze(1)
        k_cache, v_cache, keywords = _cache.latent_views(kv_cache, kv_cache_dtype, rank, k_scale)
        if kv_cache_dtype == "fp8_ds_mla":
            k = torch.cat([latent, k_pe], dim=-1)
        elif self.qk_rope_head_dim:  # The values are the rest of the keys.
            k, k_cache = k_pe, k_cache[..., rank:]
        else:
            k = latent
        kiln.write_cache(k, latent, k_cache, v_cache, slot_mapping.flatten(), **keywords)

    def paged_call(
        self, q: Queries, cache: Tensor, layer: Any
    ) -> tuple[tuple[Tensor, Tensor, Tensor], dict[str, Any]]:
        """The first three arguments of `attention_paged`, and the keywords that go with them."""
        k_cache, v_cache, options = _cache.latent_views(
            cache, self.kv_cache_dtype, self.kv_lora_rank, layer._k_scale
        )
        options.update(scale=self.scale, batch_invariant=self._batch_invariant)
        if isinstance(q, tuple):
            q, tail = q
            options["q_tail"] = tail if self.qk_rope_head_dim else None
        return (q, k_cache, v_cache), options


@torch.no_grad()
def load_kernels(builder: Any, layer: Any, step: Any) -> None:
    """Takes a token through the layer, over a page of its own. `step` is of one token."""
    impl, device = layer.impl, builder.device
    dtype = builder.vllm_config.model_config.dtype
    row = torch.zeros(1, impl.num_heads, impl.head_size, dtype=dtype, device=device)
    latent, rotated = row.tensor_split([impl.kv_lora_rank], dim=-1)
    cache = _cache.one_page(builder.kv_cache_spec, device).squeeze(1)
    impl.do_kv_cache_update(
        latent[:, 0], rotated[:, :1], cache, step.slot_mapping, impl.kv_cache_dtype, layer._k_scale
    )
    impl.forward_mqa((latent, rotated), cache, step, layer)
