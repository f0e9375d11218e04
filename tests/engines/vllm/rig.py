"""vLLM's own attention layers on Kiln, with a stand-in for the model runner around them."""

from types import SimpleNamespace

import numpy as np
import torch
from vllm.config import set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention, MLAAttention
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.kv_cache_interface import EncoderOnlyAttentionSpec, KVCacheLayout

HEADS, KV_HEADS, DIM = 4, 2, 64
RANK, NOPE, ROPE, V_DIM = 512, 32, 64, 32
SEQUENCES, TOKENS, LONGEST = 6, 96, 384


class Rig:
    """Each of `layers` is a dict of keywords, and they share a block table.

    Like the runner, it keeps every input in a buffer that never moves. Each sequence has the same
    q, k and v in all layers, which are drawn here for all its positions.
    """

    def __init__(self, config, *layers, kind=Attention, layout=KVCacheLayout.LBNHC, device="cpu"):
        self.config, self.device = config, torch.device(device)
        dtype, self.page = config.model_config.dtype, config.cache_config.block_size
        config.cache_config.kv_cache_layout = layout.name
        with set_current_vllm_config(config), set_default_torch_dtype(dtype), self.device:
            self.layers = {
                f"layers.{i}": self._layer(kind, prefix=f"layers.{i}", **more)
                for i, more in enumerate(layers)
            }
        first = self.layers["layers.0"]
        spec = first.get_kv_cache_spec(config) or EncoderOnlyAttentionSpec(
            block_size=self.page, num_kv_heads=KV_HEADS, head_size=DIM, dtype=dtype
        )
        backend = first.get_attn_backend()
        self.spec = backend.customize_spec(spec)
        with set_current_vllm_config(config):
            builder = backend.get_builder_cls()
            self.builder = builder(self.spec, list(self.layers), config, self.device)

        torch.manual_seed(0)
        width = -(-LONGEST // self.page)
        shapes = self._shapes(first)
        self.q, self.k, self.v = (torch.randn(SEQUENCES, LONGEST, *s).to(dtype) for s in shapes)
        self.inputs = [self._zeros(TOKENS, *shape, dtype=dtype) for shape in shapes]
        self.pages = torch.randperm(SEQUENCES * width, dtype=torch.int32).view(SEQUENCES, width) + 1
        self.table, self.slots = self._zeros(SEQUENCES, width), self._zeros(TOKENS).long()
        self.offsets, self.lengths = self._zeros(SEQUENCES + 1), self._zeros(SEQUENCES)

        record = self.spec.state_content_size_bytes // self.spec.dtype.itemsize
        sizes = len(layers), self.pages.numel() + 1, self.spec.num_heads, self.page, record
        pool = self._zeros(*(sizes[axis] for axis in layout.value), dtype=self.spec.dtype)
        caches = dict(zip(self.layers, pool.permute(*np.argsort(layout.value)), strict=True))
        for name, layer in self.layers.items():
            layer.bind_kv_cache(caches[getattr(layer, "kv_sharing_target_layer_name", 0) or name])
            layer.use_direct_call = True  # The CPU platform's operators take no GPU tensors.

    def _layer(self, kind, **keywords):
        cache_config = self.config.cache_config
        return kind(
            HEADS, DIM, DIM**-0.5, num_kv_heads=KV_HEADS, cache_config=cache_config, **keywords
        )

    def _shapes(self, layer):
        return (HEADS, DIM), (KV_HEADS, DIM), (KV_HEADS, layer.head_size_v)

    def _zeros(self, *shape, dtype=torch.int32):
        return torch.zeros(shape, dtype=dtype, device=self.device)

    def share_prefix(self, tokens):
        """Has every sequence begin as the first does, in the same pages."""
        self.pages[:, : tokens // self.page] = self.pages[0, : tokens // self.page]
        for tensor in (self.k, self.v):
            tensor[:, :tokens] = tensor[0, :tokens]

    def prepare(self, spans, padded=False, **fields):
        """Sequence b is to run from position `spans[b][0]` up to `spans[b][1]`."""
        rows = [(b, at) for b, span in enumerate(spans) for at in range(*span)]
        b, at = torch.tensor(rows).T
        batch, tokens = (SEQUENCES, TOKENS) if padded else (len(spans), len(rows))
        starts, ends = torch.tensor(spans + [(0, 0)] * (SEQUENCES - len(spans))).T
        offsets = torch.cat([torch.zeros(1), (ends - starts).cumsum(0)]).int()

        for buffer, values in zip(self.inputs, (self.q, self.k, self.v), strict=True):
            buffer.fill_(torch.nan)[: len(rows)] = values[b, at]
        self.slots.fill_(-1)[: len(rows)] = (
            self.pages[b, at // self.page] * self.page + at % self.page
        )
        self.table.zero_()[: len(spans)] = self.pages[: len(spans)]
        self.offsets.copy_(offsets)
        self.lengths.copy_(ends)
        common = CommonAttentionMetadata(
            query_start_loc=self.offsets[: batch + 1],
            query_start_loc_cpu=offsets[: batch + 1],
            seq_lens=self.lengths[:batch],
            seq_lens_cpu_upper_bound=ends[:batch],
            num_reqs=batch,
            num_actual_tokens=tokens,
            max_query_len=int((ends - starts).max()),
            max_seq_len=int(ends.max()),
            block_table_tensor=self.table[:batch],
            slot_mapping=self.slots[:tokens],
            **fields,
        )
        return self.builder.build(0, common)

    def context(self, metadata):
        return set_forward_context(
            dict.fromkeys(self.layers, metadata),
            self.config,
            slot_mapping=dict.fromkeys(self.layers, metadata.slot_mapping),
        )

    def forward(self, metadata, *inputs):
        """Each layer's output, with the padding that the inputs have."""
        with self.context(metadata):
            outputs = [self._call(layer, *inputs or self.inputs) for layer in self.layers.values()]
        return [output.view(TOKENS, HEADS, -1) for output in outputs]

    def _call(self, layer, *inputs):
        return layer(*inputs)

    def step(self, spans, **fields):
        return self.forward(self.prepare(spans, **fields))


class _Expansion(torch.nn.Linear):
    """Stands in for `kv_b_proj`. Each output is one of the inputs, so it adds no rounding."""

    quant_method = None

    def __init__(self):
        super().__init__(RANK, HEADS * (NOPE + V_DIM), bias=False)
        self.columns = torch.arange(self.out_features, device="cpu") * 37 % RANK
        self.weight.requires_grad_(False).copy_(torch.eye(RANK)[self.columns])

    def forward(self, latent):
        return super().forward(latent), None


class LatentRig(Rig):
    """Of `MLAAttention` layers. `k` holds the latents, and `v` the keys' rotated columns."""

    def __init__(self, *arguments, rope=ROPE, **options):
        self.rope = rope
        super().__init__(*arguments, kind=MLAAttention, **options)

    def _layer(self, kind, **keywords):
        dims = NOPE, self.rope, V_DIM, None, RANK
        scale, cache_config = (NOPE + self.rope) ** -0.5, self.config.cache_config
        layer = kind(HEADS, scale, *dims, _Expansion(), cache_config=cache_config, **keywords)
        layer.process_weights_after_loading(self.config.model_config.dtype)
        return layer

    def _shapes(self, layer):
        return (HEADS, NOPE + self.rope), (RANK,), (1, self.rope)

    def _call(self, layer, *inputs):
        return layer(*inputs, output_shape=(TOKENS, HEADS * V_DIM))

    def expanded(self):
        """The q, k and v of ordinary attention that gives the same result."""
        columns = self.layers["layers.0"].kv_b_proj.columns
        k, v = self.k[..., columns].unflatten(-1, (HEADS, -1)).split([NOPE, V_DIM], -1)
        k = torch.cat([k, self.v.expand(-1, -1, HEADS, -1)], -1)
        return SimpleNamespace(q=self.q, k=k, v=v)
