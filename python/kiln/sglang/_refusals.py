"""What the back end lacks, and SGLang would not refuse by itself."""

from collections.abc import Iterable
from typing import Any

from sglang.srt.mem_cache.memory_pool import HybridLinearKVPool
from sglang.srt.mem_cache.swa_memory_pool import SWAKVPool
from sglang.srt.model_executor.cuda_graph_config import Backend, Phase, check_cuda_graph_backend
from sglang.srt.runtime_context import get_exec, get_memory, get_parallel, get_schedule, get_spec

from kiln.sglang._caches import FP4
from kiln.sglang._images import attends_within_images


def check(runner: Any, layers: Iterable[Any]) -> None:
    """Raises a ValueError that names each such feature of the model or the server's flags."""
    parallel, execution, layers = get_parallel(), get_exec(), list(layers)
    pool = runner.token_to_kv_pool
    layout = getattr(getattr(pool, "full_kv_pool", pool), "kv_cache_layout", None)
    is_latent, is_fp4 = runner.use_mla_backend, runner.kv_cache_dtype == FP4
    has_trees = (get_spec().speculative_eagle_topk or 1) > 1
    lacks = {
        "latent attention with sliding windows": (
            is_latent and any(layer.sliding_window_size >= 0 for layer in layers)
        ),
        "context parallelism": parallel.attn_cp_size > 1 or parallel.attn_dcp_size > 1,
        "--enable-unified-memory": runner.kv_index_translator.is_translating,
        "diffusion language models": execution.dllm.dllm_algorithm is not None,
        "--kv-cache-dtype mxfp8": runner.kv_cache_dtype_str == "mxfp8",
        f"a {runner.kv_cache_dtype} --kv-cache-dtype under a {runner.dtype} model": (
            runner.kv_cache_dtype.itemsize > 1 and runner.kv_cache_dtype != runner.dtype
        ),
        "FP4 with a separate pool for sliding windows": is_fp4 and isinstance(pool, SWAKVPool),
        "FP4 latents beside linear attention": (
            is_fp4 and is_latent and isinstance(pool, HybridLinearKVPool)
        ),
        # SGLang would move the accepted drafts without their scales.
        "FP4 latents with trees of drafts": (
            is_fp4 and is_latent and (has_trees or runner.spec_algorithm.is_ngram())
        ),
        # The undecoded buffers come with no wait for a layer that is still being loaded.
        "FP4 with a cache on the host": (
            is_fp4 and (get_memory().enable_hierarchical_cache or get_memory().enable_lmcache)
        ),
        "AITER's vectorized_5d cache layout": layout == "vectorized_5d",
        "--enable-torch-compile on the CPU": (
            runner.device == "cpu" and execution.graph.enable_torch_compile
        ),
        # A chunk of a few tokens goes to another kernel, and the batch decides where chunks end.
        "deterministic inference with chunked prefill (pass --chunked-prefill-size -1)": (
            execution.deterministic.enable_deterministic_inference
            and (get_schedule().chunked_prefill_size or -1) > 0
        ),
        "attention within images in full prefill graphs (use breakable ones)": (
            attends_within_images(runner.model)
            and check_cuda_graph_backend(Phase.PREFILL, Backend.FULL)
        ),
        # The halves of a batch would split a tree's mask as if it had columns for the prefix.
        "trees of drafts with --enable-two-batch-overlap": (
            execution.overlap.enable_two_batch_overlap and has_trees
        ),
        "cross attention in HND pages of more than one token": (
            runner.model_config.is_encoder_decoder and layout == "hnd" and runner.page_size > 1
        ),
        "prefill-aware sliding windows": getattr(runner, "prefill_aware_swa", False),
        "Grok's attention temperature": any(layer.xai_temperature_len > 0 for layer in layers),
        "a softcap other than tanh": any(layer.logit_capping_method != "tanh" for layer in layers),
        "position encoding inside attention": any(
            layer.pos_encoding_mode != "NONE" for layer in layers
        ),
    }
    refuse(lacks)


def check_arguments(arguments: dict[str, object]) -> None:
    """Of a layer's call, those that the back end does not take."""
    if arguments:
        refuse({name: value is not None for name, value in arguments.items()})


def refuse(lacks: dict[str, Any]) -> None:
    if causes := [cause for cause, is_asked_for in lacks.items() if is_asked_for]:
        raise ValueError(f"The kiln attention backend does not support {', or '.join(causes)}")
