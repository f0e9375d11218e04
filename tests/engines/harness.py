"""Runs a real engine on a tiny random model, and compares what it generates with transformers.

An engine lives in a folder of its own, with its own version of transformers, so it runs in another
process. A test sends that process a job and gets a result back, both in JSON.
"""

import importlib.metadata
import json
import os
import random
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest
import torch

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
VOCABULARY = 256
NEW_TOKENS = 8

thorough = pytest.mark.skipif(
    os.environ.get("KILN_TEST_ENGINES") != "all", reason="needs KILN_TEST_ENGINES=all"
)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPUS = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0")}

# With weights this large, attention decides the tokens.
_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.2,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
_GROUPED = {
    "num_key_value_heads": 2,
    "head_dim": 64,
    "intermediate_size": 256,
    "max_position_embeddings": 512,
}
_LATENT = {
    "num_key_value_heads": 4,
    "q_lora_rank": 64,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 64,
    "v_head_dim": 32,
    "intermediate_size": 256,
    "first_k_dense_replace": 2,  # So it has no experts.
    "max_position_embeddings": 512,
    "initializer_range": 0.1,
}
MODELS = {
    "llama": _GROUPED,
    # One layer has a window, the other has none, and both have a softcap.
    "gemma2": _GROUPED
    | {
        "sliding_window": 24,
        "attn_logit_softcapping": 8.0,
        "query_pre_attn_scalar": 48,
    },
    "gemma4_text": _GROUPED
    | {
        "sliding_window": 24,
        "layer_types": ["sliding_attention", "full_attention"],
        "hidden_size_per_layer_input": 0,
    },
    "bloom": {},  # ALiBi.
    "deepseek_v3": _LATENT,
    # With fewer heads, the indexer's ReLU would tie many keys at zero.
    "deepseek_v32": _LATENT | {"index_topk": 16, "index_n_heads": 32},
}


def make_model(folder, model_type, auto_class="AutoModelForCausalLM", **config):
    """Saves a model of random fp32 weights, with no tokenizer. `config` overrides `MODELS`."""
    import transformers

    torch.manual_seed(0)
    settings = _COMMON | MODELS.get(model_type, {}) | config
    model_config = transformers.AutoConfig.for_model(model_type, **settings)
    model = getattr(transformers, auto_class).from_config(model_config)
    if model_type.startswith("gemma"):  # Tied embeddings would have each token predict itself.
        torch.nn.init.normal_(model.model.norm.weight, mean=-1 if model_type == "gemma2" else 0)
    if model_type == "deepseek_v32":  # Versions of transformers have other names for its layers.
        del model.config.layer_types
    model.save_pretrained(folder)
    return folder


def prompts(prefix=48, tails=(37, 1, 20, 70, 9)):
    """Lists of tokens that begin with the same `prefix` of them, and one that shares nothing."""
    rng = random.Random(0)

    def tokens(count):
        return [rng.randrange(3, VOCABULARY) for _ in range(count)]

    shared = tokens(prefix)
    return [*(shared + tokens(count) for count in tails), tokens(5)]


def reference(folder, prompts, new_tokens=NEW_TOKENS):
    """For each prompt, the greedy `tokens` of transformers' eager attention and their `logprobs`.

    It keeps no cache, and does not stop at the end-of-sequence token.
    """
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    if model.config.model_type == "bloom":  # vLLM's has the exact GELU, and not the tanh form.
        for block in model.transformer.h:
            block.mlp.gelu_impl = torch.nn.GELU()

    @torch.inference_mode()
    def generate(prompt):
        tokens, logprobs = [], []
        for _ in range(new_tokens):
            logits = model(torch.tensor([prompt + tokens]), use_cache=False).logits
            logprob, token = logits[0, -1].log_softmax(-1).max(-1)
            tokens.append(token.item())
            logprobs.append(logprob.item())
        return {"tokens": tokens, "logprobs": logprobs}

    return [generate(prompt) for prompt in prompts]


def assert_same(generated, expected, tolerance=1e-3):
    """Both are as `reference` returns them. The tolerance is for fp32."""
    assert [one["tokens"] for one in generated] == [one["tokens"] for one in expected]
    for ours, theirs in zip(generated, expected, strict=True):
        assert ours["logprobs"] == pytest.approx(theirs["logprobs"], abs=tolerance)


def run(engine, script, job, timeout=600, **env):
    """Runs `script JOB RESULT` with `engine` ("vllm" or "sglang") and Kiln's plug-ins installed.

    The script reads `job` from the first file, and what it writes to the second is returned.
    `env` joins its environment. Its own folder is on the path of every process that it starts.
    """
    variable = f"KILN_TEST_{engine.upper()}"
    if not os.environ.get(variable):
        pytest.fail(f"{variable} must name the folder that holds {engine}: run ./dev test")

    with tempfile.TemporaryDirectory() as scratch:
        _declare_entry_points(Path(scratch))
        files = Path(scratch, "job.json"), Path(scratch, "result.json")
        files[0].write_text(json.dumps(job, default=str))
        path = os.environ[variable], scratch, Path(script).parent, os.environ.get("PYTHONPATH")
        env["PYTHONPATH"] = os.pathsep.join(str(entry) for entry in path if entry)
        env["HF_HUB_OFFLINE"] = 1
        env["PYTHONDONTWRITEBYTECODE"] = ""  # Compiling an engine takes longer than running it.
        process = subprocess.run(
            [sys.executable, script, *files],
            env=os.environ | {name: str(value) for name, value in env.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=timeout,
            check=False,
        )
        print(process.stdout)
        assert process.returncode == 0, process.stdout[-4000:]
        return json.loads(files[1].read_text())


def _declare_entry_points(folder):
    """A build tree has no metadata, so this writes what the wheel would have installed."""
    if any(importlib.metadata.distributions(name=PROJECT["name"])):
        return
    info = folder / f"{PROJECT['name'].replace('-', '_')}-0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {PROJECT['name']}\nVersion: 0\n")
    lines = []
    for group, entries in PROJECT["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (info / "entry_points.txt").write_text("\n".join(lines) + "\n")
