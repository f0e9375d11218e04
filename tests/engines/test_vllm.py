"""vLLM itself, on the CPU, with `attention_backend="KILN"`."""

import json
from pathlib import Path

import harness
import pytest
import torch
from harness import needs_gpu, thorough

SCRIPTS = Path(__file__).with_name("vllm")
PAGE, CHUNK = 16, 32
FOR_VLLM = "--for vllm --dtype fp32"
OPTIONS = {
    "attention_backend": "KILN",
    "dtype": "float32",
    "block_size": PAGE,
    "max_num_batched_tokens": CHUNK,
    "max_num_seqs": 8,
    "max_model_len": 256,
    "kv_cache_memory_bytes": 1 << 24,
    "skip_tokenizer_init": True,
    "enforce_eager": True,
    "compilation_config": {"custom_ops": ["none"]},
    "worker_extension_cls": "worker.Watcher",
}
# Model Runner V2 is written in Triton, whose interpreter needs no GPU.
GPU_RUNNER = {"VLLM_USE_V2_MODEL_RUNNER": 1, "TRITON_INTERPRET": 1, "CUDA_VISIBLE_DEVICES": ""}
LATENT_MODELS = "deepseek_v3", "deepseek_v32"
SERVED_MODELS = "gemma2", *LATENT_MODELS
LONG_PROMPTS = harness.prompts(tails=(100, 1, 20))  # The first is long enough to expand its keys.


@pytest.fixture(scope="module")
def run(cli, tmp_path_factory):
    """Runs one of SCRIPTS over the cache that `cli` fills."""
    settings = {
        "KILN_CACHE_DIR": cli.cache_dir,
        "VLLM_CACHE_ROOT": tmp_path_factory.mktemp("vllm"),
        "VLLM_TARGET_DEVICE": "cpu",
        "VLLM_ENABLE_V1_MULTIPROCESSING": 0,
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": 1,
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "-1",
    }
    return lambda script, job, **env: harness.run("vllm", SCRIPTS / script, job, **settings | env)


def generation(folder, **options):
    return {
        "options": OPTIONS | {"model": folder} | options,
        "prompts": harness.prompts(),
        "new_tokens": harness.NEW_TOKENS,
    }


def latent_generation(folder):
    return generation(folder, max_num_batched_tokens=256) | {"prompts": LONG_PROMPTS}


def steps(worker):
    """The query and key counts of each sequence, in each call of the paged kernel."""
    calls = [call for call in worker["calls"] if call["name"] == "attention_paged"]
    return [list(zip(call["queries"], call["keys"], strict=True)) for call in calls]


@pytest.fixture(scope="module")
def served(cli, run, model, tmp_path_factory):
    folder, record = model("gemma2"), tmp_path_factory.mktemp("record") / "shapes.jsonl"
    cli(f"prewarm {FOR_VLLM} --page-size {PAGE}", *map(model, SERVED_MODELS))
    jobs = {
        "unasked": {"options": OPTIONS | {"model": folder, "attention_backend": None}},
        "asked": {"options": OPTIONS | {"model": folder}},
        "generated": generation(folder),
        "fp8": generation(folder, kv_cache_dtype="fp8"),
        **{name: latent_generation(model(name)) for name in LATENT_MODELS},
    }
    return run("serve.py", jobs, KILN_NO_COMPILE=1, KILN_RECORD=record) | {"record": record}


def test_generates_what_transformers_does(served, expected):
    harness.assert_same(served["generated"]["outputs"], expected("gemma2"))


def test_serves_prefix_hits_chunks_and_mixed_batches(served):
    hits = [output["prefix_hits"] for output in served["generated"]["outputs"]]
    # vLLM keeps a window's pages for a prefix once a second request has shown it to be shared.
    assert hits == [0, 0, 48, 48, 48, 0]
    (worker,) = served["generated"]["workers"]
    calls = steps(worker)
    assert calls[0] == [(CHUNK, CHUNK)]
    assert [(CHUNK, 2 * CHUNK)] in calls
    assert any(min(step)[0] == 1 < max(step)[0] for step in calls)
    # Both layers gave Kiln every token that was not a hit, but for the last of each output.
    tokens = sum(len(prompt) + harness.NEW_TOKENS - 1 for prompt in harness.prompts()) - sum(hits)
    assert sum(queries for step in calls for queries, _ in step) == 2 * tokens


@pytest.mark.parametrize("name", LATENT_MODELS)
def test_latent_models_generate_what_transformers_does(served, model, name):
    harness.assert_same(served[name]["outputs"], harness.reference(model(name), LONG_PROMPTS))
    calls = {call["name"] for call in served[name]["workers"][0]["calls"]}
    dense = {"attention_varlen", "schedule"} if name == "deepseek_v3" else set()
    assert calls == {"attention_paged", *dense}


@pytest.mark.parametrize("job", ["generated", *LATENT_MODELS])
def test_loads_every_kernel_before_the_first_request(served, job):
    assert served[job]["workers"][0]["loaded"] == 0


def assert_listed(cli, record, flags, *folders):
    listed = cli.json(f"prewarm --dry-run {FOR_VLLM} {flags}", *folders)
    asked = cli.json("prewarm --dry-run", record)
    assert sorted(asked, key=json.dumps) == sorted(listed, key=json.dumps)


def test_prewarm_lists_what_it_asks_for(served, cli, model):
    assert_listed(cli, served["record"], f"--page-size {PAGE}", *map(model, SERVED_MODELS))


def test_kiln_is_imported_only_when_asked_for(served):
    assert served["unasked"] == {"backend": "CPU_ATTN", "imported": False}
    assert served["asked"] == {"backend": "KILN", "imported": True}


def test_refuses_at_start_up(served):
    assert "an FP8 KV cache needs a float16 or bfloat16 model" in served["fp8"]["refused"]


@thorough
def test_refuses_a_model_that_would_ignore_it(run, tmp_path):
    sizes = {"head_dim": 64, "v_head_dim": 32, "num_key_value_heads": 2, "intermediate_size": 256}
    # vLLM reads the keys of the model's own release, and not those of transformers.
    release = {f"swa_{name}": size for name, size in sizes.items()} | {
        "swa_num_attention_heads": 4,
        "hybrid_layer_pattern": [0, 1],
        "moe_layer_freq": [0, 0],
        "sliding_window_size": 24,
        "layernorm_epsilon": 1e-5,
    }
    folder = harness.make_model(
        tmp_path, "mimo_v2_flash", mlp_layer_types=["dense"] * 2, **sizes, **release
    )
    job = generation(folder, load_format="dummy")
    assert "vLLM fixes TRITON_ATTN_DIFFKV" in run("serve.py", {"job": job})["job"]["refused"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_backend_classes(run, model, device):
    job = {"options": OPTIONS | {"model": model("llama")}, "device": device}
    job["latent_model"] = model("deepseek_v3")
    gpus = harness.GPUS if device == "cuda" else {}
    assert run("backend_cases.py", job, **gpus) == pytest.ExitCode.OK


@needs_gpu
@pytest.mark.parametrize(
    ("name", "dtype"), [("gemma2", "float32"), ("llama", "float16"), ("deepseek_v3", "float32")]
)
def test_the_engine_on_a_gpu_under_full_graphs(run, model, name, dtype):
    folder = model(name)
    job = latent_generation(folder) if name in LATENT_MODELS else generation(folder)
    graphs = {"mode": 0, "cudagraph_mode": "FULL", "custom_ops": ["none"]}
    job["options"] |= {"dtype": dtype, "enforce_eager": False, "compilation_config": graphs}
    job["options"]["gpu_memory_utilization"] = 0.05
    settings = {"VLLM_TARGET_DEVICE": "cuda", "VLLM_USE_FLASHINFER_SAMPLER": 0} | harness.GPUS
    result = run("serve.py", {"job": job}, **settings)["job"]
    assert "refused" not in result, result["refused"]
    tolerance = 1e-3 if dtype == "float32" else 0.1  # These large weights amplify rounding.
    harness.assert_same(result["outputs"], harness.reference(folder, job["prompts"]), tolerance)
    (worker,) = result["workers"]
    assert worker["loaded"] == 0
    # Python sees no call that a graph replays, and only steps with a long prompt are in none.
    assert all(max(step)[0] > 1 for step in steps(worker) if name not in LATENT_MODELS)


@pytest.fixture(scope="module")
def serve_prewarmed(cli, run, tmp_path_factory):
    """Serves one job with no compiler, and checks that `--for vllm` listed just what it took."""

    def serve(job, flags=f"--page-size {PAGE}", **env):
        folder, record = job["options"]["model"], tmp_path_factory.mktemp("record") / "shapes.jsonl"
        cli(f"prewarm {FOR_VLLM} {flags}", folder)
        result = run("serve.py", {"job": job}, KILN_NO_COMPILE=1, KILN_RECORD=record, **env)["job"]
        assert "refused" not in result, result["refused"]
        assert all(worker["calls"] and not worker["loaded"] for worker in result["workers"])
        assert_listed(cli, record, flags, folder)
        return result

    return serve


@thorough
@pytest.mark.parametrize("name", ["llama", "bloom"])
def test_models_with_the_default_page_size(serve_prewarmed, model, expected, name):
    result = serve_prewarmed(generation(model(name), block_size=None), flags="")
    harness.assert_same(result["outputs"], expected(name))
    (worker,) = result["workers"]
    names = [call["name"] for call in worker["calls"]]
    assert names == ["schedule", "attention_paged", "attention_paged"] * (len(names) // 3)


@thorough
def test_blocks_outermost(serve_prewarmed, model, expected):
    result = serve_prewarmed(generation(model("gemma2")), VLLM_KV_CACHE_LAYOUT="BLHNC")
    harness.assert_same(result["outputs"], expected("gemma2"))


@thorough
@pytest.mark.parametrize(("global_head_dim", "pages"), [(128, {16, 32}), (96, {16})])
def test_layers_that_cache_unlike_widths(serve_prewarmed, cli, tmp_path, global_head_dim, pages):
    folder = harness.make_model(tmp_path, "gemma4_text", global_head_dim=global_head_dim)
    result = serve_prewarmed(generation(folder))
    harness.assert_same(result["outputs"], harness.reference(folder, harness.prompts()))
    listed = cli.json(f"prewarm --dry-run {FOR_VLLM} --page-size {PAGE}", folder)
    assert {shape["page_size"] for shape in listed} == pages


@thorough
def test_a_pool_that_is_shared_with_recurrent_states(serve_prewarmed, tmp_path, capsys):
    sizes = {"num_attention_heads": 16, "num_key_value_heads": 1, "conv_L_cache": 6}
    release = {"conv_dim": 256, "block_dim": 256, "block_ff_dim": 256}  # vLLM reads these too.
    layers = ["conv", "full_attention"]
    folder = harness.make_model(tmp_path, "lfm2", layer_types=layers, **sizes, **release)
    result = serve_prewarmed(generation(folder), "--page-size 48")
    assert "Setting attention block size to 48 tokens" in capsys.readouterr().out
    harness.assert_same(result["outputs"], harness.reference(folder, harness.prompts()))


@thorough
def test_drafts(serve_prewarmed, model, expected):
    drafter = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1}
    job = generation(model("bloom"), speculative_config=drafter | {"prompt_lookup_max": 2})
    result = serve_prewarmed(job)
    harness.assert_same(result["outputs"], expected("bloom"))
    longest = max(map(len, harness.prompts()))
    calls = steps(result["workers"][0])
    assert any(queries == 4 and keys - 4 >= longest for step in calls for queries, keys in step)


@thorough
def test_compiled_model(serve_prewarmed, model, expected):
    result = serve_prewarmed(generation(model("llama"), enforce_eager=False))
    harness.assert_same(result["outputs"], expected("llama"))


@thorough
def test_the_runner_that_gpus_use(serve_prewarmed, model, expected):
    result = serve_prewarmed(generation(model("gemma2")), **GPU_RUNNER)
    harness.assert_same(result["outputs"], expected("gemma2"))


@thorough
def test_draft_model(serve_prewarmed, model, expected):
    drafter = {"method": "draft_model", "model": model("llama"), "attention_backend": "KILN"}
    job = generation(model("llama"), speculative_config=drafter | {"num_speculative_tokens": 3})
    result = serve_prewarmed(job, **GPU_RUNNER)
    harness.assert_same(result["outputs"], expected("llama"))
    counters = result["counters"]  # The model drafts for itself, so every draft is right.
    assert counters["vllm:spec_decode_num_accepted_tokens"] == 6 * len(harness.prompts())
    assert counters["vllm:spec_decode_num_draft_tokens"] == 6 * len(harness.prompts())


@thorough
def test_tensor_parallelism(serve_prewarmed, model, expected):
    job = generation(model("bloom"), tensor_parallel_size=2)
    result = serve_prewarmed(job, f"--page-size {PAGE} --tp 2", VLLM_CPU_OMP_THREADS_BIND="nobind")
    harness.assert_same(result["outputs"], expected("bloom"))
    assert [worker["calls"][0]["heads"] for worker in result["workers"]] == [2, 2]


@thorough
@pytest.mark.parametrize("name", LATENT_MODELS)
def test_latent_models_on_the_runner_that_gpus_use(serve_prewarmed, model, name):
    result = serve_prewarmed(latent_generation(model(name)), **GPU_RUNNER)
    harness.assert_same(result["outputs"], harness.reference(model(name), LONG_PROMPTS))


@thorough
def test_quantised_caches(cli, run, model):
    """The worker compares every result of attention with float64."""
    jobs = {}
    for name, dtype, cache in (
        ("llama", "float16", "int8_per_token_head"),
        ("llama", "float16", "fp8_per_token_head"),
        ("llama", "float16", "nvfp4"),
        ("deepseek_v3", "bfloat16", "fp8_ds_mla"),
        ("deepseek_v32", "bfloat16", "fp8_ds_mla"),
    ):
        folder = model(name)
        cli(f"prewarm --for vllm --dtype {dtype} --kv-format {cache} --page-size {PAGE}", folder)
        jobs[f"{name} {cache}"] = generation(
            folder, dtype=dtype, kv_cache_dtype=cache, worker_extension_cls="exact.Auditor"
        )
    for result in run("serve.py", jobs, KILN_NO_COMPILE=1).values():
        (worker,) = result["workers"]
        audited = [call.get("audited") for call in worker["calls"] if call["name"] != "schedule"]
        assert len(audited) >= 2 * harness.NEW_TOKENS
        assert all(audited)
        assert worker["loaded"] == 0


@thorough
def test_encoder(serve_prewarmed, tmp_path):
    from transformers import AutoModel, BertTokenizer

    folder = harness.make_model(tmp_path, "bert", "AutoModel", intermediate_size=256)
    options = OPTIONS | {"model": folder, "runner": "pooling", "max_num_batched_tokens": 256}
    BertTokenizer().save_pretrained(folder)  # vLLM pools only with one.
    options["skip_tokenizer_init"] = False
    options["pooler_config"] = {"task": "token_embed"}
    result = serve_prewarmed({"options": options, "prompts": harness.prompts()}, flags="")
    bert = AutoModel.from_pretrained(folder, attn_implementation="eager")
    for prompt, output in zip(harness.prompts(), result["outputs"], strict=True):
        states = bert(torch.tensor([prompt])).last_hidden_state[0]
        normalized = torch.nn.functional.normalize(states)
        torch.testing.assert_close(torch.tensor(output), normalized, rtol=0, atol=1e-4)


@thorough
def test_http_server(cli, run, model, expected, tmp_path):
    """Its engine and its worker are spawned, and get the choice of back end by pickle."""
    arguments = [model("llama")]
    for name, value in OPTIONS.items():
        text = value if isinstance(value, str) else json.dumps(value)
        arguments.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={text}"))
    job = {"arguments": arguments, "prompts": harness.prompts(), "new_tokens": harness.NEW_TOKENS}
    cli(f"prewarm {FOR_VLLM} --page-size {PAGE}", model("llama"))
    record = tmp_path / "shapes.jsonl"
    settings = {"VLLM_ENABLE_V1_MULTIPROCESSING": 1, "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    outputs = run("over_http.py", job, KILN_NO_COMPILE=1, KILN_RECORD=record, **settings)
    harness.assert_same(outputs, expected("llama"))
    assert_listed(cli, record, f"--page-size {PAGE}", model("llama"))
