"""The two forms of multi-head latent attention, and which of them a step takes.

Absorbed, every head reads the cached latents. Expanded, the model first projects them to a K and a
V for each head, which costs more for each key, and less for each pair of a query and a key.
"""

from typing import Any

import torch
from sglang.srt.model_executor.runner_utils.prefill_graph import is_in_prefill_graph_scope
from sglang.srt.models.deepseek_common import attention_backend_handler as handlers
from sglang.srt.models.deepseek_common.attention_forward_methods import AttnForwardMethod
from sglang.srt.models.deepseek_common.utils import FORWARD_ABSORB_CORE_ATTENTION_BACKENDS
from sglang.srt.runtime_context import get_exec
from torch import Tensor

import kiln


def register(config: Any) -> None:
    """Tells DeepSeek's attention module, which most of these models share, how to call Kiln."""
    registry = handlers.AttentionBackendRegistry
    if "kiln" in registry._handlers:  # A draft model follows its target.
        return
    if getattr(config, "llama_4_scaling", None):  # It scales only absorbed, concatenated queries.
        registry.register("kiln", handlers._dispatch_mla_subtype)
    else:
        registry.register("kiln", choose_form)
        FORWARD_ABSORB_CORE_ATTENTION_BACKENDS.append("kiln")  # These take queries in two parts.


def choose_form(module: Any, batch: Any) -> Any:
    if module.use_dsa:
        return handlers.handle_attention_dsa(module, batch)
    if (
        batch.forward_mode.is_extend_without_speculative()
        and not is_in_prefill_graph_scope()
        and not get_exec().deterministic.enable_deterministic_inference
    ):
        if not any(batch.extend_prefix_lens_cpu):
            return AttnForwardMethod.MHA
        if _can_gather(module, batch) and _should_expand_prefixes(module, batch):
            return AttnForwardMethod.MHA_ONE_SHOT
    return handlers._dispatch_mla_subtype(module, batch)


def _can_gather(module: Any, batch: Any) -> bool:
    """SGLang gathers prefixes with a GPU kernel, and would dequantise all of an FP4 pool."""
    return not batch.seq_lens.is_cpu and module.kv_cache_dtype not in ("nvfp4", "fp4_mx_block16")


def _should_expand_prefixes(module: Any, batch: Any) -> bool:
    """If that takes fewer multiplications: for DeepSeek V3, from about 170 queries a request."""
    prefixes, queries = batch.extend_prefix_lens_cpu, batch.extend_seq_lens_cpu
    if sum(prefixes) + sum(queries) > batch.get_max_chunk_capacity():
        return False
    rank, expanded = module.kv_lora_rank, module.qk_nope_head_dim + module.v_head_dim
    pairs = sum(new * (old + new // 2) for old, new in zip(prefixes, queries, strict=True))
    return bool(pairs * (2 * rank - expanded) > sum(prefixes) * rank * expanded)


def expanded_layers(model: torch.nn.Module) -> set[Any]:
    return {module.attn_mha for module in model.modules() if hasattr(module, "attn_mha")}


def attend_expanded(
    q: Tensor, k: Tensor | None, v: Tensor | None, layer: Any, q_offsets: Any, k_offsets: Any
) -> Tensor:
    """k and v hold whole sequences, whose latents the model has cached."""
    q = q.view(len(q), layer.tp_q_head_num, layer.qk_head_dim)
    out: Tensor = kiln.attention_varlen(
        q, k, v, q_offsets, k_offsets, causal=True, scale=layer.scaling
    )
    return out.flatten(1)


def load_expanded(layer: Any, runner: Any) -> None:
    q, k, v = (
        torch.zeros(1, layer.tp_q_head_num, dim, dtype=runner.dtype, device=runner.device)
        for dim in (layer.qk_head_dim, layer.qk_head_dim, layer.v_head_dim)
    )
    offsets = torch.arange(2, device=runner.device)
    attend_expanded(q, k, v, layer, offsets, offsets)
