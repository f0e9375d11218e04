"""Stands in for the indexer of DeepSeek V3.2, which chooses each query's keys: vLLM's needs a GPU.

It has the model's weights and fills vLLM's buffer of lists, but keeps its own keys, in fp32.
"""

import torch
from vllm.forward_context import get_forward_context
from vllm.model_executor.models import deepseek_v2

SLOTS = 1 << 14


def choose_keys(self, hidden_states, low_rank_q, positions, rotary_emb):
    steps = get_forward_context().attn_metadata
    if steps is None:
        return
    q = self.wq_b(low_rank_q)[0].view(-1, self.n_head, self.head_dim)
    k, weights = self.wk_weights_proj(hidden_states)[0].tensor_split([self.head_dim], -1)
    k, rope = self.k_norm(k)[:, None], self.rope_dim
    q[..., :rope], k[..., :rope] = rotary_emb(positions, q[..., :rope], k[..., :rope])

    name = self.prefix.replace("indexer", "attn")
    step, page = steps[name], self.vllm_config.cache_config.block_size
    if not hasattr(self, "keys"):
        self.keys = torch.zeros(SLOTS, self.head_dim)
    self.keys[step.slot_mapping] = k[: step.num_actual_tokens, 0].float()
    self.topk_indices_buffer.fill_(-1)
    for t, b in enumerate(torch.repeat_interleave(step.query_start_loc.diff())):
        seen = torch.arange(positions[t] + 1)
        keys = self.keys[step.block_table[b, seen // page] * page + seen % page]
        scores = weights[t].float() @ (q[t].float() @ keys.T).relu()
        chosen = scores.topk(min(self.topk_tokens, len(seen))).indices
        self.topk_indices_buffer[t, : len(chosen)] = chosen


def install():
    deepseek_v2.Indexer.forward = choose_keys
    deepseek_v2.DeepseekV32IndexerCache.get_kv_cache_spec = lambda *_: None
