"""Starts SGLang's server with the job's `arguments`, and sends it all the `prompts` at once."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import requests
from protocol import greedy_request, output_of

HOST = "127.0.0.1"


def post(server, port, request):
    session = requests.Session()
    session.trust_env = False  # No proxy.
    while server.poll() is None:
        try:
            return session.post(f"http://{HOST}:{port}/generate", json=request).json()
        except requests.ConnectionError:
            time.sleep(0.5)
    sys.exit("the server has ended")


def main(job_file, result_file):
    job = json.loads(Path(job_file).read_text())
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    flags = *job["arguments"], f"--host={HOST}", f"--port={port}", "--skip-server-warmup"
    with subprocess.Popen([sys.executable, "-m", "sglang.launch_server", *flags]) as server:
        try:
            replies = post(server, port, greedy_request(job["prompts"], job["new_tokens"]))
        finally:
            server.terminate()
    Path(result_file).write_text(json.dumps([output_of(reply) for reply in replies]))


if __name__ == "__main__":
    main(*sys.argv[1:])
