"""A draw as a row: its inputs, Kiln's call, and the peers that can make the same one."""

from typing import Any

import custom as own
import stored
import torch
import with_fa3 as fa3
import with_flashmla as flashmla
import with_pytorch as pytorch
from batch import FP8, Contender
from draws import Draw
from frontier import LATENT_PAGE
from listed import Listed
from row import Row
from step import PAGE_SIZE, Prefix, Step
from traffic import CONTEXT
from with_kiln import Kiln

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16, "fp8": FP8}
CACHES: dict[str, dict[str, Any]] = {
    "": {},
    "e4m3 cache": {"kv_dtype": FP8},
    "e5m2 cache": {"kv_dtype": torch.float8_e5m2},
    "e4m3fnuz cache": {"kv_dtype": torch.float8_e4m3fnuz},
    "FP8 by token": {"record": stored.FP8_PER_TOKEN},
    "INT8 by token": {"record": stored.INT8_PER_TOKEN},
    "NVFP4": {"record": stored.NVFP4},
    "V3.2 records": {"record": stored.DEEPSEEK_V32},
    "V4 records": {"record": stored.DEEPSEEK_V4},
}
KILNS_ALONE = {"softcap", "ALiBi", "sinks", "append", "FP8 result"}
"""The flags that change the result or the work, and that no peer is given."""


def row_of(name: str, call: Draw, device: str) -> Row:
    kiln = Kiln(
        call.topology,
        call.page_size,
        scheduled="schedule" in call.flags,
        mapped=call.mapped,
        num_splits=call.num_splits,
        batch_invariant="batch_invariant" in call.flags,
        lse="lse" in call.flags,
        layout=call.layout,
        scale_tensors="scale tensors" in call.flags,
        split_q="q_tail" in call.flags,
        indirect="table rows" in call.flags,
    )
    step = _step(call, device)
    return Row(name, step, kiln, _peers(call, step))


def _step(call: Draw, device: str) -> Step:
    page_size = call.page_size or PAGE_SIZE
    fields: dict[str, Any] = CACHES[call.cache] | {
        "latent" if call.latent else "v_dim": call.v_dim,
        "causal": call.causal,
        "left": call.left,
        "right": call.right,
        "softcap": 30.0 * ("softcap" in call.flags),
        "alibi": "ALiBi" in call.flags,
        "sinks": "sinks" in call.flags,
        "custom": _variant(call, device),
        "rotation": call.rope or "none",
        "raw_keys": call.topology != "paged",
        "appends": "append" in call.flags,
        "dtype": DTYPES[call.dtype],
        "out_dtype": FP8 if "FP8 result" in call.flags else None,
        "device": device,
        "capacity": CONTEXT * ("wide table" in call.flags),
        "page_size": page_size,
    }
    if "shared prefix" in call.flags:
        cached = min(kv - q for q, kv in zip(call.q_lens, call.kv_lens, strict=True))
        fields["prefixes"] = [Prefix(0, len(call.q_lens), 0, cached // page_size * page_size)]
    sizes = call.q_lens, call.kv_lens, call.heads, call.kv_heads, call.dim
    if call.entries:
        lists = {"entries": call.entries, "block": call.block, "list_heads": call.list_heads}
        lists["window"] = 128 * ("second pool" in call.flags)
        return Listed(*sizes, **fields | lists)
    return Step(*sizes, **fields)


def _variant(call: Draw, device: str) -> own.Custom | None:
    longest = max(call.kv_lens)
    match call.variant:
        case "documents by a bound":
            return own.documents(longest, device, bounded=True)
        case "documents by a mask":
            return own.documents(longest, device, bounded=False)
        case "prefix-LM":
            return own.prefix_lm(longest // 4)
        case "random blocks":
            return own.random_blocks(longest, call.mapped or 128, 0.25, device)
        case "relative bias":
            return own.relative_bias(call.heads, 128, device)
        case "tree":
            return own.tree(call.q_lens[0], longest, device)
    return None


def _peers(call: Draw, step: Step) -> dict[str, Contender]:
    peers: dict[str, Contender] = {}
    if call.cache or call.variant or call.entries or call.rope or KILNS_ALONE & {*call.flags}:
        return peers
    if step.device == "cpu":
        return {"SDPA": pytorch.flash} if pytorch.sdpa_runs(step) else peers
    if pytorch.sdpa_runs(step):
        peers["cuDNN"] = pytorch.cudnn
    is_mla = call.latent and (call.topology, call.dim, call.dtype) == ("paged", 576, "bf16")
    if is_mla or fa3.runs(step):
        peers["FA3"] = {"dense": fa3.dense, "varlen": fa3.varlen, "paged": fa3.paged}[call.topology]
    decodes = len(set(call.q_lens)) == 1 and call.kind in ("decode", "drafts")
    if is_mla and decodes and call.page_size == LATENT_PAGE and call.causal and call.left < 0:
        peers["FlashMLA"] = flashmla.dense
    return peers
