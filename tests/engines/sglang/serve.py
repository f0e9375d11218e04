"""Does each job in a fork of this process, since SGLang's imports take most of the time.

A job names a function of this file or of `cases` under "do", and holds its arguments. One that
raises gives `{"error": traceback}`. From the first job of `cases` on, Kiln is imported.
"""

import importlib
import json
import multiprocessing
import os
import sys
import tempfile
import traceback
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from protocol import greedy_request, output_of
from sglang.srt.arg_groups.model_override_base import attention_backends_of, resolved_view
from sglang.srt.entrypoints.engine import Engine
from sglang.srt.managers.io_struct import EmbeddingReqInput
from sglang.srt.managers.scheduler import Scheduler
from sglang.srt.plugins import load_plugins
from sglang.srt.server_args import ServerArgs


def watch_kiln(scheduler):
    """Like `report_on_kiln`, it becomes a method of each scheduler, for `collective_rpc`."""
    scheduler.kiln_calls = []
    if not (kiln := sys.modules.get("kiln")):
        return
    scheduler.kiln_stats = kiln.stats()
    table = scheduler.req_to_token_pool.req_to_token

    def paged(*tensors, cu_seqlens_q=None, key_indices=None, **options):
        if key_indices is not None:
            return {"listed": (key_indices >= 0).sum(1).tolist()}
        keys = options["cache_lens"].tolist()
        queries = [1] * len(keys) if cu_seqlens_q is None else cu_seqlens_q.diff().tolist()
        in_place = options["block_table"].data_ptr() == table.data_ptr()
        return {"queries": queries, "keys": keys, "in_place": in_place}

    def varlen(cu_seqlens_q, cu_seqlens_k, **options):
        return {"queries": cu_seqlens_q.diff().tolist(), "keys": cu_seqlens_k.diff().tolist()}

    def watch(name, about):
        function = getattr(kiln, name)

        def watched(q, k, v, *tensors, **options):
            scheduler.kiln_calls.append(
                {"name": name, "heads": q.shape[1], **about(*tensors, **options)}
            )
            return function(q, k, v, *tensors, **options)

        setattr(kiln, name, watched)

    watch("schedule", paged)
    watch("attention_paged", paged)
    watch("attention_varlen", varlen)


def report_on_kiln(scheduler, folder):
    report = {"imported": "kiln" in sys.modules, "calls": scheduler.kiln_calls}
    if report["imported"]:
        now, then = sys.modules["kiln"].stats(), scheduler.kiln_stats
        report["loaded"] = sum(now[source] - then[source] for source in ("compiles", "disk_hits"))
    Path(folder, str(os.getpid())).write_text(json.dumps(report))


def generate(options, prompts, new_tokens):
    with Engine(**options) as engine, tempfile.TemporaryDirectory() as folder:
        engine.collective_rpc("watch_kiln")
        replies = engine.generate(**greedy_request(prompts, new_tokens))
        engine.collective_rpc("report_on_kiln", folder=folder)
        workers = [json.loads(report.read_text()) for report in Path(folder).iterdir()]
    outputs = [output_of(reply) for reply in replies]
    return {"outputs": outputs, "workers": workers, "imported": "kiln" in sys.modules}


def generate_sparse(**job):
    importlib.import_module("indexer").install()
    return generate(**job)


def generate_with_gathers(**job):
    """Triton's interpreter can gather prefixes on a CPU."""
    importlib.import_module("kiln.sglang._latent")._can_gather = lambda module, batch: True
    return generate(**job)


def embed(options, prompts):
    with Engine(**options) as engine:
        request = EmbeddingReqInput(input_ids=prompts)
        replies = engine.tokenizer_manager.generate_request(request)
        return [reply["embedding"] for reply in engine.loop.run_until_complete(anext(replies))]


def resolve(options):
    """The back ends for prefill and decode, once SGLang has adjusted the options to the model."""
    load_plugins()
    arguments = ServerArgs(**options)
    arguments.resolve_once()
    return attention_backends_of(resolved_view(arguments))


def resolve_fp4(options):
    """SGLang allows these caches only on some GPUs."""
    blackwell = SimpleNamespace(is_cuda=True, is_sm100=True, is_sm120=False)
    with mock.patch("sglang.srt.arg_groups.kv_cache_hook.get_platform", return_value=blackwell):
        return [resolve(each) for each in options]


def register():
    """The modules that the plug-in adds to those that SGLang imports anyway."""
    before = set(sys.modules)
    load_plugins()
    return sorted(set(sys.modules) - before)


def do(function, job, answer):
    os.environ.update(job.pop("env", {}))
    try:
        result = function(**job)
    except Exception:
        result = {"error": traceback.format_exc()}
    print(json.dumps(result), file=answer, flush=True)


def main(jobs_file, results_file):
    Scheduler.watch_kiln, Scheduler.report_on_kiln = watch_kiln, report_on_kiln
    multiprocessing.set_start_method("fork")
    multiprocessing.set_start_method = lambda method, force: None  # The engine would spawn.
    results = {}
    for name, job in json.loads(Path(jobs_file).read_text()).items():
        task = job.pop("do")
        function = globals().get(task) or getattr(importlib.import_module("cases"), task)
        with tempfile.TemporaryFile("w+") as answer:
            if job.get("device") == "cuda":  # SGLang's imports start CUDA, which a fork cannot use.
                do(function, job, answer)
            else:
                process = multiprocessing.Process(target=do, args=(function, job, answer))
                process.start()
                process.join()
            answer.seek(0)
            results[name] = json.loads(answer.read() or '{"error": "the engine ended the process"}')
    Path(results_file).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
