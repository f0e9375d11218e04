"""Tests of the back end's classes, which test_vllm.py runs in a process that has vLLM."""

import copy
import functools
import json
import os
import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from exact import CACHES, make_exact
from rig import DIM, HEADS, KV_HEADS, TOKENS, LatentRig, Rig
from serve import inspect_here
from vllm import EngineArgs
from vllm.config import set_current_vllm_config
from vllm.model_executor.layers.attention import (
    ChunkedLocalAttention,
    CrossAttention,
    EncoderOnlyAttention,
)
from vllm.model_executor.layers.attention.attention import unified_attention_with_output
from vllm.model_executor.layers.quantization.utils import quant_utils
from vllm.platforms import current_platform
from vllm.utils.torch_utils import nvfp4_split_data_scale
from vllm.v1.attention.backend import AttentionCGSupport
from vllm.v1.attention.backends.triton_attn import TritonAttentionImpl
from vllm.v1.attention.selector import get_attn_backend
from vllm.v1.kv_cache_interface import KVCacheLayout

import kiln
from kiln.vllm._mla import KilnMLABuilder

sys.path += [str(Path(__file__).parents[1]), str(Path(__file__).parents[2] / "python")]
from harness import thorough

import reference

# These two have the kernels of the harness's Gemma 2, which saves compiling others.
CAPPED = {"logits_soft_cap": 2.0}
WINDOWED = CAPPED | {"per_layer_sliding_window": 24}
PREFILL = [(0, 40), (0, 1), (0, 33), (0, 5)]
MIXED = [(40, 41), (1, 30), (33, 37), (5, 6), (0, 50)]  # Decodes, a chunk, drafts, and a prompt.
LATENT = {"use_mla": True, "head_size": 576}


@pytest.fixture(scope="session")
def job():
    job = json.loads(Path(os.environ["KILN_TEST_JOB"]).read_text())
    inspect_here(job["options"]["model"])
    inspect_here(job["latent_model"])
    return job


@pytest.fixture
def configure(job):
    def configure(**options):
        return EngineArgs(**copy.deepcopy(job["options"]) | options).create_engine_config()

    return configure


@pytest.fixture
def latent(job, configure):
    return functools.partial(configure, model=job["latent_model"], max_num_batched_tokens=256)


@pytest.fixture
def make_rig(job):
    """Fails the test if a step loads a kernel that its rig's builder had not."""
    counts = []

    def loaded():
        return kiln.stats()["compiles"] + kiln.stats()["disk_hits"]

    def make(*arguments, cls=Rig, **options):
        assert not counts or counts[-1] == loaded()
        rig = cls(*arguments, device=job["device"], **options)
        counts.append(loaded())
        return rig

    yield make
    assert counts[-1] == loaded()


def array(tensor):
    return tensor.double().cpu().numpy()


def attend(rig, b, queries, keys, **options):
    q, k, v = (array(x[None]) for x in (rig.q[b, queries], rig.k[b, keys], rig.v[b, keys]))
    return reference.attention(q, k, v, **options)[0][0]


def expect(rig, spans, **options):
    parts = [
        attend(rig, b, slice(*span), slice(span[1]), **options) for b, span in enumerate(spans)
    ]
    return np.concatenate(parts)


def expect_masked(rig, spans, sees, **options):
    """Query i of sequence b attends to each key j for which `sees(b, i, j)`."""
    parts = [
        attend(rig, b, [i], [j for j in range(span[1]) if sees(b, i, j)], **options)
        for b, span in enumerate(spans)
        for i in range(*span)
    ]
    return np.concatenate(parts)


def check(output, expected):
    dtype = str(output.dtype).removeprefix("torch.")
    reference.assert_close(array(output[: len(expected)]), expected, dtype)


def check_both(rig, outputs, spans):
    """For a rig of CAPPED and WINDOWED layers in turn."""
    for i, output in enumerate(outputs):
        window = (23, 0) if i % 2 else (-1, -1)
        check(output, expect(rig, spans, causal=True, softcap=2.0, window=window))


@pytest.mark.parametrize("layout", KVCacheLayout)
def test_layouts(configure, make_rig, layout):
    rig = make_rig(configure(), CAPPED, WINDOWED, layout=layout)
    for spans in (PREFILL, MIXED):
        check_both(rig, rig.step(spans), spans)


@thorough
@pytest.mark.parametrize("page", [1, 24, 128])
def test_page_sizes(configure, make_rig, page):
    rig = make_rig(configure(block_size=page), CAPPED)
    for spans in (PREFILL, MIXED):
        check_both(rig, rig.step(spans), spans)


def test_plans_once_for_each_kind_of_layer(configure, make_rig, monkeypatch):
    rig = make_rig(configure(), CAPPED, WINDOWED, CAPPED, WINDOWED)
    plans = []
    schedule = kiln.schedule
    monkeypatch.setattr(kiln, "schedule", lambda *a, **k: plans.append(k) or schedule(*a, **k))
    check_both(rig, rig.step(PREFILL), PREFILL)
    assert [plan["window"][0] for plan in plans] == [-1, 23]


def test_padded_batches_replay(configure, make_rig):
    """One pass is captured, and then given other batches in the same buffers.

    The CPU has no graphs, so there the pass runs again with the metadata that it had at capture.
    """
    rig = make_rig(configure(), CAPPED, WINDOWED, CAPPED, WINDOWED)
    assert rig.builder.get_cudagraph_support(rig.config, rig.spec) is AttentionCGSupport.ALWAYS
    rig.share_prefix(272)
    replay = functools.partial(rig.forward, rig.prepare([(0, 1)], padded=True))
    replay()
    if rig.device.type == "cuda":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            outputs = replay()

        def replay():
            graph.replay()
            return outputs

    for spans in (
        [(0, 96)],
        [(96, 190)],
        [(190, 280)],
        [(280, 281), (272, 300), (272, 273), (272, 290), (272, 275), (272, 274)],
        [(281, 282), (300, 301), (273, 274), (290, 291), (275, 276)],
        [(282, 286), (301, 305)],
    ):
        rig.prepare(spans, padded=True)
        check_both(rig, replay(), spans)
    assert not any(layer.kv_cache[0].any() for layer in rig.layers.values())  # The padding's page.


def test_drafts_advance_in_place(configure, make_rig):
    """Each step of this drafter has a layer of its own, and all have the first one's metadata."""
    rig = make_rig(configure(), CAPPED, CAPPED)
    rig.step([(0, 63), (0, 15)])
    metadata = rig.prepare([(63, 64), (15, 16)])
    rig.forward(metadata)
    spans = [(64, 65), (16, 17)]
    rig.prepare(spans)
    rig.builder.update_draft_decode_metadata(metadata)
    with rig.context(metadata):
        output = rig.layers["layers.1"](*rig.inputs)
    check_both(rig, [output.view(TOKENS, HEADS, DIM)], spans)


def test_kv_sharing(configure, make_rig):
    rig = make_rig(configure(), CAPPED, WINDOWED | {"kv_sharing_target_layer_name": "layers.0"})
    q, k, v = rig.inputs
    with rig.context(rig.prepare(PREFILL)):
        outputs = rig.layers["layers.0"](q, k, v), rig.layers["layers.1"](q, -k, -v)
    check_both(rig, [output.view(TOKENS, HEADS, DIM) for output in outputs], PREFILL)


def test_batch_invariance(configure, make_rig, monkeypatch):
    config = configure()
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    rig = make_rig(config, CAPPED)
    rig.share_prefix(288)
    for start in range(0, 288, TOKENS):
        rig.step([(start, start + TOKENS)])
    (alone,) = rig.step([(288, 289)])
    (together,) = rig.step([(288, 289)] * 5 + [(288, 330)])
    check_both(rig, [alone], [(288, 289)])
    assert torch.equal(alone[0], together[0])


def test_non_causal_steps(configure, make_rig):
    rig = make_rig(configure(), WINDOWED)
    (output,) = rig.step(PREFILL, causal=False)
    check(output, expect(rig, PREFILL, softcap=2.0, window=(23, 23)))


def fp8_rig(make_rig, config, stored, **layer):
    """Its keys and values are exact in the cache. K has a scale for each head, and V has one."""
    rig = make_rig(config, layer)
    k_scale, v_scale = torch.tensor([0.5, 0.125]), torch.tensor(0.25)
    rig.layers["layers.0"]._k_scale = k_scale.to(rig.device)
    rig.layers["layers.0"]._v_scale = v_scale.to(rig.device)
    for tensor, scale in ((rig.k, k_scale[:, None]), (rig.v, v_scale)):
        tensor.copy_((tensor / scale).to(stored).float() * scale)
    return rig


def test_fp8_cache_with_sinks_and_alibi(configure, make_rig, job):
    sinks = torch.tensor([-1.0, 0.5, 2.0, 4.0], dtype=torch.bfloat16, device=job["device"])
    slopes = [0.5, 0.25, 0.125, 0.0625]
    config = configure(dtype="float16", kv_cache_dtype="fp8")
    rig = fp8_rig(make_rig, config, torch.float8_e4m3fn, sinks=sinks, alibi_slopes=slopes)
    for spans in (PREFILL, MIXED):
        (output,) = rig.step(spans)
        check(output, expect(rig, spans, causal=True, sinks=array(sinks), alibi_slopes=slopes))


@thorough
def test_e5m2_cache(configure, make_rig):
    config = configure(dtype="float16", kv_cache_dtype="fp8_e5m2")
    rig = fp8_rig(make_rig, config, torch.float8_e5m2)
    check(rig.step(PREFILL)[0], expect(rig, PREFILL, causal=True))


@thorough
@pytest.mark.parametrize("name", ["int8_per_token_head", "fp8_per_token_head", "nvfp4"])
@pytest.mark.parametrize("layout", [KVCacheLayout.LBNHC, KVCacheLayout.BLHNC])
def test_scales_for_each_token(configure, make_rig, name, layout):
    rig = make_rig(configure(dtype="float16", kv_cache_dtype=name), {}, {}, layout=layout)
    for layer in rig.layers.values():  # Only NVFP4 has these.
        layer._k_scale.fill_(0.5)
        layer._v_scale.fill_(0.125)
    for tensor in (rig.k, rig.v):
        make_exact(tensor, name)
    for spans in (PREFILL, MIXED):
        for output in rig.step(spans):
            check(output, expect(rig, spans, causal=True))

    # The scales lie where vLLM's own code looks for them.
    cache, page = rig.layers["layers.1"].kv_cache, rig.pages[0, 0]
    peaks = rig.v[0, : rig.page].float().abs().transpose(0, 1)
    if name != "nvfp4":
        theirs = SimpleNamespace(_k_scale_cache=None)
        before = cache.clone()
        TritonAttentionImpl._ensure_scale_caches(theirs, cache)  # It also resets them.
        cache.copy_(before)
        scales = theirs._v_scale_cache[page].T.cpu()
        assert torch.equal(scales * CACHES[name].magnitudes[-1], peaks.amax(-1))
    elif layout is KVCacheLayout.BLHNC:
        scales = nvfp4_split_data_scale(cache[:, KV_HEADS:])[1][page].float().cpu()
        assert torch.equal(scales * 6 * 0.125, peaks.unflatten(-1, (-1, 16)).amax(-1))


def latent_rig(make_rig, config, *layers, **options):
    """Its latents are exact in the cache."""
    rig = make_rig(config, *layers, cls=LatentRig, **options)
    if config.cache_config.cache_dtype == "fp8_ds_mla":
        make_exact(rig.k, "fp8_ds_mla")
    if config.cache_config.cache_dtype == "fp8":
        rig.layers["layers.0"]._k_scale.fill_(0.25)
        for tensor in (rig.k, rig.v):
            tensor.copy_((tensor * 4).to(torch.float8_e4m3fn).float() / 4)
    return rig


def test_latent_steps(latent, make_rig, monkeypatch):
    """Over 4 queries, a sequence expands its keys, and its context comes in chunks of 32."""
    monkeypatch.setattr(KilnMLABuilder, "reorder_batch_threshold", 4)
    monkeypatch.setattr(KilnMLABuilder, "determine_chunked_prefill_workspace_size", lambda *_: 32)
    rig = latent_rig(make_rig, latent(), {}, {})
    for spans, decodes, chunks in (
        ([(0, 3), (0, 1), (0, 70), (0, 20)], 2, 0),
        ([(3, 4), (1, 5), (70, 100), (20, 30), (0, 33)], 2, 3),
    ):
        metadata = rig.prepare(spans)
        context = metadata.prefill.chunked_context
        assert (metadata.num_decodes, len(context.chunks) if context else 0) == (decodes, chunks)
        for output in rig.forward(metadata):
            check(output, expect(rig.expanded(), spans, causal=True))

    captured = rig.prepare([(4, 5)], padded=True)
    spans = [(4, 5), (5, 9), (100, 102), (30, 31)]
    rig.prepare(spans, padded=True)
    for output in rig.forward(captured):
        check(output, expect(rig.expanded(), spans, causal=True))

    layer = rig.layers["layers.0"]  # Some models join the two parts of their queries.
    q = torch.randn(TOKENS, HEADS, layer.head_size, device=rig.device)
    whole, parts = (
        layer.impl.forward_mqa(queries, layer.kv_cache, captured, layer)[0]
        for queries in (q, q.tensor_split([layer.kv_lora_rank], -1))
    )
    assert torch.equal(whole, parts)


LATENT_CACHES = [("auto", "float32", 0), ("fp8", "float16", 64), ("fp8_ds_mla", "bfloat16", 64)]


@thorough
@pytest.mark.parametrize(("name", "dtype", "rope"), LATENT_CACHES)
def test_latent_caches(latent, make_rig, name, dtype, rope):
    rig = latent_rig(make_rig, latent(dtype=dtype, kv_cache_dtype=name), {}, rope=rope)
    for spans in (PREFILL, MIXED):
        check(rig.step(spans)[0], expect(rig.expanded(), spans, causal=True))


@thorough
def test_latent_batch_invariance(latent, make_rig, monkeypatch):
    config = latent()
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    monkeypatch.setattr(KilnMLABuilder, "reorder_batch_threshold", 4)
    rig = latent_rig(make_rig, config, {})
    rig.step([(0, 90)])
    (alone,) = rig.step([(90, 91)])
    (together,) = rig.step([(90, 91), (0, 60)])
    assert torch.equal(alone[0], together[0])
    assert rig.prepare([(0, 60)]).prefill is None


@thorough
@pytest.mark.parametrize(("name", "dtype", "rope"), LATENT_CACHES)
def test_sparse_latent_layers(latent, make_rig, job, name, dtype, rope):
    lists = torch.full((TOKENS, 16), -1, dtype=torch.int32, device=job["device"])
    sinks = torch.tensor([-1.0, 0.5, 2.0, 4.0], device=job["device"]) if name == "fp8" else None
    layer = {"use_sparse": True, "topk_indices_buffer": lists, "sinks": sinks}
    rig = latent_rig(make_rig, latent(dtype=dtype, kv_cache_dtype=name), layer, rope=rope)
    captured = rig.prepare([(0, 1)], padded=True)
    for spans in (PREFILL, MIXED):
        rows = [(b, i) for b, span in enumerate(spans) for i in range(*span)]
        listed = {(b, i): torch.randperm(i + 1)[:16].tolist() for b, i in rows}
        for row, keys in zip(lists.fill_(-1), listed.values(), strict=False):
            row[: len(keys)] = torch.tensor(keys)
        options = {} if sinks is None else {"sinks": array(sinks)}
        plain = rig.expanded()
        parts = [attend(plain, b, [i], keys, **options) for (b, i), keys in listed.items()]
        check(rig.step(spans)[0], np.concatenate(parts))
        rig.prepare(spans, padded=True)
        check(rig.forward(captured)[0], np.concatenate(parts))


@thorough
def test_fp8_output(configure, make_rig):
    config = configure(dtype="float16")
    config.compilation_config.pass_config.fuse_attn_quant = True
    rig = make_rig(config, {})
    impl = rig.layers["layers.0"].impl
    assert impl.fused_output_quant_supported(quant_utils.kFp8StaticTensorSym)
    assert not impl.fused_output_quant_supported(quant_utils.kNvfp4Dynamic)

    metadata = rig.prepare(PREFILL)
    rig.forward(metadata)
    out = torch.empty_like(rig.inputs[0], dtype=torch.float8_e4m3fn)
    with rig.context(metadata):
        scale = torch.tensor(0.125, device=rig.device)
        unified_attention_with_output(*rig.inputs, out, "layers.0", output_scale=scale)
    expected = expect(rig, PREFILL, causal=True)
    error = array(out[: len(expected)]) * 0.125 - expected
    assert np.all(abs(error) <= abs(expected) / 16 + 2e-3)  # Half a step of e4m3, and fp16's error.


@thorough
def test_narrower_values(configure, make_rig):
    rig = make_rig(configure(), {"head_size_v": 32})
    check(rig.step(PREFILL)[0], expect(rig, PREFILL, causal=True))


@thorough
@pytest.mark.parametrize("window", [None, 8])
def test_encoder(configure, make_rig, window):
    rig = make_rig(configure(), {"per_layer_sliding_window": window}, kind=EncoderOnlyAttention)
    reach = window - 1 if window else -1
    for padded in (False, True):
        check(rig.step(PREFILL, padded=padded)[0], expect(rig, PREFILL, window=(reach, reach)))


@thorough
def test_cross_attention(configure, make_rig):
    rig = make_rig(configure(), {}, kind=CrossAttention)
    lengths = np.array([37, 2, 20], np.int32)
    encoder = {
        "encoder_seq_lens": torch.tensor(lengths, device=rig.device),
        "encoder_seq_lens_cpu": lengths,
    }
    # The second step brings the third sequence, and the last brings no keys.
    for spans, new in (
        ([(0, 3), (0, 9)], [0, 1]),
        ([(3, 4), (9, 10), (0, 2)], [2]),
        ([(4, 5), (10, 11), (2, 3)], []),
    ):
        metadata = rig.prepare(spans, **{name: of[: len(spans)] for name, of in encoder.items()})
        k, v = (
            torch.cat([of[b, : lengths[b]] for b in new]).to(rig.device) if new else None
            for of in (rig.k, rig.v)
        )
        parts = [attend(rig, b, slice(*span), slice(lengths[b])) for b, span in enumerate(spans)]
        check(rig.forward(metadata, rig.inputs[0], k, v)[0], np.concatenate(parts))


@thorough
def test_chunked_local_attention(configure, make_rig):
    rig = make_rig(configure(), {"attention_chunk_size": 32}, kind=ChunkedLocalAttention)
    for spans in (PREFILL, MIXED):
        expected = expect_masked(rig, spans, lambda b, i, j: i // 32 * 32 <= j <= i)
        check(rig.step(spans)[0], expected)


@thorough
def test_image_tokens_see_each_other(configure, make_rig):
    config = configure()
    config.model_config.model_arch_config.is_mm_prefix_lm = True
    clamped = WINDOWED | {"mm_prefix_clamp_sliding_window": True}
    rig = make_rig(config, CAPPED, WINDOWED, clamped)
    support = rig.builder.get_cudagraph_support(config, rig.spec)
    assert support is AttentionCGSupport.UNIFORM_BATCH
    images = {0: [(2, 35)], 1: [(4, 9), (12, 20)], 4: [(10, 45)]}

    def sees(window, most, b, i, j):
        together = any(lo <= min(i, j) and max(i, j) <= hi for lo, hi in images.get(b, []))
        return 0 <= i - j < window or (together and i - j < most)

    for spans in (PREFILL, MIXED):
        ranges = {b: of for b, of in images.items() if b < len(spans)}
        outputs = rig.step(spans, mm_req_doc_ranges=ranges)
        limits = (np.inf, np.inf), (24, np.inf), (24, 24)
        for output, limit in zip(outputs, limits, strict=True):
            check(output, expect_masked(rig, spans, functools.partial(sees, *limit), softcap=2.0))


@thorough
def test_causal_for_some_sequences(configure, make_rig):
    config = configure()
    config.model_config.is_diffusion = True
    rig = make_rig(config, CAPPED, WINDOWED)
    causal = torch.tensor([0, 1, 1, 0], dtype=torch.int32, device=rig.device)

    def sees(window, b, i, j):
        return abs(i - j) < window and (j <= i or not causal[b])

    for output, window in zip(rig.step(PREFILL, causal=causal), (np.inf, 24), strict=True):
        check(output, expect_masked(rig, PREFILL, functools.partial(sees, window), softcap=2.0))


@thorough
def test_a_non_causal_draft_is_loaded_at_start_up(configure, make_rig):
    config = configure(block_size=32)
    config.attention_config.use_non_causal = True
    rig = make_rig(config, {})
    check(rig.step(PREFILL, causal=False)[0], expect(rig, PREFILL))


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        ({"use_mla": True}, "head_size not supported"),
        (LATENT | {"kv_cache_dtype": "fp8_e5m2"}, "kv_cache_dtype not supported"),
        (LATENT | {"kv_cache_dtype": "fp8_ds_mla"}, "needs a bfloat16 model"),
        (LATENT | {"use_sparse": True, "kv_cache_dtype": "nvfp4_ds_mla"}, "kv_cache_dtype not"),
        (LATENT | {"has_sink": True}, "sinks not supported"),
        ({"use_sparse": True}, "sparse not supported"),
        ({"head_size": 640}, "head_size not supported"),
        ({"kv_cache_dtype": "int4_per_token_head"}, "kv_cache_dtype not supported"),
        ({"kv_cache_dtype": "fp8_ds_mla"}, "kv_cache_dtype not supported"),
        ({"kv_cache_dtype": "nvfp4"}, "nvfp4 needs a float16 or bfloat16 model"),
        ({"kv_cache_dtype": "fp8"}, "an FP8 KV cache needs a float16 or bfloat16 model"),
        ({"kv_cache_dtype": "bfloat16"}, "a bfloat16 KV cache needs a bfloat16 model"),
        ({"decode_context_parallel_size": 2}, "DCP not supported"),
        ({"prefill_context_parallel_size": 2}, "PCP not supported"),
    ],
)
def test_refusals(configure, asked, reason):
    config = configure()
    layer = {"head_size": DIM, "dtype": torch.float32, "kv_cache_dtype": "auto"}
    (vars(config.parallel_config) if "CP" in reason else layer).update(asked)
    with set_current_vllm_config(config), pytest.raises(ValueError, match=reason):
        get_attn_backend(**layer, num_heads=KV_HEADS)


@pytest.mark.parametrize("size", ["decode_context_parallel_size", "prefill_context_parallel_size"])
@pytest.mark.parametrize("sparse", [False, True])
def test_latent_layers_refuse_context_parallelism(configure, size, sparse):
    config = configure()
    vars(config.parallel_config)[size] = 2
    with set_current_vllm_config(config), pytest.raises(ValueError, match="CP not supported"):
        get_attn_backend(**LATENT, dtype=torch.float32, kv_cache_dtype="auto", use_sparse=sparse)


def test_refusals_by_layers_and_builders(configure, latent):
    with pytest.raises(ValueError, match="no sliding window"):
        LatentRig(latent(), {"sliding_window": 8})
    with pytest.raises(ValueError, match="no non-causal drafts"):
        LatentRig(latent(), {"non_causal_multi_token_decode": True})
    nvfp4 = functools.partial(configure, dtype="float16", kv_cache_dtype="nvfp4")
    with pytest.raises(ValueError, match="needs whole pages, which LHBNC splits"):
        Rig(nvfp4(), {}, layout=KVCacheLayout.LHBNC)
    with pytest.raises(ValueError, match="keys and values of one head size"):
        Rig(nvfp4(), {"head_size_v": 32})


def test_refuses_a_model_that_would_ignore_it(configure):
    config = configure()
    config.model_config.hf_text_config.model_type = "deepseek_v4"
    with pytest.raises(ValueError, match="cannot serve DeepSeek V4"):
        current_platform.check_and_update_config(config)


def test_the_choice_is_unpickled_by_registering_it(configure):
    chosen = configure().attention_config.backend
    assert b"kiln_plugins.vllm" in pickle.dumps(chosen)
    assert pickle.loads(pickle.dumps(chosen)) is chosen


if __name__ == "__main__":
    os.environ["KILN_TEST_JOB"] = sys.argv[1]
    status = pytest.main(
        [__file__, "--noconftest", "--disable-plugin-autoload", "-pno:cacheprovider"]
    )
    Path(sys.argv[2]).write_text(json.dumps(status))
