"""What a real model's attention is given, which is far from N(0, 1)."""

import os
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
from batch import Batch
from results import ROOT
from torch import Tensor

MODEL, LAYER, TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", 15, 4096


@dataclass
class Recorded(Batch):
    """Each sequence is the model's reading of this project's manual."""

    @cached_property
    def q(self) -> Tensor:
        return self._repeated(recording()[0])

    @cached_property
    def kv(self) -> tuple[Tensor, Tensor]:
        _, k, v = map(self._repeated, recording())
        return k, v

    def _repeated(self, rows: Tensor) -> Tensor:
        return rows.to(self.device, self.dtype).repeat(len(self.q_lens), 1, 1)


def recorded(count: int) -> Batch:
    return Recorded([TOKENS] * count, [TOKENS] * count, heads=9, kv_heads=3, dim=64)


@cache
def recording() -> list[Tensor]:
    """q, k and v. They are kept in the build tree, which can move to a machine that is offline."""
    file = Path(os.environ.get("KILN_BUILD_DIR", ROOT / "build")) / "activations.pt"
    if not file.exists():
        torch.save(_record(), file)
    return list(torch.load(file))


def _record() -> list[Tensor]:
    from transformers import AttentionInterface, AutoModel, AutoTokenizer

    seen: list[Tensor] = []

    def attend(layer: Any, q: Tensor, k: Tensor, v: Tensor, *_: Any, **__: Any) -> Any:
        seen[:] = [rows[0].transpose(0, 1).bfloat16().contiguous() for rows in (q, k, v)]
        attention = torch.nn.functional.scaled_dot_product_attention
        return attention(q, k, v, is_causal=True, enable_gqa=True).transpose(1, 2), None

    AttentionInterface.register("recording", attend)
    model = AutoModel.from_pretrained(MODEL, attn_implementation="recording", dtype=torch.float32)
    del model.layers[LAYER + 1 :]
    text = "".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md")))
    tokens = AutoTokenizer.from_pretrained(MODEL)(text, truncation=True, max_length=TOKENS)
    with torch.no_grad():
        model(torch.tensor([tokens.input_ids]))
    return seen
