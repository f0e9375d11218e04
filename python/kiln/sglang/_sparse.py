"""DeepSeek's sparse attention (DSA). SGLang's indexer chooses the keys, and Kiln attends to them.

The indexer works from the metadata of SGLang's own back end, so these classes keep all of that.
"""

from typing import Any

import torch
from sglang.srt.configs.model_config import is_deepseek_dsa
from sglang.srt.layers.attention.dsa_backend import (
    DeepseekSparseAttnBackend,
    DeepseekSparseAttnMultiStepBackend,
)
from torch import Tensor

import kiln
from kiln.sglang import _latent, _layers, _refusals
from kiln.sglang._caches import cache_of


def is_sparse(runner: Any) -> bool:
    return bool(is_deepseek_dsa(runner.model_config.hf_config))


class SparseBackend(DeepseekSparseAttnBackend):
    def __init__(self, runner: Any, **speculation: Any) -> None:
        layers = _layers.find(runner.model)
        _refusals.check(runner, layers)
        super().__init__(runner, **speculation)
        _refusals.refuse(
            {
                "--enable-hisparse": self.hisparse_coordinator is not None,
                "DSA without its fused top-k": not self.use_fused_topk,
            }
        )
        # For a kernel that it does not know, SGLang plans nothing, and lists slots of the pool.
        self.dsa_prefill_impl = self.dsa_decode_impl = "kiln"
        self.enable_auto_select_prefill_impl = False
        self._cache = cache_of(runner, page_size=1)
        self._expanded = _latent.expanded_layers(runner.model)
        self._batch_invariant = self.num_splits == 1
        # SGLang expands short prompts, if the batch allows, and passes no sinks then.
        if self._batch_invariant or any(sinks is not None for sinks in layers.values()):
            self.supports_mha_one_shot = False
        _latent.register(runner.model_config.hf_text_config)

        slots = torch.zeros(1, 1, dtype=torch.int32, device=runner.device)
        for layer, sinks in layers.items():
            if layer in self._expanded:
                _latent.load_expanded(layer, runner)
            else:
                q = slots.new_zeros(1, layer.tp_q_head_num, layer.qk_head_dim, dtype=runner.dtype)
                self._attend(q, layer, slots, sinks=sinks)

    @torch.compiler.disable
    def forward_extend(
        self,
        q: Tensor,
        k: Tensor | None,
        v: Tensor | None,
        layer: Any,
        forward_batch: Any,
        save_kv_cache: bool = True,
        q_rope: Tensor | None = None,
        k_rope: Tensor | None = None,
        topk_indices: Tensor | None = None,
        attn_sink: Tensor | None = None,
        **others: object,
    ) -> Tensor:
        _refusals.check_arguments(others)
        if layer in self._expanded:
            step = self.forward_metadata
            return _latent.attend_expanded(q, k, v, layer, step.cu_seqlens_q, step.cu_seqlens_k)
        if save_kv_cache and k is not None:
            slots = forward_batch.out_cache_loc
            self._cache.write(self.token_to_kv_pool, layer, slots, k, v, k_rope)
        q, q_tail = _layers.queries(q, q_rope, layer)
        slots = self._pad_topk_indices(topk_indices, len(q))
        out = _layers.output(forward_batch, q, layer)
        return self._attend(q, layer, slots, q_tail=q_tail, sinks=attn_sink, out=out)

    forward_decode = forward_extend

    def _attend(self, q: Tensor, layer: Any, slots: Tensor, **options: Any) -> Tensor:
        k, v, stored = self._cache.read(self.token_to_kv_pool, layer)
        options |= {"scale": layer.scaling, "batch_invariant": self._batch_invariant, **stored}
        out: Tensor = kiln.attention_paged(q, k, v, None, None, key_indices=slots, **options)
        return out.flatten(1)


class SparseDraftBackends(DeepseekSparseAttnMultiStepBackend):
    """A back end for each step of drafting but the last."""

    def __init__(self, runner: Any, topk: int, steps: int, **seeding: bool) -> None:
        super().__init__(runner, topk, steps, **seeding)
        self.attn_backends = [
            SparseBackend(
                runner, speculative_step_id=step, topk=topk, speculative_num_steps=steps, **seeding
            )
            for step in range(steps - 1)
        ]
