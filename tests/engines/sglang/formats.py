"""Rigs for the latent, sparse and quantised pools. SGLang's code both writes and decodes them."""

import random
from types import SimpleNamespace
from unittest import mock

import torch
from indexer import pose_as_hopper
from rig import COLUMNS, DIM, HEADS, KV_HEADS, ROWS, Rig
from sglang.kernels.ops.attention.dsa.dequant_k_cache import dequantize_k_cache
from sglang.srt.environ import envs
from sglang.srt.layers.quantization import fp4_kv_cache_quant_method as recipes
from sglang.srt.layers.quantization import kvfp4_tensor
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.mem_cache import memory_pool
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import get_parallel

SLOTS = (ROWS - 1) * COLUMNS
FP4 = torch.float4_e2m1fn_x2


def decoded(rig, pool, written):
    """`pool [slots, H, D]` by request and column. What has been written must be near `written`."""
    stored = pool[rig.table.long()].double().cpu()
    stored[0] = 0  # Padding.
    used = stored.flatten(2).any(2)
    error = (stored - written)[used].norm() / written[used].double().norm()
    assert error < (0.2 if rig.kv_dtype == FP4 else 0.07), error
    return stored


class Fp4(Rig):
    recipe = "fp4_mx_block16"

    def _pool(self, page_size, hnd, windowed):
        count = len(self.layers)
        self.method = recipes.get_kv_cache_quant_method(
            self.recipe, num_layers=count, device=self.device, page_size=page_size
        )
        self.method.configure_attention_backends("kiln", "kiln")
        shape = SLOTS, page_size, FP4, KV_HEADS, DIM, count
        return memory_pool.MHATokenToKVPool(*shape, self.device, False, quant_method=self.method)

    def _stored(self, layer):
        buffers = self._decode(layer.layer_id)
        for buffer, tokens in zip(buffers, (self.keys, self.values), strict=True):
            yield decoded(self, buffer, tokens[layer.layer_id])

    def _decode(self, index):
        return self.runner.token_to_kv_pool.get_kv_buffer(index)


class Nvfp4(Fp4):
    """SGLang quantises with FlashInfer, so here PyTorch stands in for that."""

    recipe = "nvfp4"

    def _pool(self, *arguments):
        load_plugins()
        mock.patch.object(kvfp4_tensor.NVFP4KVQuantizeUtil, "quantize", self._quantise).start()
        hopper = SimpleNamespace(is_sm90=True, is_sm100=False, is_sm120=False)
        mock.patch.object(kvfp4_tensor, "get_platform", return_value=hopper).start()
        pool = super()._pool(*arguments)
        modules = [SimpleNamespace(attn=layer) for layer in self.layers]
        self.method.load_scales_from_model(SimpleNamespace(layers=modules))
        return pool

    @staticmethod
    def _quantise(tensor, scale):
        groups = tensor.float().unflatten(2, (-1, 16)) / scale
        scales = (groups.abs().amax(3, keepdim=True) / 6).to(torch.float8_e4m3fn)
        values = groups.new_tensor(kvfp4_tensor.E2M1_VALUES)
        codes = ((groups / scales.float()).flatten(2)[..., None] - values).abs().argmin(3).byte()
        return codes[..., ::2] | codes[..., 1::2] << 4, scales[..., 0], scale

    def _decode(self, index):
        k, v, k_scales, v_scales = self.runner.token_to_kv_pool.get_raw_kv_buffer(index)
        decode, layer = kvfp4_tensor.NVFP4KVQuantizeUtil.dequantize, self.layers[index]
        yield decode(k, k_scales.flatten(1), layer.k_scale, torch.float32)
        yield decode(v, v_scales.flatten(1), layer.v_scale, torch.float32)


class Latent(Rig):
    """The layers pass queries and keys in two parts, and whole, by turns."""

    def __init__(self, *arguments, rank=128, rope=16, **keywords):
        self.rank, self.rope = rank, rope
        super().__init__(*arguments, **keywords)

    def _tokens(self, layers):
        keys = torch.randn(layers, ROWS, COLUMNS, 1, self.rank + self.rope).to(self.dtype)
        return keys, keys[..., : self.rank]

    def _layer(self, index, keywords):
        dim = self.rank + self.rope
        return RadixAttention(HEADS, dim, dim**-0.5, 1, index, v_head_dim=self.rank, **keywords)

    def _pool(self, page_size, hnd, windowed):
        is_fp4 = self.kv_dtype == FP4
        pool = memory_pool.MLATokenToKVPoolFP4 if is_fp4 else memory_pool.MLATokenToKVPool
        shape = SLOTS, page_size, self.kv_dtype, self.rank, self.rope, len(self.layers)
        return pool(*shape, self.device, enable_memory_saver=False)

    def _backend(self):
        self.runner.use_mla_backend = True
        return super()._backend()

    def _forward(self, backend, batch, inputs, **keywords):
        outs = []
        for index, layer in enumerate(self.layers):
            q, k, v = (
                inputs["q"].unflatten(1, (HEADS, -1)),
                inputs[f"k{index}"],
                inputs[f"v{index}"],
            )
            tails = {}
            if index % 2 == 0:
                q, tails["q_rope"] = q.tensor_split([self.rank], -1)
                q = q.transpose(0, 1).contiguous().transpose(0, 1)  # As the model's, by head.
                k, tails["k_rope"] = v.contiguous(), k[..., self.rank :]
            outs.append(backend.forward(q, k, v, layer, batch, **tails, **keywords))
        return outs

    def _stored(self, layer):
        keys = decoded(self, self._decode(layer.layer_id), self.keys[layer.layer_id])
        return keys, keys[..., : self.rank]

    def _decode(self, index):
        return self.runner.token_to_kv_pool.get_key_buffer(index).float()


class Sparse(Latent):
    TOP = 16

    def __init__(self, *arguments, packed=False, rank=512, rope=64, **keywords):
        self.width = rank + rank // 32 + 2 * rope if packed else rank + rope
        super().__init__(*arguments, rank=rank, rope=rope, page_size=64, **keywords)

    def _pool(self, page_size, hnd, windowed):
        shape = SLOTS, page_size, self.rank, self.kv_dtype, self.rope, len(self.layers)
        return memory_pool.DSATokenToKVPool(*shape, self.device, 128, False, self.width)

    def _backend(self):
        if self.device == "cpu":
            pose_as_hopper()
        envs.SGLANG_DSA_PREFILL_DENSE_ATTN_KV_LEN_THRESHOLD.set(self.TOP)  # As the server does.
        self.rank_0 = get_parallel().override(attn_dcp_rank=0, attn_tp_rank=0)
        self.rank_0.__enter__()  # For the rest of the process.
        self.runner.hisparse_coordinator, self.runner.max_running_requests = None, ROWS
        vars(self.runner.model_config).update(
            hf_config=SimpleNamespace(
                architectures=["DeepseekV32ForCausalLM"], index_topk=self.TOP
            ),
            num_attention_heads=HEADS,
            qk_nope_head_dim=128,
            kv_lora_rank=self.rank,
            qk_rope_head_dim=self.rope,
        )
        return super()._backend()

    def _inputs(self, mode, requests):
        inputs, pick = super()._inputs(mode, requests), random.Random(0).sample
        self.slots = torch.full((len(inputs["q"]), self.TOP), -1, device=self.device).int()
        for index, (row, query) in enumerate((r.row, q) for r in requests for q in r.queries):
            query.sees = dict(pick(list(query.sees.items()), min(self.TOP, len(query.sees))))
            self.slots[index, : len(query.sees)] = self.table[row, list(query.sees)]
        return inputs

    def _eager_batch(self, mode, inputs, spec):
        """SGLang's metadata needs the lengths on the host too."""
        batch = super()._eager_batch(mode, inputs, spec)
        batch.seq_lens_cpu, batch.extend_num_tokens = batch.seq_lens.cpu(), len(inputs["q"])
        batch.seq_lens_sum = int(batch.seq_lens_cpu.sum())
        batch.extend_prefix_lens = batch.seq_lens - batch.extend_seq_lens
        batch.extend_prefix_lens_cpu = batch.extend_prefix_lens.tolist()
        batch.extend_seq_lens_cpu = batch.extend_seq_lens.tolist()
        return batch

    def _forward(self, backend, batch, inputs):
        return super()._forward(
            backend, batch, inputs, topk_indices=self.slots, attn_sink=self.sinks
        )

    def _decode(self, index):
        pool = self.runner.token_to_kv_pool
        if not pool.dsa_kv_cache_store_fp8:
            return super()._decode(index)
        return dequantize_k_cache(pool.get_key_buffer(index)[:, None])[:, 0]


RIGS = {"heads": Rig, "fp4": Fp4, "nvfp4": Nvfp4, "latent": Latent, "sparse": Sparse}
