"""Gives SGLang the name in `--attention-backend kiln`, and imports Kiln once that is chosen."""

from collections.abc import Callable
from typing import Any

from sglang.srt.arg_groups import choices
from sglang.srt.arg_groups.overrides import declare_resolution, model_config_of, resolved_view
from sglang.srt.arg_groups.resolution_hooks import register_resolution_hook
from sglang.srt.layers.attention.attention_registry import register_attention_backend

_FIELDS = "attention_backend", "prefill_attention_backend", "decode_attention_backend"


def register() -> None:
    choices.add_attention_backend_choices(["kiln"])
    choices.add_draft_attention_backend_choices(["kiln"])
    choices.add_deterministic_attention_backend_choices(["kiln"])
    register_attention_backend("kiln")(_create)
    _admit("handle_model_specific_adjustments", _needs_sinks_windows_or_chunks)
    _admit("handle_speculative_decoding", _drafts_in_pages)


def _create(runner: Any) -> Any:
    from kiln.sglang import KilnBackend

    return KilnBackend(runner)


def _admit(step: str, when: Callable[[Any], bool]) -> None:
    """Some steps that resolve the arguments ask for a feature by listing the back ends that have
    it, and no plug-in can add to those lists. Kiln passes such a step under Triton's name."""

    @register_resolution_hook(step)
    def resolve(args: Any, proceed: Callable[[Any], None]) -> None:
        ours = [field for field in _FIELDS if getattr(resolved_view(args), field) == "kiln"]
        if not (ours and when(args)):
            return proceed(args)
        declare_resolution(args, "kiln", **dict.fromkeys(ours, "triton"))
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
