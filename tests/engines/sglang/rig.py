"""Drives the back end as SGLang's runners do, over its real pools and layers but with no model.

Every column of every request has a fixed random key and value. A step says which columns it writes,
and which each query sees and at what position, and its results are compared with float64.
"""

import os
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import torch
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool, ReqToTokenPool
from sglang.srt.mem_cache.swa_memory_pool import SWAKVPool
from sglang.srt.model_executor.forward_batch_info import ForwardBatch, ForwardMode
from sglang.srt.model_executor.forward_context import ForwardContext, forward_context
from sglang.srt.runtime_context import get_context, get_parallel
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm

import kiln
from kiln.sglang import create

# The shape of the tiny Gemma 2, whose kernels are compiled anyway.
HEADS, KV_HEADS, DIM, SOFTCAP, SCALE = 4, 2, 64, 8.0, 0.3
ROWS, COLUMNS = 4, 384
# Of the worst row: docs/semantics.md.
TOLERANCE = {torch.float32: 4e-5, torch.float16: 4e-3, torch.bfloat16: 2.4e-2}


@dataclass
class Query:
    column: int
    """Where its own key goes."""
    position: int
    sees: dict[int, int]
    """The position of each column that it sees, if the layer has no window or chunk."""


@dataclass
class Request:
    row: int
    length: int
    """Its entry of `seq_lens`."""
    queries: list[Query]
    encoder: int = 0


def chain(row, first, count, length=None, encoder=0):
    """Causal queries at the positions from `first`."""
    queries = [
        Query(encoder + at, at, {encoder + key: key for key in range(at + 1)})
        for at in range(first, first + count)
    ]
    return Request(row, first + count if length is None else length, queries, encoder)


class Rig:
    """`layers` are keywords of RadixAttention, and `flags` are the server's.

    With `padding`, steps go through a graph with that many more requests. Only a GPU can capture
    one: on a CPU its body runs again on the same static buffers.
    """

    def __init__(
        self, layers, *, device="cpu", padding=0, page_size=1, hnd=False, window_pool=(),
        dtype=torch.float32, kv_dtype=None, sinks=False, chunk=0, model=None, **flags,
    ):  # fmt: skip
        torch.manual_seed(0)
        get_context().override_server_args(**flags).install()
        get_parallel().override_permanently(attn_dcp_rank=0)
        self.device, self.padding, self.dtype, self.chunk = device, padding, dtype, chunk
        self.kv_dtype, self.graphs = kv_dtype or dtype, {}
        self.keys, self.values = self._tokens(len(layers))
        self.sinks = torch.randn(HEADS).to(device, dtype) if sinks else None
        self.layers = [self._layer(index, layer) for index, layer in enumerate(layers)]
        model = model or torch.nn.Module()
        model.sinks = self.sinks
        for layer in self.layers:
            model.add_module(f"attention{layer.layer_id}", layer)
            if self.kv_dtype.itemsize == 1:
                scales = torch.tensor([0.5, 0.25], device=device)
                layer.k_scale, layer.v_scale = (torch.nn.Parameter(s, False) for s in scales)

        requests = ReqToTokenPool(ROWS - 1, COLUMNS, device, enable_memory_saver=False)
        self.table = requests.req_to_token
        self.table[1:] = _shuffled_slots(page_size).view(-1, COLUMNS)
        self.runner = SimpleNamespace(
            model=model,
            device=device,
            dtype=dtype,
            kv_cache_dtype=self.kv_dtype,
            kv_cache_dtype_str="auto",
            page_size=page_size,
            attention_chunk_size=chunk,
            use_mla_backend=False,
            is_draft_worker=False,
            spec_algorithm=SpeculativeAlgorithm.from_string(flags.get("speculative_algorithm")),
            req_to_token_pool=requests,
            token_to_kv_pool=self._pool(page_size, hnd, window_pool),
            kv_index_translator=SimpleNamespace(is_translating=False),
            model_config=SimpleNamespace(
                hf_config=SimpleNamespace(),
                hf_text_config=SimpleNamespace(),
                context_len=COLUMNS,
                is_local_attention_model=chunk > 0,
                is_encoder_decoder=any(layer.is_cross_attention for layer in self.layers),
            ),
        )
        self.backend = self._backend()

    def _tokens(self, layers):
        return torch.randn(2, layers, ROWS, COLUMNS, KV_HEADS, DIM).to(self.dtype)

    def _layer(self, index, keywords):
        return RadixAttention(HEADS, DIM, SCALE, KV_HEADS, index, SOFTCAP, **keywords)

    def _backend(self):
        return create(self.runner)

    def _pool(self, page_size, hnd, windowed):
        os.environ["SGLANG_USE_HND_KVCACHE"] = str(int(hnd))
        size, count = (ROWS - 1) * COLUMNS, len(self.layers)
        shape = page_size, self.kv_dtype, KV_HEADS, DIM
        if not windowed:
            return MHATokenToKVPool(size, *shape, count, self.device, enable_memory_saver=False)
        full = [index for index in range(count) if index not in windowed]
        pool = SWAKVPool(size, size, *shape, list(windowed), full, self.device)
        slots = torch.cat([torch.arange(page_size), _shuffled_slots(page_size)])
        pool.register_mapping(slots.to(self.device))
        return pool

    def prefill(self, *lengths):
        self.step(ForwardMode.EXTEND, [chain(row, 0, n) for row, n in enumerate(lengths, 1)])

    def step(self, mode, requests, *, planner=None, backend=None, spec=None, before=None):
        """`planner` prepares the step for `backend`, and `before(batch)` is the model's part."""
        backend = backend or self.backend
        planner = planner or backend
        inputs = self._inputs(mode, requests)
        loaded = _loaded()
        if self.padding:
            outs = self._replay(mode, inputs, planner, backend, spec)
        else:
            batch = self._eager_batch(mode, inputs, spec)
            planner.init_forward_metadata(batch)
            if before:
                with forward_context(ForwardContext(attn_backend=backend)):
                    before(batch)
            outs = self._forward(backend, batch, inputs)
        assert _loaded() == loaded, "a kernel was loaded after start-up"
        for layer, out in zip(self.layers, outs, strict=True):
            assert out.isfinite().all()
            self._compare(layer, requests, inputs["q"].cpu(), out.cpu())
        return outs

    def _inputs(self, mode, requests):
        """A request that pads has row 0, and writes slot 0."""
        pad, width = self.padding, len(requests[0].queries)
        length, width = (0, 0) if mode == ForwardMode.EXTEND else (1, width)
        own = [(r.row, q.column) for r in requests for q in r.queries]
        rows, columns = torch.tensor(own + [(0, 0)] * pad * (width or 3)).T
        fresh = [
            (r.row, c) for r in requests if r.queries[0].position == 0 for c in range(r.encoder)
        ]
        encoder_rows, encoder_columns = torch.tensor(fresh, dtype=torch.int64).view(-1, 2).T
        inputs = {
            "q": torch.randn(len(rows), HEADS * self.keys.shape[-1]).to(self.dtype),
            "req_pool_indices": torch.tensor([r.row for r in requests] + [0] * pad),
            "seq_lens": torch.tensor([r.length for r in requests] + [length] * pad),
            "extend_seq_lens": torch.tensor(
                [len(r.queries) for r in requests] + [width] * pad
            ).int(),
            "out_cache_loc": self.table[rows, columns].long(),
            "encoder_out_cache_loc": self.table[encoder_rows, encoder_columns].long(),
        }
        if self.runner.model_config.is_encoder_decoder:
            inputs["encoder_lens"] = torch.tensor([r.encoder for r in requests] + [0] * pad)
        for index, layer in enumerate(self.layers):
            at = (encoder_rows, encoder_columns) if layer.is_cross_attention else (rows, columns)
            inputs[f"k{index}"], inputs[f"v{index}"] = self.keys[index][at], self.values[index][at]
        return {name: tensor.to(self.device) for name, tensor in inputs.items()}

    def _eager_batch(self, mode, inputs, spec):
        return _batch(mode, inputs, spec)

    def _forward(self, backend, batch, inputs):
        outs = []
        for index, layer in enumerate(self.layers):
            k, v = (inputs[f"{name}{index}"] for name in "kv")
            k, v = (k.clone(), v.clone()) if len(k) else (None, None)  # FP8 scales them in place.
            outs.append(backend.forward(inputs["q"], k, v, layer, batch, sinks=self.sinks))
        return outs

    def _replay(self, mode, inputs, planner, backend, spec):
        key = mode, backend, *(tensor.shape for tensor in inputs.values())
        if key not in self.graphs:
            self.graphs[key] = self._capture(mode, inputs, planner, backend, spec)
        static, replay = self.graphs[key]
        for name, tensor in inputs.items():
            static[name].copy_(tensor)
        planner.init_forward_metadata_out_graph(_batch(mode, static, spec))
        return replay()

    def _capture(self, mode, inputs, planner, backend, spec):
        """On a batch that is all padding."""
        static = {name: torch.zeros_like(tensor) for name, tensor in inputs.items()}
        static["seq_lens"].fill_(self.backend.get_cuda_graph_seq_len_fill_value())
        static["extend_seq_lens"].fill_(1)
        batch = _batch(mode, static, spec)

        def body():
            if mode != ForwardMode.EXTEND:
                planner.init_forward_metadata_in_graph(batch)
            return self._forward(backend, batch, static)

        planner.init_cuda_graph_state(len(static["seq_lens"]), len(static["q"]))
        planner.init_forward_metadata_out_graph(batch, in_capture=True)
        body()
        if self.device == "cpu":
            after_warm_up = backend.forward_metadata

            def replay():
                backend.forward_metadata = after_warm_up
                with mock.patch("kiln.sglang._backend.is_capturing", return_value=True):
                    return body()

            return static, replay

        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            outs = body()
        return static, lambda: graph.replay() or outs

    def _compare(self, layer, requests, q, out):
        pairs = [(request, query) for request in requests for query in request.queries]
        keys, values = self._stored(layer)
        for index, (request, query) in enumerate(pairs):
            columns = self._seen(layer, request, query)
            k, v = (
                tensor[request.row, columns].repeat_interleave(HEADS // layer.tp_k_head_num, 1)
                for tensor in (keys, values)
            )
            scores = (
                torch.einsum("hd,nhd->hn", q[index].view(HEADS, -1).double(), k) * layer.scaling
            )
            if cap := layer.logit_cap:
                scores = cap * torch.tanh(scores / cap)
            if self.sinks is not None:
                scores = torch.cat([scores, self.sinks.cpu().double()[:, None]], 1)
            weights = scores.softmax(1)[:, : len(columns)]
            expected = torch.einsum("hn,nhd->hd", weights, v).flatten()
            error = (out[index] - expected).norm()
            assert error <= TOLERANCE[self.dtype] * expected.norm(), (
                f"layer {layer.layer_id}, row {request.row}, column {query.column}: {error}"
            )

    def _stored(self, layer):
        for tensor, scale in (self.keys, layer.k_scale), (self.values, layer.v_scale):
            scale = 1 if scale is None else scale.item()
            yield (tensor[layer.layer_id] / scale).to(self.kv_dtype).double() * scale

    def _seen(self, layer, request, query):
        if layer.is_cross_attention:
            return list(range(request.encoder))
        sees, at, window = query.sees, query.position, layer.sliding_window_size
        if layer.attn_type.value != "decoder":
            reach = window if window >= 0 else COLUMNS
            return [key for key in range(request.length) if abs(key - at) <= reach]
        first = at - window if window >= 0 else 0
        if layer.use_irope:
            first = at - at % self.chunk
        return [column for column, position in sees.items() if position >= first]


def _shuffled_slots(page_size):
    """Page 0 is for padding."""
    order = torch.randperm((ROWS - 1) * COLUMNS // page_size) + 1
    return (order[:, None] * page_size + torch.arange(page_size)).flatten()


def _batch(mode, inputs, spec):
    fields = {name: tensor for name, tensor in inputs.items() if len(name) > 2}
    return ForwardBatch(
        mode, len(inputs["seq_lens"]), input_ids=None, seq_lens_sum=None, spec_info=spec, **fields
    )


def _loaded():
    return kiln.stats()["compiles"] + kiln.stats()["disk_hits"]
