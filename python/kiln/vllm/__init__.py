"""Kiln as an attention back end of vLLM: `vllm serve MODEL --attention-backend KILN`."""

from typing import Any, ClassVar

from vllm.v1.attention.backend import AttentionType

from kiln.vllm import _cache
from kiln.vllm._builder import KilnMetadataBuilder
from kiln.vllm._layer import KilnImpl
from kiln.vllm._mla import KilnMLABackend, KilnMLAPrefill
from kiln.vllm._sparse import KilnSparseBackend
from kiln.vllm._step import KilnMetadata
from kiln.vllm._support import Support

__all__ = [
    "KilnBackend",
    "KilnImpl",
    "KilnMLABackend",
    "KilnMLAPrefill",
    "KilnMetadata",
    "KilnMetadataBuilder",
    "KilnSparseBackend",
]


class KilnBackend(Support):
    """What Kiln serves, in any layout and page size. vLLM refuses the rest at start-up."""

    supported_kv_cache_dtypes: ClassVar = _cache.KV_CACHES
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
    def customize_spec(cls, spec: Any) -> Any:
        return _cache.sized(spec)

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
