"""The peers that PyTorch brings: cuDNN, FlashAttention-2, FlexAttention and its CPU kernel."""

from collections.abc import Callable

import torch
from batch import FP8, Batch, Run
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

Operator = Callable[..., tuple[Tensor, ...]]

# Each row compiles `flex` anew, and by default the ninth would fail.
torch._dynamo.config.recompile_limit = 64


def heads_first(batch: Batch) -> list[Tensor]:
    views = [rows.transpose(1, 2) for rows in batch.dense()]
    # The CPU's kernel is much faster with the heads first in memory too.
    return [view.contiguous() for view in views] if batch.device == "cpu" else views


def sdpa_runs(batch: Batch) -> bool:
    """Whether `cudnn`, or on the CPU `flash`, takes the batch's sizes, types and mask."""
    aligned = not batch.causal or batch.q_lens[0] in (1, batch.kv_lens[0])
    if not batch.is_uniform or not aligned or batch.is_windowed or batch.dtype == FP8:
        return False
    if batch.device == "cpu":
        return batch.dim == batch.value_dim
    dims = batch.dim, batch.value_dim
    return batch.dtype.itemsize == 2 and all(dim % 8 == 0 and dim <= 256 for dim in dims)


def cudnn(batch: Batch) -> Run:
    return _sdpa(batch, SDPBackend.CUDNN_ATTENTION)


def flash(batch: Batch) -> Run:
    return _sdpa(batch, SDPBackend.FLASH_ATTENTION)


def _sdpa(batch: Batch, backend: SDPBackend) -> Run:
    q, k, v = heads_first(batch)
    causal = batch.causal and batch.q_lens[0] > 1

    def run() -> Tensor:
        with sdpa_kernel(backend):
            out = scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)
        return out.transpose(1, 2)

    return run


def cudnn_speculative(batch: Batch) -> Run:
    """A few queries after many keys.

    `is_causal` would align them with the first keys, so the mask is a bias. The heads of a group
    become rows of one head, so that the keys are read once.
    """
    q, k, v = batch.dense()
    tokens, keys, group = batch.q_lens[0], batch.kv_lens[0], batch.heads // batch.kv_heads
    q = torch.unflatten(q, 2, (-1, group)).transpose(1, 2).flatten(2, 3)
    k, v = k.transpose(1, 2), v.transpose(1, 2)
    hidden = q.new_full((tokens, keys), -torch.inf).triu(keys - tokens + 1)
    bias = hidden.repeat_interleave(group, 0)[None, None]

    def run() -> Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            out = scaled_dot_product_attention(q, k, v, bias)
        return torch.unflatten(out, 2, (tokens, group)).transpose(1, 2)

    return run


def flash_varlen(batch: Batch) -> Run:
    """The operator that `torch.nn.attention.varlen` calls."""
    forward: Operator = torch.ops.aten._flash_attention_forward
    offsets = batch.indices(batch.q_starts), batch.indices(batch.kv_starts)
    packing = *offsets, max(batch.q_lens), max(batch.kv_lens)
    return lambda: forward(batch.q, *batch.kv, *packing, 0.0, batch.causal, False)[0]


def flex(batch: Batch) -> Run:
    """Compiled for a batch's exact sizes, with a block mask that skips hidden tiles."""
    queries, keys, cap = batch.q_lens[0], batch.kv_lens[0], batch.softcap
    sinks = batch.sink_logits[:, None] if batch.sinks else None
    bias = batch.custom.bias if batch.custom else None

    def visible(sequence: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return batch.sees(query, key, keys - queries)

    def score(score: Tensor, sequence: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        if cap:
            score = cap * torch.tanh(score / cap)
        return score + bias(head, query + (keys - queries), key) if bias else score

    mask = create_block_mask(visible, None, None, queries, keys, batch.device)

    @torch.compile(dynamic=False, fullgraph=True)
    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        wanted = AuxRequest(lse=sinks is not None)
        out, extra = flex_attention(q, k, v, score, mask, enable_gqa=True, return_aux=wanted)
        if sinks is None or extra.lse is None:
            return out
        return (out * torch.sigmoid(extra.lse - sinks)[..., None]).to(out.dtype)

    q, k, v = heads_first(batch)
    return lambda: attend(q, k, v).transpose(1, 2)
