"""Gives vLLM the name in `--attention-backend KILN`. It imports `kiln.vllm` once that is chosen."""

from typing import Any

from vllm.config import get_current_vllm_config_or_none
from vllm.platforms import current_platform
from vllm.v1.attention.backends.registry import AttentionBackendEnum


def register() -> Any:
    """Adds `AttentionBackendEnum.KILN` unless it is there, and returns it."""
    if "KILN" not in AttentionBackendEnum.__members__:
        member = AttentionBackendEnum.register("KILN", "kiln.vllm.KilnBackend")
        # A spawned process unpickles its configuration before it loads any plug-in.
        member.__reduce_ex__ = lambda protocol: (register, ())
        _choose_for_each_layer(member)
        _choose_mla_prefill(member)
        _refuse_models_that_ignore(member)
    return AttentionBackendEnum["KILN"]


def _choose_for_each_layer(member: Any) -> None:
    """A name stands for one class, but vLLM wants others for latent and for sparse layers. Its CPU
    platform would also ignore the name."""
    choose = current_platform.get_attn_backend_cls

    def get_attn_backend_cls(selected_backend: Any, attn_selector_config: Any, **more: Any) -> Any:
        if selected_backend is not member:
            return choose(selected_backend, attn_selector_config, **more)
        import kiln.vllm

        backend: Any = kiln.vllm.KilnBackend
        if attn_selector_config.use_mla:
            sparse = attn_selector_config.use_sparse
            backend = kiln.vllm.KilnSparseBackend if sparse else kiln.vllm.KilnMLABackend
        reasons = backend.validate_configuration(
            device_capability=None, **attn_selector_config._asdict()
        )
        if reasons:
            raise ValueError(f"The KILN back end cannot serve this model: {'; '.join(reasons)}")
        return ".".join(backend.full_cls_name())

    current_platform.get_attn_backend_cls = get_attn_backend_cls


def _choose_mla_prefill(member: Any) -> None:
    """vLLM asks its platform for that, unless `mla_prefill_backend` names one."""
    choose = current_platform.get_mla_prefill_backend_cls

    def get_mla_prefill_backend_cls(mla_selector_config: Any) -> Any:
        config = get_current_vllm_config_or_none()
        if config is None or config.attention_config.backend is not member:
            return choose(mla_selector_config)
        import kiln.vllm

        return kiln.vllm.KilnMLAPrefill

    current_platform.get_mla_prefill_backend_cls = get_mla_prefill_backend_cls


def _refuse_models_that_ignore(member: Any) -> None:
    """If no layer asks for a back end, the name has no effect. That shows once they are built; of
    DeepSeek V4 it is known before its weights are loaded."""
    check = current_platform.check_and_update_config
    update = current_platform.update_block_size_for_backend

    def check_and_update_config(vllm_config: Any) -> None:
        model = vllm_config.model_config
        chosen = model is not None and vllm_config.attention_config.backend is member
        if chosen and model.hf_text_config.model_type.startswith("deepseek_v4"):
            raise ValueError("The KILN back end cannot serve DeepSeek V4: vLLM fixes its kernels")
        check(vllm_config)

    def update_block_size_for_backend(vllm_config: Any) -> None:
        if vllm_config.attention_config.backend is member:
            from kiln.vllm._support import Support

            used = current_platform._find_non_ssm_backends(vllm_config)
            if used and not any(issubclass(backend, Support) for backend in used):
                names = ", ".join(backend.get_name() for backend in used)
                raise ValueError(f"The KILN back end cannot serve this model: vLLM fixes {names}")
        update(vllm_config)

    current_platform.check_and_update_config = check_and_update_config
    current_platform.update_block_size_for_backend = update_block_size_for_backend
