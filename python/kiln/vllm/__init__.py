"""Kiln as an attention back end of vLLM: `vllm serve MODEL --attention-backend KILN`."""

from typing import Any, ClassVar

import torch
from vllm.v1.attention.backend import AttentionBackend, AttentionType

from kiln.vllm._builder import KilnMetadataBuilder
from kiln.vllm._layer import FP8_CACHES, KilnImpl
from kiln.vllm._step import KilnMetadata

__all__ = ["KilnBackend", "KilnImpl", "KilnMetadata", "KilnMetadataBuilder"]


class KilnBackend(AttentionBackend):
    """What Kiln serves, in any layout and page size. vLLM refuses the rest at start-up."""

    supported_dtypes: ClassVar = [torch.float16, torch.bfloat16, torch.float32]
    supported_kv_cache_dtypes: ClassVar = ["auto", "float16", "bfloat16", *FP8_CACHES]
    forward_includes_kv_cache_update = False
    supports_kv_cache_update_bypass = True

    @staticmethod
    def get_name() -> str:
        return "KILN"

    @staticmethod
    def get_impl_cls() -> type[KilnImpl]:
        return KilnImpl

    @staticmethod
    def get_builder_cls() -> type[KilnMetadataBuilder]:
        return KilnMetadataBuilder

    @classmethod
    def supports_head_size(cls, head_size: int) -> bool:
        return head_size <= 576

    @classmethod
    def supports_attn_type(cls, attn_type: str) -> bool:
        return attn_type in list(AttentionType)

    @classmethod
    def supports_sliding_window(cls) -> bool:
        return True

    @classmethod
    def supports_sink(cls) -> bool:
        return True

    @classmethod
    def supports_non_causal(cls) -> bool:
        return True

    @classmethod
    def supports_mm_prefix(cls) -> bool:
        return True

    @classmethod
    def supports_per_head_quant_scales(cls) -> bool:
        return True

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True

    @classmethod
    def supports_combination(
        cls, head_size: int, dtype: torch.dtype, kv_cache_dtype: str | None, *_: Any, **__: Any
    ) -> str | None:
        if kv_cache_dtype in FP8_CACHES and dtype is torch.float32:
            return "an FP8 KV cache needs a float16 or bfloat16 model"
        if kv_cache_dtype in ("float16", "bfloat16") and getattr(torch, kv_cache_dtype) != dtype:
            return f"a {kv_cache_dtype} KV cache needs a {kv_cache_dtype} model"
        return None
