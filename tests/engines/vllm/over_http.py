"""Starts `vllm serve` with the job's `arguments`, and sends it all the `prompts` in one request."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx


def complete(server, socket, job):
    client = httpx.Client(transport=httpx.HTTPTransport(uds=socket), timeout=None)
    request = {
        "prompt": job["prompts"],
        "max_tokens": job["new_tokens"],
        "temperature": 0,
        "ignore_eos": True,
        "logprobs": 0,
        "return_token_ids": True,
        "return_tokens_as_token_ids": True,
    }
    while server.poll() is None:
        try:
            return client.post("http://localhost/v1/completions", json=request).json()["choices"]
        except httpx.ConnectError:
            time.sleep(0.5)
    sys.exit("the server has ended")


def main(job_file, result_file):
    job = json.loads(Path(job_file).read_text())
    with tempfile.TemporaryDirectory() as folder:
        socket = f"{folder}/socket"
        command = "-m", "vllm.entrypoints.cli.main", "serve", *job["arguments"], "--uds", socket
        with subprocess.Popen([sys.executable, *command]) as server:
            try:
                choices = complete(server, socket, job)
            finally:
                server.terminate()
    outputs = [
        {"tokens": one["token_ids"], "logprobs": one["logprobs"]["token_logprobs"]}
        for one in choices
    ]
    Path(result_file).write_text(json.dumps(outputs))


if __name__ == "__main__":
    main(*sys.argv[1:])
