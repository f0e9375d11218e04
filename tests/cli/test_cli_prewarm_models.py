"""From a Hugging Face config to shapes."""

import json

import pytest

PLAIN = {
    "model_type": "llama",
    "hidden_size": 512,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "torch_dtype": "float16",
}
FULL, WINDOW = "paged fp16 8/2 64/64 causal", "paged fp16 8/2 64/64 window"
MHA, MQA = "paged fp16 8/8 64/64 causal", "paged fp16 8/1 64/64 causal"
NO_KV = {"num_key_value_heads": None}
BARE = NO_KV | {"num_attention_heads": None, "hidden_size": None}
MLA = {"kv_lora_rank": 96, "qk_nope_head_dim": 48, "qk_rope_head_dim": 16, "v_head_dim": 32}
MIXED = {"sliding_window": 64, "layer_types": ["sliding_attention", "full_attention"]}
COMPRESSED = {"index_topk": 512, "compress_ratios": [4, 128]}
OPTIONS = "softcap", "alibi", "sinks", "variant"


def brief(shape):
    line = "{topology} {dtype} {q_heads}/{kv_heads} {head_dim}/{v_head_dim} {mask}".format(**shape)
    return " ".join([line, *(name for name in OPTIONS if shape.get(name))])


@pytest.fixture
def dry_run(kiln, tmp_path):
    """The shapes and standard error, for `PLAIN` with these changes."""

    def run(changes, flags="", status=0):
        (tmp_path / "config.json").write_text(json.dumps(PLAIN | changes))
        result = kiln(f"prewarm --dry-run --json {flags}", tmp_path, status=status)
        return [brief(shape) for shape in json.loads(result.stdout or "[]")], result.stderr

    return run


@pytest.mark.parametrize(
    ("changes", "shapes"),
    [
        ({}, [FULL]),
        (NO_KV | {"head_dim": None, "sliding_window": None, "text_config": None}, [MHA]),
        ({"head_dim": 128.0}, ["paged fp16 8/2 128/128 causal"]),
        ({"kv_channels": "32", "v_head_dim": 16}, ["paged fp16 8/2 32/16 causal"]),
        (BARE | {"n_head": 8, "n_embd": 512}, [MHA]),
        ({"dtype": "BF16", "torch_dtype": "bfloat16"}, ["paged bf16 8/2 64/64 causal"]),
        ({"rope_limit": float("inf"), "mean": float("nan"), "name": 'a "NaN'}, [FULL]),
        ({"attention_bias": True, "attn_pdrop": 0.1, "quantization_config": {"bits": 4}}, [FULL]),
        ({"auto_map": {"AutoModelForCausalLM": "a.B"}, "rope_scaling": {"attn_factor": 2}}, [FULL]),
        ({"rope_parameters": {"sliding_attention": {"rope_theta": 1e4}}}, [FULL]),
        # KV heads.
        ({"quantize": "gptq"}, [FULL]),
        (NO_KV | {"num_query_groups": 2}, [FULL]),
        ({"num_query_groups": 8}, [FULL]),
        (NO_KV | {"multi_query": True}, [MQA]),
        (NO_KV | {"multi_query_attention": True, "multi_query_group_num": 2}, [FULL]),
        (NO_KV | {"multi_query_attention": False, "multi_query_group_num": 1}, [MHA]),
        (
            NO_KV | {"multi_query": True, "num_kv_heads": 8, "new_decoder_architecture": False},
            [MQA],
        ),
        (
            NO_KV | {"multi_query": True, "num_kv_heads": 2, "new_decoder_architecture": True},
            [FULL],
        ),
        (
            {"multi_query": True, "new_decoder_architecture": False}
            | {"num_kv_heads": 8, "num_key_value_heads": 1},
            [MQA],
        ),
        (NO_KV | {"attn_config": {"attn_type": "multiquery_attention"}}, [MQA]),
        (
            NO_KV | {"attn_config": {"kv_n_heads": 2, "alibi": True, "sliding_window_size": -1}},
            [FULL + " alibi"],
        ),
        # Layers.
        ({"sliding_window": 64}, [WINDOW]),
        ({"sliding_window": float("inf")}, [FULL]),
        ({"sliding_window": 64, "use_sliding_window": False}, [FULL]),
        ({"sliding_window": 64, "max_window_layers": 2}, [FULL, WINDOW]),
        ({"sliding_window": 64, "layer_types": ["linear_attention", "full_attention"]}, [FULL]),
        (
            {"model_type": "gemma2", "sliding_window": 64, "attn_logit_softcapping": 50.0},
            [FULL + " softcap", WINDOW + " softcap"],
        ),
        (
            {
                "layer_types": ["sliding_attention", "full_attention"],
                "global_head_dim": 128,
                "num_global_key_value_heads": 1,
            },
            ["paged fp16 8/1 128/128 causal", WINDOW],
        ),
        (
            MIXED | {"per_layer_config": {"01": {"head_dim": 512, "num_key_value_heads": 1}}},
            ["paged fp16 8/1 512/512 causal", WINDOW],
        ),
        (
            {"sliding_window": 64, "per_layer_config": {"3": {"sliding_window": None}}},
            [FULL, WINDOW],
        ),
        (
            MIXED
            | {"swa_num_attention_heads": 4, "swa_num_key_value_heads": 4, "swa_head_dim": 32},
            [FULL, "paged fp16 4/4 32/32 window"],
        ),
        (
            MIXED | {"num_attention_heads_per_layer": [16, 8], "head_dim": 64},
            [FULL, "paged fp16 16/2 64/64 window"],
        ),
        (MIXED | {"add_swa_attention_sink_bias": True}, [FULL, WINDOW + " sinks"]),
        # Families.
        (MIXED | {"model_type": "granite_swa"}, [FULL + " sinks", WINDOW + " sinks"]),
        (MIXED | {"model_type": "mimo_v2_flash"}, [FULL, "paged fp16 8/4 64/64 window sinks"]),
        (
            {"model_type": "zamba2", "kv_channels": 64, "attention_head_dim": 128},
            ["paged fp16 8/2 128/128 causal"],
        ),
        ({"patch_size": 16}, ["varlen fp16 8/2 64/64 full"]),
        ({"model_type": "gpt_oss"}, [FULL + " sinks"]),
        ({"model_type": "bloom"}, [FULL + " alibi"]),
        ({"model_type": "bert"}, ["varlen fp16 8/2 64/64 full"]),
        ({"model_type": "bert", "is_decoder": True}, [FULL]),
        ({"is_encoder_decoder": True}, [FULL, "varlen fp16 8/8 64/64 full"]),
        (MLA, ["varlen fp16 8/8 64/32 causal", "paged fp16 8/1 112/96 causal"]),
        ({"hidden_size": 1152, "llm_config": PLAIN | NO_KV | {"torch_dtype": "float32"}}, [MHA]),
        (BARE | {"torch_dtype": None, "language_config": PLAIN}, [FULL]),
    ],
)
def test_shapes(dry_run, changes, shapes):
    assert dry_run(changes) == (shapes, "")


@pytest.mark.parametrize(
    ("changes", "shapes", "said"),
    [
        ({"torch_dtype": None}, ["paged bf16 8/2 64/64 causal"], "no dtype, so bf16"),
        ({"model_type": "novel"}, [FULL], '"novel", which is unknown'),
        ({"sparse_attention_stride": 4}, [FULL], "may change attention: sparse_attention_stride"),
        ({"layer_types": ["ring_attention"]}, [FULL], 'layer_types[0] is "ring_attention"'),
        ({"layer_types": ["ring", "ring", "star"]}, [FULL], 'layer_types[2] is "star"'),
        ({"extra": {"stages": [{}, {"kv_heads": 4}]}}, [FULL], ": extra.stages[1].kv_heads;"),
        ({"per_layer_config": {"0": {"sink_size": 4}}}, [FULL], ": per_layer_config.0.sink_size;"),
        ({"text_config": PLAIN, "window_stride": 2}, [FULL], ": window_stride;"),
        ({"text_config": PLAIN | {"a": {"index_topk": 4}}}, [FULL], ": text_config.a.index_topk;"),
        ({"use_causal_mask": False}, [FULL], ": use_causal_mask;"),
        ({"attention_chunk_size": 8}, [FULL], ": attention_chunk_size;"),
        (
            {"model_type": "llama4_text", "attention_chunk_size": 8192},
            [FULL, FULL + " variant"],
            "attention_chunk_size confines",
        ),
        (
            {"model_type": "deepseek_v4", "sliding_window": 64, "layer_types": ["compressed"]},
            [FULL + " sinks", WINDOW + " sinks"],
            'layer_types[0] is "compressed"',
        ),
        ({"position_embedding_type": "relative_key"}, [FULL], "position_embedding_type"),
        ({"quantization_config": {"kv_cache_scheme": {"num_bits": 8}}}, [FULL], "--kv-dtype fp8"),
        ({"vision_config": {"num_attention_heads": 3}}, [FULL], "not vision_config"),
        (
            {"text_config": {"model_type": "gemma3_text", "hidden_size": 640}},
            ["paged fp16 8/4 256/256 causal", "paged fp16 8/4 256/256 window"],
            "head_dim 256",
        ),
    ],
)
def test_what_is_assumed_or_not_understood_is_said(dry_run, changes, shapes, said):
    listed, stderr = dry_run(changes)
    assert listed == shapes
    assert said in stderr


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"n_head": 4}, "num_attention_heads is 8, but n_head is 4"),
        ({"dtype": "bfloat16"}, 'dtype is "bfloat16", but torch_dtype is "float16"'),
        ({"head_dim": 64, "kv_channels": 32}, "kv_channels"),
        ({"multi_query": True}, "num_key_value_heads is 2"),
        (NO_KV | {"multi_query_attention": 1, "n_kv_heads": 2}, "attention the KV heads are 1"),
        ({"sliding_window": 64, "sliding_window_size": 0}, "sliding_window_size"),
        ({"alibi": False, "attn_config": {"alibi": True}}, "alibi is there twice"),
        ({"text_config": PLAIN, "llm_config": PLAIN | NO_KV}, "text_config and llm_config"),
        ({"text_config": {"model_type": "novel"}}, "text_config.num_attention_heads is missing"),
        ({"hidden_size": 500}, "add head_dim"),
        ({"torch_dtype": "float64"}, "torch_dtype"),
        ({"kv_lora_rank": 96}, "qk_rope_head_dim is missing"),
        ({"layer_types": ["mamba"]}, "layer_types"),
        ({"layer_types": ["local"] * 2049}, "layer_types has over 2048 layers"),
        ({"per_layer_config": {"1": {"head_dim": 0}}}, "per_layer_config.1.head_dim is 0"),
        ({"per_layer_config": {"1": {}, "01": {}}}, "has layer 1 twice"),
        ({"per_layer_config": {"last": {}}}, 'a key of per_layer_config is "last"'),
        ({"per_layer_config": {"1": 4}}, "per_layer_config.1 is 4"),
        *(
            ({"num_key_value_heads": value}, "num_key_value_heads is")
            for value in (0, -2, 3, 2.5, 1e30, float("nan"), "two", True, [2, 4])
        ),
    ],
)
def test_an_ambiguous_or_bad_key_is_named(dry_run, changes, named):
    assert named in dry_run(changes, status=2)[1]


def test_flags_replace_and_multiply(dry_run):
    flags = (
        "--topology dense,paged --page-size 8 --dtype bf16 --mask window --softcap=false --alibi"
    )
    shapes = [f"{topology} bf16 8/2 64/64 window alibi" for topology in ("dense", "paged")]
    assert dry_run({"torch_dtype": "float64", "attn_logit_softcapping": 9}, flags) == (shapes, "")


def test_ranks_share_out_heads_and_replicate_kv_heads(dry_run):
    assert dry_run({}, "--tp 2 --tp 8")[0] == [f"paged fp16 {q}/1 64/64 causal" for q in (4, 1)]
    shapes = ["varlen fp16 2/2 64/32 causal", "paged fp16 2/1 112/96 causal"]
    assert dry_run(MLA, "--tp 4")[0] == shapes
    assert "the 8 query heads" in dry_run({}, "--tp 3", status=2)[1]
    changes = {"num_attention_heads": 12, "num_key_value_heads": 4, "head_dim": 64}
    assert "the 4 KV heads" in dry_run(changes, "--tp 6", status=2)[1]


@pytest.mark.parametrize(
    ("flags", "pages"),
    [
        ("vllm --target cpu", 128),
        ("vllm --target sm_90", 16),
        ("vLLM --page-size 32", 32),
        ("sglang", 1),
    ],
)
def test_an_engine_has_its_own_page_size(kiln, tmp_path, flags, pages):
    (tmp_path / "config.json").write_text(json.dumps(PLAIN | MIXED))
    shapes = kiln.json(f"prewarm --dry-run --tp 2 --for {flags}", tmp_path)
    assert [(brief(shape), shape["page_size"]) for shape in shapes] == [
        ("paged fp16 4/1 64/64 causal", pages),
        ("paged fp16 4/1 64/64 window", pages),
    ]


@pytest.mark.parametrize(
    ("changes", "flags", "status", "message"),
    [
        (COMPRESSED, "--for vllm", 2, "which vLLM serves only with kernels of its own"),
        ({"linear_conv_kernel_dim": 4}, "--for vllm", 0, "block size that it logs"),
        ({}, "--kv-format fp8_ds_mla", 2, "is for latent attention"),
        ({}, "--kv-format int4", 2, "use one of fp8_per_token_head,"),
        ({}, "--for transformers --kv-format nvfp4", 2, "has no cache of the format nvfp4"),
        ({}, "--for tgi", 2, "use vllm, sglang or transformers"),
        ({"torch_dtype": "float32"}, "--for sglang", 0, "give the server's with --dtype"),
    ],
)
def test_what_an_engine_would_not_serve_is_named(dry_run, changes, flags, status, message):
    assert message in dry_run(changes, flags, status)[1]


@pytest.mark.parametrize(
    ("changes", "listed"),
    [
        (MLA | {"index_topk": 2048, "index_n_heads": 64}, (1, 112, "causal", "keys", 1)),
        ({"index_topk_blocks": 16, "index_block_size": 128}, (2, 64, "causal", "keys", 128)),
        ({"indexer_budget": 2048, "indexer_compress_ratio": 4}, (2, 64, "causal", "keys", 4)),
        ({"sparse_config": {"block_size": 64, "topk": 64}}, (2, 64, "causal", "keys", 64)),
        (COMPRESSED, (2, 64, "full", "slots", 1)),
    ],
)
def test_an_indexer_adds_a_shape_of_listed_keys(kiln, tmp_path, changes, listed):
    (tmp_path / "config.json").write_text(json.dumps(PLAIN | changes))
    result = kiln("prewarm --dry-run --json", tmp_path)
    *others, last = json.loads(result.stdout)
    fields = "kv_heads", "head_dim", "mask", "sparse", "index_block"
    assert tuple(last[name] for name in fields) == listed
    assert {shape["sparse"] for shape in others} == {"none"}
    (tmp_path / "shapes.json").write_text(result.stdout)
    assert kiln.json("prewarm --dry-run", tmp_path / "shapes.json") == [*others, last]
    assert "not understood" not in result.stderr


def test_sglang_may_ignore_a_window_that_every_layer_has(dry_run):
    assert dry_run({"sliding_window": 64}, "--for sglang")[0] == [WINDOW, FULL]


@pytest.mark.parametrize(
    ("changes", "flags", "full", "window"),
    [
        ({"global_head_dim": 128}, "", 16, 32),
        ({"global_head_dim": 128}, "--page-size 48", 48, 96),
        ({"global_head_dim": 96}, "", 16, 16),
        ({"global_head_dim": 128}, "--kv-format int8_per_token_head", 16, 16),
        ({"global_head_dim": 128}, "--kv-format nvfp4", 16, 32),
        ({"num_global_key_value_heads": 1}, "", 32, 16),
        ({"num_global_key_value_heads": 1}, "--tp 2", 16, 16),
    ],
)
def test_vllm_lengthens_the_blocks_of_layers_that_cache_less(
    kiln, tmp_path, changes, flags, full, window
):
    unlike, alike = tmp_path / "unlike.json", tmp_path / "alike.json"
    unlike.write_text(json.dumps(PLAIN | MIXED | changes))
    alike.write_text(json.dumps(PLAIN | {"head_dim": 256}))  # Another model has a pool of its own.
    shapes = kiln.json(f"prewarm --dry-run --for vllm --target sm_90 {flags}", unlike, alike)
    assert [shape["page_size"] for shape in shapes[:2]] == [full, window]


def test_vllm_has_long_blocks_for_latents_too_on_a_cpu(kiln, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(PLAIN | MLA))
    shapes = kiln.json("prewarm --dry-run --for vllm --target cpu", tmp_path)
    assert {shape["page_size"] for shape in shapes if shape["topology"] == "paged"} == {128}


def test_a_format_is_that_of_the_caches_alone(kiln, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(PLAIN | MLA | {"kv_lora_rank": 128}))
    fields = "topology", "kv_dtype", "scale_dtype", "scale_group", "kv_tail"

    def formats(flags):
        shapes = kiln.json(f"prewarm --dry-run {flags}", tmp_path)
        return [tuple(shape[name] for name in fields) for shape in shapes]

    prefill = "varlen", "fp16", "auto", 0, 0
    assert formats("--kv-format fp8_ds_mla") == [prefill, ("paged", "fp8", "fp32", 128, 16)]
    assert formats("--for sglang --kv-dtype fp8") == [prefill, ("paged", "fp8", "auto", 0, 0)]
    v4 = {"head_dim": 512, "qk_rope_head_dim": 64, "index_topk": 512, "compress_ratios": [4]}
    (tmp_path / "config.json").write_text(json.dumps(PLAIN | v4))
    assert set(formats("--kv-format fp8_ds_mla")) == {("paged", "fp8", "ue8m0", 64, 64)}


def test_a_forced_decode_is_refused_only_beside_shapes_that_have_none(kiln, tmp_path):
    (merge := tmp_path / "merge.json").write_text('{"merge": true}')
    kiln("prewarm --dry-run --decode cpu", merge)
    varlen = "prewarm --dry-run --decode cpu --topology varlen --merge"
    assert "a decode kernel is forced" in kiln.error(varlen, status=2)


def test_an_engine_needs_a_config(kiln, tmp_path):
    (tmp_path / "shapes.json").write_text('{"q_heads": 4, "head_dim": 64}')
    for files in [], [tmp_path / "shapes.json"]:
        assert "needs a model's config.json" in kiln.error("prewarm --for vllm", *files, status=2)
