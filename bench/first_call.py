"""Times one contender's first result in this process. `jit.py` sets up its caches.

It prints a line once its libraries are loaded and its inputs are on the device, waits for a line,
and then prints JSON: the seconds, or the reason why there are none.
"""

import importlib
import json
import sys
import time
from pathlib import Path

import torch
import with_flashinfer
import with_pytorch
from batch import Batch, Contender
from results import reason
from with_kiln import Kiln

CONTENDERS: dict[str, Contender] = {
    "Kiln": Kiln(),
    "cuDNN": with_pytorch.cudnn,
    "FlexAttention": with_pytorch.flex,
    "FlashInfer": with_flashinfer.ragged,
}


def load(name: str) -> None:
    if name == "FlexAttention":
        importlib.import_module("torch._inductor.compile_fx")
    if name == "FlashInfer":
        # Prebuilt modules are a cache too.
        settings = with_flashinfer.library().jit.env
        settings.FLASHINFER_AOT_DIR = Path(settings.FLASHINFER_WORKSPACE_DIR, "none")
        settings.FLASHINFER_AOT_PROVIDERS = ()


def first_result(name: str) -> float:
    load(name)
    batch = Batch([1024], [1024])
    batch.dense()
    torch.cuda.synchronize()
    print("ready", flush=True)
    input()
    start = time.perf_counter()
    run = CONTENDERS[name](batch)
    run()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    batch.check(run, batch.dtype)
    return seconds


if __name__ == "__main__":
    try:
        print(json.dumps(first_result(sys.argv[1])))
    except Exception as error:
        print(json.dumps(reason(error)))
