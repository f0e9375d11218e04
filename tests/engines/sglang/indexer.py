"""Lets SGLang serve a DSA model on a CPU, where it has no indexer and asks for a GPU's version."""

from unittest import mock

import torch
from sglang.srt.environ import envs
from sglang.srt.layers.attention.dsa.dsa_indexer import Indexer
from sglang.srt.layers.attention.dsa.dsa_topk_backend import TopkTransformMethod
from sglang.srt.layers.attention.dsa_backend import DeepseekSparseAttnBackend
from sglang.srt.model_executor.forward_context import get_attn_backend, get_token_to_kv_pool


def pose_as_hopper():
    mock.patch("torch.cuda.get_device_capability", return_value=(9, 0)).start()
    mock.patch("sglang.srt.utils.get_device_sm", return_value=90).start()
    envs.SGLANG_OPT_USE_TOPK_V2.set(False)  # Its plan is a CUDA kernel.


def install():
    pose_as_hopper()
    Indexer.forward = choose_slots
    DeepseekSparseAttnBackend.set_dsa_prefill_impl = expand_short_prompts
    # It would allow only bf16 and FP8.
    mock.patch("sglang.srt.arg_groups.model_hook._dsa_kv_cache_dtype_default", keep).start()


def expand_short_prompts(backend, forward_batch):
    """As SGLang does for a bf16 or FP8 pool, but for prefixes, which a GPU must gather."""
    backend.use_mha = (
        forward_batch.forward_mode.is_extend()
        and not any(forward_batch.extend_prefix_lens_cpu)
        and max(forward_batch.seq_lens_cpu) <= backend.dsa_index_topk
    )


def keep(view):
    return {}


def choose_slots(indexer, x, q_lora, positions, forward_batch, layer_id, return_indices=True):
    """In fp32, from the model's weights and the back end's metadata."""
    q = indexer.wq_b(q_lora)[0].unflatten(1, (indexer.n_heads, -1))
    k = indexer.k_norm(indexer.wk(x)[0])[:, None]
    turned = ..., slice(indexer.rope_head_dim)
    q[turned], k[turned] = indexer.rotary_emb(positions, q[turned].clone(), k[turned].clone())
    if not hasattr(indexer, "keys"):
        pool = get_token_to_kv_pool()
        indexer.keys = k.new_zeros(pool.size + pool.page_size, k.shape[2])
    indexer.keys[forward_batch.out_cache_loc] = k[:, 0]
    if not return_indices:
        return None

    metadata = get_attn_backend().get_indexer_metadata(layer_id, forward_batch)
    # With these, SGLang's own top-k gives slots too.
    assert metadata.topk_transform_method == TopkTransformMethod.PAGED
    assert not metadata.force_unfused_topk
    counts = torch.tensor(metadata.get_dsa_extend_len_cpu())
    tables = metadata.get_page_table_1().repeat_interleave(counts, 0)
    weights = x @ indexer.weights_proj.weight.float().T
    chosen = torch.full((len(q), indexer.index_topk), -1, dtype=torch.int32)
    for row, length in enumerate(metadata.get_seqlens_expanded()):
        slots = tables[row, :length]
        scores = weights[row] @ (q[row] @ indexer.keys[slots].T).relu()
        best = scores.argsort(descending=True)[: indexer.index_topk]
        chosen[row, : len(best)] = slots[best]
    return chosen
