"""Sparse latent attention, as in DeepSeek V3.2. Each query of a step, in prefill too, attends to
the positions that vLLM's indexer has listed for it, and Kiln looks up their pages."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.attention.sparse_mla_attention import SharedTopkIndicesBuffer

import kiln
from kiln.vllm._builder import KilnMetadataBuilder
from kiln.vllm._latent import LatentBackend, LatentImpl, Queries, load_kernels
from kiln.vllm._step import KilnMetadata


@dataclass
class KilnSparseMetadata(KilnMetadata):
    """To vLLM's latent layers, a decode is whatever attends to the cache with absorbed queries."""

    prefill = None
    num_prefills = 0

    @property
    def num_decodes(self) -> int:
        return len(self.seq_lens)

    @property
    def num_decode_tokens(self) -> int:
        return self.num_actual_tokens


class KilnSparseBuilder(KilnMetadataBuilder):
    metadata_cls = KilnSparseMetadata

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        # Kiln takes any order, but the indexer wants the decodes first.
        self._init_reorder_batch_threshold(1, supports_spec_as_decode=True)

    def _load_kernels(self, layer: Any) -> None:
        load_kernels(self, layer, KilnSparseMetadata.of_one_token(self.device))


class KilnSparseImpl(LatentImpl, SharedTopkIndicesBuffer):
    is_sparse = True
    supports_dense_mha_prefill = False

    def __init__(
        self,
        topk_indices_buffer: Tensor | None = None,
        index_group_builder: object = None,
        sinks: Tensor | None = None,
        **layer: Any,
    ) -> None:
        """Index groups share the slots of their positions, which Kiln does not need."""
        if get_current_vllm_config().attention_config.hisparse_config is not None:
            raise ValueError("The KILN back end cannot read HiSparse's caches")
        super().__init__(**layer)
        self.init_topk_indices_buffer(layer.get("indexer"), topk_indices_buffer)
        self.sinks = sinks

    def record_logical_topk_ready(self) -> None:
        """Kiln reads the lists on the stream that wrote them, so it waits for no event."""

    def forward_mqa(
        self, q: Queries, kv_c_and_k_pe_cache: Tensor, attn_metadata: KilnMetadata, layer: Any
    ) -> tuple[Tensor, None]:
        tensors, options = self.paged_call(q, kv_c_and_k_pe_cache, layer)
        options.update(key_indices=self.topk_indices_buffer[: len(tensors[0])], sinks=self.sinks)
        return kiln.attention_paged(*tensors, *attn_metadata.sequences, **options), None


class KilnSparseBackend(LatentBackend):
    @staticmethod
    def get_name() -> str:
        return "KILN_MLA_SPARSE"

    @staticmethod
    def get_impl_cls() -> type[KilnSparseImpl]:
        return KilnSparseImpl

    @staticmethod
    def get_builder_cls() -> type[KilnSparseBuilder]:
        return KilnSparseBuilder

    @classmethod
    def is_sparse(cls) -> bool:
        return True

    @classmethod
    def supports_sink(cls) -> bool:
        return True
