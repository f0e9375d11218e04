"""Dense latent attention. vLLM splits each step: short queries attend to the cached latents as they
are, and long ones to keys and values that it expands from them."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm import envs
from vllm.model_executor.layers.attention.mla_attention import (
    MLACommonMetadata,
    MLACommonMetadataBuilder,
    QueryLenSupport,
)
from vllm.v1.attention.backend import AttentionCGSupport
from vllm.v1.attention.backends.mla.prefill.base import MLAPrefillBackend
from vllm.v1.kv_cache_interface import is_quantized_kv_cache

import kiln
from kiln.vllm._latent import LatentBackend, LatentImpl, Queries, load_kernels
from kiln.vllm._step import KilnMetadata


class KilnMLAPrefill(MLAPrefillBackend):
    """Attends to expanded keys: the step's own, and then its context's, a chunk at a time."""

    supported_dtypes: ClassVar = LatentBackend.supported_dtypes

    @staticmethod
    def get_name() -> str:
        return "KILN"

    def supports_out(self) -> bool:
        return True

    def run_prefill_new_tokens(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        return_softmax_lse: bool,
        out: Tensor | None = None,
        output_scale: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        if output_scale is not None:
            raise NotImplementedError("Kiln's MLA prefill writes no quantised output")
        offsets = self._prefill_metadata.query_start_loc
        out, lse = self._attend(q, k, v, offsets, offsets, causal=True, out=out)
        return (out, lse) if return_softmax_lse else out

    def run_prefill_context_chunk(
        self, chunk: Any, q: Tensor, k: Tensor, v: Tensor, out: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return self._attend(q, k, v, chunk.query_start_loc, chunk.cu_seq_lens, out=out)

    def load_kernels(self, dtype: torch.dtype, offsets: Tensor) -> None:
        dims = self.qk_nope_head_dim + self.qk_rope_head_dim, self.v_head_dim
        k, v = (offsets.new_zeros(1, self.num_heads, dim, dtype=dtype) for dim in dims)
        for causal in (True, False):
            self._attend(k, k, v, offsets, offsets, causal=causal)

    def _attend(self, q: Tensor, *tensors: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
        lse = q.new_empty(self.num_heads, len(q), dtype=torch.float32)  # vLLM has the heads first.
        return kiln.attention_varlen(q, *tensors, scale=self.scale, lse=lse.T, **options), lse


class KilnMLABuilder(MLACommonMetadataBuilder):
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH
    query_len_support = QueryLenSupport.VARLEN
    # At DeepSeek's sizes, expanding a key costs as much as it saves about 170 queries.
    reorder_batch_threshold = 128

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device
    ) -> None:
        layers = [vllm_config.compilation_config.static_forward_context[n] for n in layer_names]
        if any(getattr(layer, "non_causal_multi_token_decode", False) for layer in layers):
            raise ValueError("The KILN back end has no non-causal drafts in latent attention")
        # The two ways round differently, and vLLM's CPU code expands no quantised cache.
        quantised = any(is_quantized_kv_cache(layer.kv_cache_dtype) for layer in layers)
        if envs.VLLM_BATCH_INVARIANT or (quantised and device.type == "cpu"):
            self.reorder_batch_threshold = vllm_config.scheduler_config.max_num_batched_tokens
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)

        for layer in layers:
            token = KilnMetadata.of_one_token(device)
            offsets = token.query_start_loc
            step = MLACommonMetadata(1, 1, 1, 1, offsets, token.slot_mapping, 1, 1, 0, decode=token)
            load_kernels(self, layer, step)
            if isinstance(layer.prefill_backend, KilnMLAPrefill):
                layer.prefill_backend.load_kernels(vllm_config.model_config.dtype, offsets)

    def _build_decode(
        self,
        block_table_tensor: Tensor,
        seq_lens_device: Tensor,
        query_start_loc_device: Tensor,
        num_decode_tokens: int,
        **_: Any,
    ) -> KilnMetadata:
        return KilnMetadata(
            num_decode_tokens, query_start_loc_device, seq_lens_device, block_table_tensor
        )


class KilnMLAImpl(LatentImpl):
    def forward_mqa(
        self, q: Queries, kv_c_and_k_pe_cache: Tensor, attn_metadata: Any, layer: Any
    ) -> tuple[Tensor, None]:
        tensors, options = self.paged_call(q, kv_c_and_k_pe_cache, layer)
        kind = self.num_heads, self.kv_cache_dtype
        return attn_metadata.decode.attend(self, kind, *tensors, causal=True, **options), None


class KilnMLABackend(LatentBackend):
    @staticmethod
    def get_name() -> str:
        return "KILN_MLA"

    @staticmethod
    def get_impl_cls() -> type[KilnMLAImpl]:
        return KilnMLAImpl

    @staticmethod
    def get_builder_cls() -> type[KilnMLABuilder]:
        return KilnMLABuilder
