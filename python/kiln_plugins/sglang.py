"""Gives SGLang the name in `--attention-backend kiln`, and imports Kiln once that is chosen."""

from collections.abc import Callable
from typing import Any

from sglang.srt.arg_groups import choices
from sglang.srt.arg_groups.overrides import (
    declare_resolution,
    model_config_of,
    resolved_view,
    use_mla_backend,
)
from sglang.srt.arg_groups.resolution_hooks import register_resolution_hook
from sglang.srt.layers.attention.attention_registry import register_attention_backend
from sglang.srt.plugins.hook_registry import HookRegistry, HookType
from sglang.srt.runtime_context import attention_backends

_FIELDS = "attention_backend", "prefill_attention_backend", "decode_attention_backend"


def register() -> None:
    choices.add_attention_backend_choices(["kiln"])
    choices.add_draft_attention_backend_choices(["kiln"])
    choices.add_deterministic_attention_backend_choices(["kiln"])
    register_attention_backend("kiln")(_create)
    _admit("handle_model_specific_adjustments", _needs_sinks_windows_or_chunks)
    _admit("handle_speculative_decoding", _drafts_in_pages)
    _admit("handle_kv4_compatibility", _is_fp4, _reader_of_fp4)
    register_resolution_hook("handle_nvfp4_prefill_kv_dequant_dtype")(_keep_kiln_for_nvfp4)
    nvfp4 = "sglang.srt.layers.quantization.fp4_kv_cache_quant_method.NVFP4KVCacheMethod"
    HookRegistry.register(f"{nvfp4}.needs_linear_scale_buffer", _or_for_kiln, HookType.AFTER)


def _create(runner: Any) -> Any:
    from kiln.sglang import create

    return create(runner)


def _admit(
    step: str, when: Callable[[Any], bool], alias: Callable[[Any], str] = lambda args: "triton"
) -> None:
    """Some steps that resolve the arguments ask for a feature by listing the back ends that have
    it, and no plug-in can add to those lists. Kiln passes such a step under one of their names."""

    @register_resolution_hook(step)
    def resolve(args: Any, proceed: Callable[[Any], None]) -> None:
        ours = [field for field in _FIELDS if getattr(resolved_view(args), field) == "kiln"]
        if not (ours and when(args)):
            return proceed(args)
        declare_resolution(args, "kiln", **dict.fromkeys(ours, alias(args)))
        proceed(args)
        declare_resolution(args, "kiln", **dict.fromkeys(ours, "kiln"))
        return None


def _needs_sinks_windows_or_chunks(args: Any) -> bool:
    architecture: str = model_config_of(args).hf_config.architectures[0]
    return architecture.startswith(("GptOss", "Llama4", "Gemma4", "Exaone"))


def _drafts_in_pages(args: Any) -> bool:
    view = resolved_view(args)
    algorithm = (view.speculative_algorithm or "").upper()
    return algorithm in ("EAGLE", "EAGLE3", "NEXTN", "STANDALONE") and view.page_size > 1


def _is_fp4(args: Any) -> bool:
    return resolved_view(args).kv_cache_dtype in ("nvfp4", "fp4_mx_block16")


def _reader_of_fp4(args: Any) -> str:
    return "flashinfer" if use_mla_backend(args) else "triton"


def _keep_kiln_for_nvfp4(args: Any, proceed: Callable[[Any], None]) -> None:
    """The step would choose one of two back ends for prefill, by how they dequantise."""
    view = resolved_view(args)
    prefill = view.prefill_attention_backend or view.attention_backend
    if prefill != "kiln" or view.prefill_kv_cache_dequant_dtype != "auto":
        proceed(args)


def _or_for_kiln(is_needed: bool, recipe: Any) -> bool:
    """An NVFP4 pool keeps its scales only in the layouts that SGLang's own back ends read."""
    return is_needed or "kiln" in attention_backends()
