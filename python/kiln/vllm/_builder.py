"""Describes each step to the layers of one group, and loads their kernels at start-up."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from vllm.utils.torch_utils import async_tensor_h2d
from vllm.v1.attention.backend import AttentionCGSupport, AttentionMetadataBuilder
from vllm.v1.attention.backends.utils import fill_mm_prefix_query_ranges

from kiln.vllm import _cache
from kiln.vllm._step import KilnMetadata


class KilnMetadataBuilder(AttentionMetadataBuilder):
    """It launches nothing: the layers plan the step, so a CUDA graph holds its own planning."""

    supports_draft_decode_metadata_update = True
    metadata_cls = KilnMetadata

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        _cache.check_layout(kv_cache_spec, vllm_config.cache_config)
        for name in layer_names:
            self._load_kernels(vllm_config.compilation_config.static_forward_context[name])

    @classmethod
    def get_cudagraph_support(cls, vllm_config: Any, kv_cache_spec: Any) -> Any:
        # A prefill with an image in it takes another kernel than the one that was captured.
        if vllm_config.model_config.is_mm_prefix_lm:
            return AttentionCGSupport.UNIFORM_BATCH
        return AttentionCGSupport.ALWAYS

    def build(
        self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False
    ) -> KilnMetadata:
        common = common_attn_metadata
        return self.metadata_cls(
            num_actual_tokens=common.num_actual_tokens,
            query_start_loc=common.query_start_loc,
            seq_lens=common.seq_lens,
            block_table=common.block_table_tensor,
            slot_mapping=common.slot_mapping,
            causal=common.causal,
            mm_prefix_query_range_tensor=self._image_spans(common),
        )

    def update_draft_decode_metadata(self, metadata: KilnMetadata) -> None:
        """The drafter has advanced the lengths in place."""
        metadata.schedules.clear()

    def _image_spans(self, common: Any) -> torch.Tensor | None:
        if not common.mm_req_doc_ranges:
            return None
        spans = np.empty((common.num_actual_tokens, 2), np.int32)
        rows = fill_mm_prefix_query_ranges(
            spans,
            common.mm_req_doc_ranges,
            common.query_start_loc_cpu,
            common.seq_lens_cpu_upper_bound,
        )
        return async_tensor_h2d(spans[:rows], self.device) if rows else None

    @torch.no_grad()
    def _load_kernels(self, layer: Any) -> None:
        """Takes a token through the layer, over a page of its own, in each way that a step can."""

        def zeros(*shape: int, dtype: torch.dtype = layer.dtype) -> torch.Tensor:
            return torch.zeros(shape, dtype=dtype, device=self.device)

        impl, heads, kv_heads = layer.impl, layer.num_heads, layer.num_kv_heads
        dim, v_dim = layer.head_size, layer.head_size_v
        q, k, v = zeros(1, heads, dim), zeros(1, kv_heads, dim), zeros(1, kv_heads, v_dim)
        cache = _cache.one_page(self.kv_cache_spec, self.device)
        outputs: list[tuple[torch.Tensor, torch.Tensor | None]] = [(zeros(1, heads, v_dim), None)]
        if self.vllm_config.compilation_config.pass_config.fuse_attn_quant and impl.writes_fp8:
            scale = torch.ones(1, dtype=torch.float32, device=self.device)
            outputs.append((zeros(1, heads, v_dim, dtype=torch.float8_e4m3fn), scale))

        impl.move_to(self.device)
        for step in self._kinds_of_step(impl):
            impl.do_kv_cache_update(layer, k, v, cache, step.slot_mapping)
            for out, out_scale in outputs:
                impl.forward(layer, q, k, v, cache, step, out, out_scale)

    def _kinds_of_step(self, impl: Any) -> list[KilnMetadata]:
        causal = impl.is_decoder and not getattr(self.kv_cache_spec, "non_causal", False)
        step = replace(KilnMetadata.of_one_token(self.device), causal=causal)
        others: list[dict[str, Any]] = []
        if causal and impl.may_be_non_causal:
            others.append({"causal": False})
        if causal and self.vllm_config.model_config.is_diffusion:
            others.append({"causal": step.seq_lens})
        if causal and self.vllm_config.model_config.is_mm_prefix_lm:
            others.append({"mm_prefix_query_range_tensor": step.query_start_loc[None]})
        return [step, *(replace(step, schedules={}, **fields) for fields in others)]
