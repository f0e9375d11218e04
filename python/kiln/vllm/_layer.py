"""One attention layer of vLLM, as calls of Kiln."""

from typing import Any

import torch
from torch import Tensor
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.quantization.utils.quant_utils import kFp8StaticTensorSym
from vllm.v1.attention.backend import AttentionImpl, AttentionType

import kiln
from kiln.records import Views
from kiln.vllm import _cache
from kiln.vllm._step import KilnMetadata

_UNLIMITED = 2**31 - 1


class KilnImpl(AttentionImpl):
    writes_fp8 = _cache.E4M3 is torch.float8_e4m3fn

    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int | None = None,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        attn_type: str = AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,
        sinks: Tensor | None = None,
    ) -> None:
        self.num_heads = num_heads
        self.num_kv_heads = num_kv_heads or num_heads
        self.head_size = head_size
        self.scale = float(scale)
        self.kv_cache_dtype = kv_cache_dtype
        self.sinks = sinks
        self.is_decoder = attn_type == AttentionType.DECODER
        # Of a draft model, only its layers are told this, and not their builder.
        self.may_be_non_causal = get_current_vllm_config().attention_config.use_non_causal
        self._has_cache = attn_type in (AttentionType.DECODER, AttentionType.ENCODER_DECODER)
        self._reach = -1 if sliding_window is None else sliding_window - 1
        self._softcap = float(logits_soft_cap or 0)
        self._batch_invariant = envs.VLLM_BATCH_INVARIANT
        self._slopes = None
        if alibi_slopes is not None:
            self._slopes = torch.tensor(alibi_slopes, dtype=torch.float32, device="cpu")
        self._kind = (
            (num_heads, self._reach, kv_cache_dtype),
            (self._softcap != 0, alibi_slopes is not None, sinks is not None),
        )

    def move_to(self, device: torch.device) -> None:
        """Comes after the weights are loaded, since a sleeping engine discards their memory."""
        if self._slopes is not None:
            self._slopes = self._slopes.to(device)

    def fused_output_quant_supported(self, quant_key: Any) -> bool:
        return self.writes_fp8 and bool(quant_key == kFp8StaticTensorSym)

    def do_kv_cache_update(
        self, layer: Any, key: Tensor, value: Tensor, kv_cache: Tensor, slot_mapping: Tensor
    ) -> None:
        if self._has_cache:
            k_cache, v_cache, keywords = self._views(layer, kv_cache)
            kiln.write_cache(key, value, k_cache, v_cache, slot_mapping, **keywords)

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: KilnMetadata | None,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        if output_block_scale is not None:
            raise NotImplementedError("Kiln writes no output with block scales")
        step = attn_metadata
        if step is None:  # vLLM is measuring its memory.
            return output.zero_()

        # Kiln sizes its launch by the count of rows, so needless padding is cut off.
        q, offsets = query[: step.num_actual_tokens], step.query_start_loc
        options = self._mask(layer, step)
        options.update(
            scale=self.scale,
            softcap=self._softcap,
            alibi_slopes=self._slopes,
            sinks=self.sinks,
            batch_invariant=self._batch_invariant,
            out=output[: step.num_actual_tokens],
            out_scale=output_scale,
        )
        if not self._has_cache:
            kiln.attention_varlen(q, key, value, offsets, offsets, **options)
            return output

        k_cache, v_cache, keywords = self._views(layer, kv_cache)
        kind = self._kind, output.dtype, layer.mm_prefix_clamp_sliding_window
        step.attend(self, kind, q, k_cache, v_cache, **options, **keywords)
        return output

    def _views(self, layer: Any, kv_cache: Tensor) -> Views:
        scales = layer._k_scale, layer._v_scale
        return _cache.kv_views(kv_cache, self.kv_cache_dtype, self.head_size, *scales)

    def _mask(self, layer: Any, step: KilnMetadata) -> dict[str, Any]:
        """A window reaches as far to the right as to the left, unless the step is causal."""
        causal = step.causal if self.is_decoder else False
        window = self._reach, self._reach
        if isinstance(causal, Tensor):
            return {"window": window, "variant": _causal_if(causal)}
        if causal and step.mm_prefix_query_range_tensor is not None:
            reach = _UNLIMITED if self._reach < 0 else self._reach
            most = reach if layer.mm_prefix_clamp_sliding_window else _UNLIMITED
            return {"variant": _spans(step.mm_prefix_query_range_tensor, reach, most)}
        return {"window": window, "causal": causal}


def _causal_if(causal: Tensor) -> kiln.Variant:
    return kiln.Variant(last_key="causal[b] ? q_pos : kv_len", causal=causal)


def _spans(spans: Tensor, reach: int, most: int) -> kiln.Variant:
    """A query sees `reach` keys back, and all of its span that is at `most` so far back."""
    return kiln.Variant(
        first_key="int start = spans[q_start + q_idx][0];"
        " return start < 0 ? q_pos - reach : clamp(start, q_pos - most, q_pos - reach);",
        last_key="max(q_pos, spans[q_start + q_idx][1])",
        spans=spans,
        reach=reach,
        most=most,
    )
