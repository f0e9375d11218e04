"""SGLang itself, on the CPU, with `attention_backend="kiln"`."""

import json
import os
from pathlib import Path

import harness
import pytest
import torch
from harness import thorough

SCRIPTS = Path(__file__).with_name("sglang")
CHUNK = 32
FOR_SGLANG = "--for sglang --dtype fp32"
OPTIONS = {
    "attention_backend": "kiln",
    "device": "cpu",
    "dtype": "float32",
    "chunked_prefill_size": CHUNK,
    "enable_mixed_chunk": True,
    "max_running_requests": 8,
    "max_total_tokens": 2048,
    "mem_fraction_static": 0.5,  # Its default is below 0 on a small machine.
    "context_length": 256,
    "skip_tokenizer_init": True,
    "disable_cuda_graph": True,
    "disable_overlap_schedule": True,
    "grammar_backend": "none",
}
# Gemma 2's published configs have this key, which transformers no longer writes.
GEMMA = {"json_model_override_args": json.dumps({"hidden_act": "gelu_pytorch_tanh"})}
LATENT = {
    "q_lora_rank": 64,
    "kv_lora_rank": 128,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 16,
    "v_head_dim": 16,
    "num_key_value_heads": 4,
    "intermediate_size": 256,
    "first_k_dense_replace": 2,
    "moe_layer_freq": 1,
    "max_position_embeddings": 512,
    "rope_parameters": {
        "rope_type": "yarn",
        "rope_theta": 1e4,
        "factor": 4.0,
        "original_max_position_embeddings": 128,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
    },
}


@pytest.fixture(scope="module")
def run(cli, tmp_path_factory):
    """Runs one of SCRIPTS over the cache that `cli` fills."""
    settings = {
        "KILN_CACHE_DIR": cli.cache_dir,
        "SGLANG_CACHE_DIR": tmp_path_factory.mktemp("sglang"),
        "SGLANG_EXTERNAL_MODEL_PACKAGE": "models",
        "SGLANG_USE_CPU_ENGINE": 1,
        "SGLANG_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "-1",
    }
    return lambda script, job, **env: harness.run("sglang", SCRIPTS / script, job, **settings | env)


def generation(folder, **options):
    return {
        "do": "generate",
        "options": OPTIONS | {"model_path": folder} | options,
        "prompts": harness.prompts(),
        "new_tokens": harness.NEW_TOKENS,
    }


def succeeded(result):
    assert "error" not in (result or ()), result["error"]
    return result


def steps(worker, function="attention_paged"):
    """The query and key counts of each sequence, in each call of that function."""
    calls = [call for call in worker["calls"] if call["name"] == function]
    return [list(zip(call["queries"], call["keys"], strict=True)) for call in calls]


def assert_listed(cli, record, flags, folder):
    listed = cli.json(f"prewarm --dry-run {FOR_SGLANG} {flags}", folder)
    asked = cli.json("prewarm --dry-run", record)
    assert sorted(asked, key=json.dumps) == sorted(listed, key=json.dumps)


def case(do, layers, **options):
    """A function of cases.py, and the keywords of its `Rig`."""
    return {"do": do, "layers": layers, **options}


# A kernel takes seconds to compile, so most of these take the served model's.
FP8_PAGES = {"dtype": "bfloat16", "kv_dtype": "float8_e4m3fn", "page_size": 16}
CASES = {
    "windows": case("ordinary", "full,window"),
    "graphs": case("ordinary", "full,window", padding=2),
    "graphs with a pool for windows": case("ordinary", "full,window", padding=2, window_pool=[1]),
    "shared prefix": case("shared_prefix", "full"),
    "sinks, FP8 and pages": case("ordinary", "full", sinks=True, **FP8_PAGES),
    "HND": case("ordinary", "full", sinks=True, hnd=True, padding=1, **FP8_PAGES),
    "encoder": case("encoder", "encoder,local encoder"),
    "cross": case("cross", "full,cross", padding=1),
    "chains": case("verify_chains", "full,window"),
    "chains in graphs": case("verify_chains", "full,window", padding=1, window_pool=[1]),
    "trees in graphs": case("verify_trees", "window,narrow", padding=1, window_pool=[1]),
    "drafting chains": case("draft", "full,window", topk=1, padding=1),
    "deterministic": case("deterministic", "full"),
    "latent": case("ordinary", "full,full", cache="latent", padding=1),
    "scaled latent queries": case("scaled_queries", "full", cache="latent"),
}
GEMMA_4 = {"model_type": "gemma4", "text_config": {"use_bidirectional_attention": "vision"}}
PAGES = {"page_size": 16, "chunk": 24}  # A chunk may end inside a page.
MORE_CASES = {
    "pages": case("ordinary", "full,window,chunked", **PAGES),
    "pages in graphs": case(
        "ordinary", "full,window,chunked", padding=2, window_pool=[1, 2], hnd=True, **PAGES
    ),
    "shared pages": case("shared_prefix", "full", page_size=16),
    "e5m2": case("ordinary", "full", dtype="float16", kv_dtype="float8_e5m2"),
    "cross in pages": case("cross", "full,cross", page_size=16),
    "trees": case("verify_trees", "full,window,narrow,chunked", chunk=24),
    "trees in pages": case(
        "verify_trees", "full,window,chunked", padding=1, window_pool=[1, 2], **PAGES
    ),
    "drafting trees": case("draft", "full,narrow", topk=3),
    "drafting trees in pages": case(
        "draft", "full,narrow,chunked", topk=3, padding=1, window_pool=[1, 2], **PAGES
    ),
    "Gemma 3": case("images", "full,window", config={"model_type": "gemma3"}, bidirectional=True),
    "Gemma 4": case("images", "full,window", config=GEMMA_4, bidirectional=True, window_pool=[1]),
    "small Gemma 4": case("images", "full", config={"model_type": "gemma4"}, bidirectional=False),
}

# SGLang writes these pools with Triton's kernels and compiled functions.
INTERPRETED = {"TRITON_INTERPRET": 1, "TORCHDYNAMO_DISABLE": 1}
FP4_PAGES = FP8_PAGES | {"kv_dtype": "float4_e2m1fn_x2"}
SPARSE_FP8 = {"cache": "sparse", "dtype": "bfloat16", "kv_dtype": "float8_e4m3fn"}
FORMATS = {
    "latent FP8": case("ordinary", "full,full", cache="latent", padding=1, **FP8_PAGES),
    "latent FP4": case("ordinary", "full,full", cache="latent", rope=64, **FP4_PAGES),
    "latent without RoPE": case("ordinary", "full", cache="latent", rope=0),
    "latent trees": case("verify_trees", "full,full", cache="latent", padding=1),
    "latent drafting": case("draft", "full,full", cache="latent", topk=1, padding=1),
    "FP4": case("ordinary", "full,window", cache="fp4", padding=1, **FP4_PAGES),
    "NVFP4": case("ordinary", "full", cache="nvfp4", attention_backend="kiln", **FP4_PAGES),
    "sparse with sinks": case("sparse", "full", cache="sparse", dtype="bfloat16", sinks=True),
    "sparse FP8": case("sparse", "full", **SPARSE_FP8),
    "packed tokens": case("sparse", "full,full", packed=True, **SPARSE_FP8),
    "packed tokens without RoPE": case("sparse", "full", packed=True, rope=0, **SPARSE_FP8),
}


@pytest.fixture(scope="module")
def latent_model(tmp_path_factory):
    return harness.make_model(tmp_path_factory.mktemp("latent"), "deepseek_v3", **LATENT)


@pytest.fixture(scope="module")
def served(cli, run, model, latent_model, tmp_path_factory):
    """The engines go first, while the cache holds only what prewarm put there."""
    jobs = {"generated": generation(model("gemma2"), **GEMMA), "MLA": generation(latent_model)}
    records = {name: tmp_path_factory.mktemp("record") / "shapes.jsonl" for name in jobs}
    for name, job in jobs.items():
        cli(f"prewarm {FOR_SGLANG}", job["options"]["model_path"])
        job["env"] = {"KILN_NO_COMPILE": "1", "KILN_RECORD": records[name]}
    jobs |= {"registered": {"do": "register"}, "refusals": {"do": "refusals"}}
    return run("serve.py", jobs | CASES) | {"records": records}


@pytest.fixture
def generated(served):
    return succeeded(served["generated"])


def test_generates_what_transformers_does(generated, expected):
    harness.assert_same(generated["outputs"], expected("gemma2"))


def test_serves_prefix_hits_chunks_and_mixed_batches(generated):
    hits = [output["prefix_hits"] for output in generated["outputs"]]
    assert hits == [0, 48, 48, 48, 48, 0]
    (worker,) = generated["workers"]
    calls = steps(worker)
    assert calls[0] == [(CHUNK, CHUNK)]
    assert [(CHUNK, 2 * CHUNK)] in calls
    assert any(min(step)[0] == 1 < max(step)[0] for step in calls)
    # Both layers gave Kiln every token that was not a hit, but for the last of each output.
    tokens = sum(len(prompt) + harness.NEW_TOKENS - 1 for prompt in harness.prompts()) - sum(hits)
    assert sum(queries for step in calls for queries, _ in step) == 2 * tokens


def test_reads_the_table_in_place(generated):
    assert {call["in_place"] for call in generated["workers"][0]["calls"]} == {True}


def test_loads_every_kernel_before_the_first_request(generated):
    assert generated["workers"][0]["loaded"] == 0


def test_prewarm_lists_what_it_asks_for(served, cli, model, latent_model):
    assert_listed(cli, served["records"]["generated"], "", model("gemma2"))
    assert_listed(cli, served["records"]["MLA"], "", latent_model)


def test_latent_attention(served, latent_model):
    result = succeeded(served["MLA"])
    harness.assert_same(result["outputs"], harness.reference(latent_model, harness.prompts()))
    (worker,) = result["workers"]
    assert steps(worker, "attention_varlen")[0] == [(CHUNK, CHUNK)]
    assert steps(worker)[0] == [(CHUNK, 2 * CHUNK)]
    assert worker["loaded"] == 0


def test_kiln_is_imported_only_when_asked_for(served):
    ours = [module for module in served["registered"] if not module.startswith("sglang.")]
    assert ours == ["kiln_plugins", "kiln_plugins.sglang"]


@pytest.mark.parametrize(
    ("setting", "cause"),
    {
        "latent windows": "latent attention with sliding windows",
        "mxfp8": "--kv-cache-dtype mxfp8",
        "wide cache": "a torch.float64 --kv-cache-dtype under a",
        "FP4 trees": "FP4 latents with trees of drafts",
        "FP4 on the host": "FP4 with a cache on the host",
        "5d": "AITER's vectorized_5d",
        "unified": "--enable-unified-memory",
        "grok": "Grok's attention temperature",
        "context parallel": "context parallelism",
        "diffusion": "diffusion language models",
        "compile": "--enable-torch-compile on the CPU",
        "deterministic": "deterministic inference with chunked prefill",
        "score_mod": "score_mod",
    }.items(),
)
def test_refuses(served, setting, cause):
    assert f"does not support {cause}" in succeeded(served["refusals"])[setting]


@pytest.mark.parametrize("name", CASES)
def test_backend_classes(served, name):
    succeeded(served[name])


@pytest.fixture(scope="module")
def more_cases(run):
    return run("serve.py", MORE_CASES)


@thorough
@pytest.mark.parametrize("name", MORE_CASES)
def test_backend_classes_further(more_cases, name):
    succeeded(more_cases[name])


@pytest.fixture(scope="module")
def sparse_model(tmp_path_factory):
    from transformers import AutoModelForCausalLM

    # A padding token's embedding is zero, so all of its keys would tie.
    indexer = {"index_topk": 64, "index_n_heads": 32, "index_head_dim": 128, "pad_token_id": None}
    folder = harness.make_model(tmp_path_factory.mktemp("dsa"), "deepseek_v32", **LATENT, **indexer)
    # SGLang holds some of the indexer's weights in bf16.
    AutoModelForCausalLM.from_pretrained(folder).bfloat16().float().save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def deepseek(run, model, latent_model, sparse_model, tmp_path_factory):
    record = tmp_path_factory.mktemp("record") / "shapes.jsonl"
    sparse = generation(sparse_model, chunked_prefill_size=64)
    jobs = {
        "DSA": sparse | {"do": "generate_sparse", "env": {"KILN_RECORD": record}},
        "gathers": generation(latent_model) | {"do": "generate_with_gathers"},
        "resolved": {
            "do": "resolve_fp4",
            "options": [
                OPTIONS | {"model_path": folder, "kv_cache_dtype": dtype}
                for folder in (model("llama"), latent_model)
                for dtype in ("nvfp4", "fp4_mx_block16")
            ],
        },
    }
    return run("serve.py", jobs, **INTERPRETED) | {"record": record}


@pytest.fixture(scope="module")
def formats(run):
    return run("serve.py", FORMATS, **INTERPRETED)


@thorough
@pytest.mark.parametrize("name", FORMATS)
def test_cache_formats(formats, name):
    succeeded(formats[name])


@thorough
def test_sparse_attention(deepseek, sparse_model):
    result = succeeded(deepseek["DSA"])
    harness.assert_same(result["outputs"], harness.reference(sparse_model, harness.prompts()))
    (worker,) = result["workers"]
    assert steps(worker, "attention_varlen")[0] == [(64, 64)]
    assert max(count for call in worker["calls"] for count in call.get("listed", ())) == 64
    assert worker["loaded"] == 0


@thorough
def test_prewarm_lists_what_a_sparse_model_asks_for(deepseek, cli, sparse_model):
    assert_listed(cli, deepseek["record"], "", sparse_model)


@thorough
def test_expands_prefixes_under_many_queries(deepseek, latent_model):
    result = succeeded(deepseek["gathers"])
    harness.assert_same(result["outputs"], harness.reference(latent_model, harness.prompts()))
    assert [(CHUNK, 2 * CHUNK)] in steps(result["workers"][0], "attention_varlen")
    assert any(max(step)[0] > 1 for step in steps(result["workers"][0]))


@thorough
def test_fp4_keeps_the_back_end(deepseek):
    assert succeeded(deepseek["resolved"]) == [["kiln", "kiln"]] * 4


ALL_CASES = CASES | MORE_CASES | FORMATS


@pytest.fixture(scope="module")
def on_a_gpu(run):
    jobs = {name: job | {"device": "cuda"} for name, job in ALL_CASES.items()}
    return run("serve.py", jobs, SGLANG_USE_CPU_ENGINE=0, **harness.GPUS)


@harness.needs_gpu
@pytest.mark.parametrize("name", ALL_CASES)
def test_backend_classes_on_a_gpu(on_a_gpu, name):
    succeeded(on_a_gpu[name])


@pytest.fixture(scope="module")
def serve(run):
    return lambda job, **env: succeeded(run("serve.py", {"job": job}, **env)["job"])


@pytest.fixture(scope="module")
def serve_prewarmed(cli, serve, tmp_path_factory):
    """Serves one job with no compiler, and checks that `--for sglang` listed just what it took."""

    def serve_prewarmed(job, flags="", **env):
        folder = job["options"]["model_path"]
        record = tmp_path_factory.mktemp("record") / "shapes.jsonl"
        cli(f"prewarm {FOR_SGLANG} {flags}", folder)
        result = serve(job, KILN_NO_COMPILE=1, KILN_RECORD=record, **env)
        assert_listed(cli, record, flags, folder)
        return result

    return serve_prewarmed


@thorough
def test_another_back_end_never_imports_kiln(serve, model, expected):
    result = serve(generation(model("llama"), attention_backend=None))
    harness.assert_same(result["outputs"], expected("llama"))
    assert [result["imported"], result["workers"][0]["imported"]] == [False, False]


@thorough
@pytest.mark.parametrize("hnd", [0, 1])
def test_pages_with_the_overlapped_scheduler(serve_prewarmed, model, expected, hnd):
    job = generation(model("llama"), page_size=16, disable_overlap_schedule=False)
    result = serve_prewarmed(job, "--page-size 16", SGLANG_USE_HND_KVCACHE=hnd)
    harness.assert_same(result["outputs"], expected("llama"))
    names = [call["name"] for call in result["workers"][0]["calls"]]
    assert names == ["schedule", "attention_paged", "attention_paged"] * max(len(names) // 3, 1)


@thorough
def test_decoding_alone(serve_prewarmed, model, expected):
    backends = {"attention_backend": "torch_native", "decode_attention_backend": "kiln"}
    result = serve_prewarmed(generation(model("llama"), **backends))
    harness.assert_same(result["outputs"], expected("llama"))
    assert {queries for step in steps(result["workers"][0]) for queries, _ in step} == {1}


@thorough
def test_tensor_parallelism(serve_prewarmed, model, expected):
    # Where it finds NCCL, SGLang would use that on a CPU too.
    env = {"SGLANG_CPU_OMP_THREADS_BIND": "0|0", "SGLANG_NCCL_SO_PATH": os.devnull}
    result = serve_prewarmed(generation(model("llama"), tp_size=2), "--tp 2", **env)
    harness.assert_same(result["outputs"], expected("llama"))
    assert [worker["calls"][0]["heads"] for worker in result["workers"]] == [2, 2]


def speculation(folder, topk, nodes, **options):
    """The model drafts for itself."""
    return generation(
        folder,
        enable_mixed_chunk=False,
        speculative_algorithm="STANDALONE",
        speculative_draft_model_path=folder,
        speculative_num_steps=3,
        speculative_eagle_topk=topk,
        speculative_num_draft_tokens=nodes,
        **options,
    )


@thorough
def test_chains_of_drafts(serve_prewarmed, model, expected):
    """Any drafts give the right tokens, so this also counts the passes that verify them."""
    job = speculation(model("llama"), 1, 4, chunked_prefill_size=-1, disable_radix_cache=True)
    outputs = serve_prewarmed(job)["outputs"]
    harness.assert_same(outputs, expected("llama"))
    for prompt, output in zip(harness.prompts(), outputs, strict=True):
        tokens, done, verifies = output["tokens"], 1, 0
        while done < len(tokens):
            # SGLang does not show a draft model the first token.
            (drafts,) = harness.reference(model("llama"), [prompt[1:] + tokens[:done]], 3)
            done += 1 + len(os.path.commonprefix([drafts["tokens"], tokens[done:]]))
            verifies += 1
        assert output["verifies"] == verifies


@thorough
def test_trees_of_drafts(serve, model, expected):
    verifies = []
    for page_size in 1, 16:  # With pages, SGLang's allocator runs a Triton kernel.
        result = serve(speculation(model("llama"), 2, 8, page_size=page_size), TRITON_INTERPRET=1)
        harness.assert_same(result["outputs"], expected("llama"))
        assert result["workers"][0]["loaded"] == 0
        verifies.append([output["verifies"] for output in result["outputs"]])
    assert verifies[0] == verifies[1]
    assert max(verifies[0]) < harness.NEW_TOKENS - 1


@thorough
def test_ngram_drafts(serve, model, expected):
    drafter = {"speculative_algorithm": "NGRAM", "speculative_num_draft_tokens": 4}
    result = serve(generation(model("llama"), enable_mixed_chunk=False, **drafter))
    harness.assert_same(result["outputs"], expected("llama"))
    assert min(output["verifies"] for output in result["outputs"]) < harness.NEW_TOKENS - 1


@thorough
def test_encoder(serve_prewarmed, tmp_path):
    from transformers import AutoModel

    config = {"intermediate_size": 256, "position_embedding_type": "absolute"}
    folder = harness.make_model(tmp_path, "bert", "AutoModel", **config)
    options = OPTIONS | {"model_path": folder, "is_embedding": True, "enable_mixed_chunk": False}
    options |= {"chunked_prefill_size": -1, "disable_radix_cache": True}
    outputs = serve_prewarmed({"do": "embed", "options": options, "prompts": harness.prompts()})
    bert = AutoModel.from_pretrained(folder, attn_implementation="eager")
    for prompt, output in zip(harness.prompts(), outputs, strict=True):
        state = bert(torch.tensor([prompt])).last_hidden_state[0, 0]
        torch.testing.assert_close(torch.tensor(output), state / state.norm(), rtol=0, atol=1e-4)


@thorough
def test_sinks_and_a_pool_for_windows(serve_prewarmed, tmp_path):
    experts = {"num_local_experts": 2, "num_experts_per_tok": 2}
    folder = harness.make_model(
        tmp_path, "gpt_oss", **harness.MODELS["llama"], **experts, sliding_window=24
    )
    result = serve_prewarmed(generation(folder))
    harness.assert_same(result["outputs"], harness.reference(folder, harness.prompts()))
    assert {call["in_place"] for call in result["workers"][0]["calls"]} == {True, False}


@thorough
def test_models_for_which_sglang_lists_its_own_back_ends(run, tmp_path):
    architectures = {"gemma4": "Gemma4ForConditionalGeneration", "exaone4": "Exaone4ForCausalLM"}
    jobs = {}
    for kind, name in architectures.items():
        (folder := tmp_path / kind).mkdir()
        config = {"model_type": kind, "architectures": [name]}
        (folder / "config.json").write_text(json.dumps(config))
        jobs[kind] = {"do": "resolve", "options": OPTIONS | {"model_path": folder}}
    assert run("serve.py", jobs) == {kind: ["kiln", "kiln"] for kind in jobs}


@thorough
def test_a_refusal_stops_the_start(run, model, capsys):
    job = generation(model("llama"), enable_torch_compile=True)
    assert run("serve.py", {"job": job})["job"] == {"error": "the engine ended the process"}
    assert "does not support --enable-torch-compile on the CPU" in capsys.readouterr().out


@thorough
def test_http_server(cli, run, model, expected, tmp_path):
    """It takes the flag, and its scheduler is spawned, so it must load the plug-in by itself."""
    job = generation(model("llama"))
    job["arguments"] = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in job.pop("options").items()
    ]
    cli(f"prewarm {FOR_SGLANG}", model("llama"))
    record = tmp_path / "shapes.jsonl"
    outputs = run("over_http.py", job, KILN_NO_COMPILE=1, KILN_RECORD=record)
    harness.assert_same(outputs, expected("llama"))
    assert_listed(cli, record, "", model("llama"))
