"""What Kiln tells vLLM that it serves, for every kind of layer."""

from typing import Any, ClassVar

import torch
from vllm.v1.attention.backend import AttentionBackend

from kiln.vllm import _cache


class Support(AttentionBackend):
    supported_dtypes: ClassVar = [torch.float16, torch.bfloat16, torch.float32]

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True

    @classmethod
    def supports_combination(
        cls, head_size: int, dtype: torch.dtype, kv_cache_dtype: str | None, *_: Any, **__: Any
    ) -> str | None:
        return _cache.objection(kv_cache_dtype, head_size, dtype)
