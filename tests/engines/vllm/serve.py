"""Starts vLLM once for each job, in this one process since its imports take most of the time.

A job has the `options` of `LLM`, and `prompts`. Without prompts, it only finds which back end those
options choose.
"""

import json
import sys
from pathlib import Path

import torch
from vllm import LLM, EngineArgs, ModelRegistry, SamplingParams
from vllm.config import PoolerConfig, set_current_vllm_config
from vllm.distributed import cleanup_dist_env_and_memory
from vllm.v1.attention.selector import get_attn_backend
from vllm.v1.metrics.reader import Counter


def inspect_here(model):
    """Otherwise vLLM would import itself in another process, to look at the model's class."""
    (name,) = json.loads(Path(model, "config.json").read_text())["architectures"]
    ModelRegistry.register_model(name, ModelRegistry._try_load_model_cls(name))


def choose(options):
    with set_current_vllm_config(EngineArgs(**options).create_engine_config()):
        backend = get_attn_backend(64, torch.float32, "auto")
    return {"backend": backend.get_name(), "imported": "kiln" in sys.modules}


def generate(llm, prompts, new_tokens):
    sampling = SamplingParams(temperature=0, max_tokens=new_tokens, logprobs=0, ignore_eos=True)
    results = []
    for request in llm.generate(prompts, sampling, use_tqdm=False):
        (out,) = request.outputs
        logprobs = [
            of[token].logprob for token, of in zip(out.token_ids, out.logprobs, strict=True)
        ]
        hits = request.num_cached_tokens
        results.append({"tokens": list(out.token_ids), "logprobs": logprobs, "prefix_hits": hits})
    return results


def embed(llm, prompts):
    requests = llm.encode(prompts, pooling_task="token_embed", use_tqdm=False)
    return [request.outputs.data.tolist() for request in requests]


def serve(options, prompts, new_tokens=0):
    if "pooler_config" in options:
        options["pooler_config"] = PoolerConfig(**options["pooler_config"])
    try:
        llm = LLM(**options, disable_log_stats=False)
    except ValueError as error:
        return {"refused": str(error)}
    llm.collective_rpc("watch_kiln")
    prompts = [{"prompt_token_ids": prompt} for prompt in prompts]
    outputs = generate(llm, prompts, new_tokens) if new_tokens else embed(llm, prompts)
    workers = llm.collective_rpc("report_on_kiln")
    counters = {one.name: one.value for one in llm.get_metrics() if isinstance(one, Counter)}
    llm.llm_engine.engine_core.shutdown()
    return {"outputs": outputs, "workers": workers, "counters": counters}


def main(jobs_file, results_file):
    results = {}
    for name, job in json.loads(Path(jobs_file).read_text()).items():
        inspect_here(job["options"]["model"])
        results[name] = serve(**job) if "prompts" in job else choose(**job)
        cleanup_dist_env_and_memory()
    Path(results_file).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
