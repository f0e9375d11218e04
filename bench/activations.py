"""What a real model's attention is given, which is far from N(0, 1)."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import torch
from batch import Batch
from results import BUILD, ROOT
from torch import Tensor

MODEL, LAYER, TOKENS, DIM = "HuggingFaceTB/SmolLM2-135M-Instruct", 15, 4096, 64


@dataclass
class Recorded(Batch):
    """Each sequence is the model's reading of this project's manual.

    A head that is wider than the model's repeats its columns, and has the same logits.
    """

    @cached_property
    def q(self) -> Tensor:
        return self._repeated(recording()[0].float() * (DIM / self.dim) ** 0.5)

    @cached_property
    def kv(self) -> tuple[Tensor, Tensor]:
        _, k, v = map(self._repeated, recording())
        return k, v

    def _repeated(self, rows: Tensor) -> Tensor:
        return rows.to(self.device).repeat(len(self.q_lens), 1, self.dim // DIM).to(self.dtype)


def recorded(count: int, dim: int = DIM, dtype: torch.dtype = torch.bfloat16) -> Batch:
    return Recorded([TOKENS] * count, [TOKENS] * count, heads=9, kv_heads=3, dim=dim, dtype=dtype)


@cache
def recording() -> list[Tensor]:
    """q, k and v. They are kept in the build tree, which can move to a machine that is offline."""
    file = BUILD / "activations.pt"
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
