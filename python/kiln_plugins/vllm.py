"""Gives vLLM the name in `--attention-backend KILN`. It imports `kiln.vllm` once that is chosen."""

from typing import Any

from vllm.platforms import current_platform
from vllm.v1.attention.backends.registry import AttentionBackendEnum


def register() -> Any:
    """Adds `AttentionBackendEnum.KILN` unless it is there, and returns it."""
    if "KILN" not in AttentionBackendEnum.__members__:
        member = AttentionBackendEnum.register("KILN", "kiln.vllm.KilnBackend")
        # A spawned process unpickles its configuration before it loads any plug-in.
        member.__reduce_ex__ = lambda protocol: (register, ())
        if current_platform.is_cpu():
            _honour_on_cpu(member)
    return AttentionBackendEnum["KILN"]


def _honour_on_cpu(member: Any) -> None:
    """The CPU platform ignores the choice of back end. This has it treat Kiln as the GPUs' do."""
    choose = current_platform.get_attn_backend_cls

    def get_attn_backend_cls(selected_backend: Any, attn_selector_config: Any, **more: Any) -> Any:
        if selected_backend is not member:
            return choose(selected_backend, attn_selector_config, **more)
        reasons = member.get_class().validate_configuration(
            device_capability=None, **attn_selector_config._asdict()
        )
        if reasons:
            raise ValueError(f"The KILN back end cannot serve this model: {'; '.join(reasons)}")
        return member.get_path()

    current_platform.get_attn_backend_cls = get_attn_backend_cls
