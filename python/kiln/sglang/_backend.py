"""The back end. SGLang writes its own cache, and Kiln reads that and SGLang's table in place.

A CUDA graph records all that a step needs, its schedules too, from the runner's static buffers. So
the host does nothing before a replay, but to copy a tree of drafts that lies in other memory.
"""

from typing import Any

import torch
from sglang.srt.layers.attention.base_attn_backend import AttentionBackend, SharedReadEnds
from sglang.srt.layers.attention.verify_mask import VerifyMask
from sglang.srt.layers.radix_attention import AttentionType
from sglang.srt.mem_cache.memory_pool import KVWriteLoc
from sglang.srt.mem_cache.swa_memory_pool import SWAKVPool
from sglang.srt.runtime_context import (
    get_exec,
    get_parallel,
    get_spec,
    max_speculative_num_draft_tokens,
)
from sglang.srt.speculative.eagle_utils import TreeMaskMode, default_tree_mask_mode
from torch import Tensor
from torch.nn.functional import pad

import kiln
from kiln.sglang import _images, _latent, _layers, _masks, _refusals
from kiln.sglang._caches import cache_of
from kiln.sglang._masks import Drafts, Reach
from kiln.sglang._step import Step, is_capturing, uniform_offsets


class KilnBackend(AttentionBackend):
    needs_cpu_seq_lens = False
    forward_metadata: Step

    def __init__(self, runner: Any) -> None:
        super().__init__()
        layers = _layers.find(runner.model)
        _refusals.check(runner, layers)

        # Models and workers read these, and some swap the pool.
        self.token_to_kv_pool = runner.token_to_kv_pool
        self.req_to_token_pool = runner.req_to_token_pool
        self.kv_index_translator = runner.kv_index_translator
        self.max_context_len = runner.model_config.context_len

        config, spec = runner.model_config, get_spec()
        # A decoder's tokens follow its encoder's, from the middle of a page.
        self._page_size = 1 if config.is_encoder_decoder else runner.page_size
        self._chunk = runner.attention_chunk_size if config.is_local_attention_model else 0
        self._cache = cache_of(runner, self._page_size)
        self._expanded = _latent.expanded_layers(runner.model)
        self._batch_invariant = get_exec().deterministic.enable_deterministic_inference

        self._verify_mask = None
        self._verifies_trees = False
        if spec.speculative_algorithm and not runner.is_draft_worker:
            is_ngram = runner.spec_algorithm.is_ngram()  # Its drafts branch at any breadth.
            self._verifies_trees = is_ngram or (spec.speculative_eagle_topk or 1) > 1
            # A batch may be padded to a multiple of twice the ranks.
            requests = len(self.req_to_token_pool.req_to_token) + 2 * get_parallel().attn_tp_size
            nodes = max_speculative_num_draft_tokens()
            buffer = torch.zeros(requests * nodes**2, dtype=torch.bool, device=runner.device)
            mode = TreeMaskMode.QLEN_ONLY
            self._verify_mask = VerifyMask(buffer, mode, requests, is_read=self._verifies_trees)

        if _images.attends_within_images(runner.model):
            _images.take_over_masks(runner.model)
        if runner.use_mla_backend:
            _latent.register(config.hf_text_config)
        self._load_kernels(runner, layers)

    # Once a step

    def init_forward_metadata_out_graph(self, forward_batch: Any, in_capture: bool = False) -> None:
        mode = forward_batch.forward_mode
        if mode.is_target_verify():
            if self._verifies_trees:
                self._copy_tree(forward_batch)
        elif in_capture and mode.is_extend():  # The prefill runner calls nothing else.
            self.init_forward_metadata_in_graph(forward_batch)

    def init_forward_metadata_in_graph(self, forward_batch: Any) -> None:
        self.forward_metadata = step = Step(
            table=self.req_to_token_pool.req_to_token[:, :: self._page_size],
            page_size=self._page_size,
            rows=forward_batch.req_pool_indices,
            lens=forward_batch.seq_lens,
            encoder_lens=forward_batch.encoder_lens,
            captured=is_capturing(forward_batch.seq_lens),
        )
        self._add_queries(step, forward_batch)

    def _add_queries(self, step: Step, batch: Any) -> None:
        if batch.forward_mode.is_decode_or_idle():
            return
        if not batch.forward_mode.is_target_verify():
            step.added, step.most_added = batch.extend_seq_lens, None
            step.offsets = pad(batch.extend_seq_lens.cumsum(0), (1, 0))
            return
        step.added = step.most_added = nodes = batch.spec_info.draft_token_num
        if layout := getattr(batch.spec_info, "ragged_verify_layout", None):
            step.added, step.offsets = layout.verify_lens, layout.qo_indptr_device
        else:
            step.offsets = uniform_offsets(step.lens, nodes)
        step.lens = step.lens + step.added
        if self._verifies_trees:
            step.drafts = _masks.tree(self._trees(len(step.lens), nodes))

    @property
    def verify_mask(self) -> Any:
        """EAGLE writes its trees straight into this, with no columns for the prefix."""
        return self._verify_mask

    def _trees(self, requests: int, nodes: int) -> Tensor:
        buffer: Tensor = self.verify_mask.buffer
        return buffer[: requests * nodes**2].view(requests, nodes, nodes)

    def _copy_tree(self, batch: Any) -> None:
        """From a worker's own mask, where on a GPU each row also has columns for the prefix."""
        mask, nodes = batch.spec_info.custom_mask, batch.spec_info.draft_token_num
        if mask.data_ptr() == self.verify_mask.buffer.data_ptr() or not len(mask):
            return
        prefix = batch.seq_lens[:, None, None]
        if default_tree_mask_mode() == TreeMaskMode.QLEN_ONLY:
            prefix = torch.zeros_like(prefix)
        node, width = torch.arange(nodes, device=mask.device), prefix + nodes
        index = ((width.cumsum(0) - width) * nodes + node[:, None] * width) + prefix + node
        # The mask has nothing for the requests that pad a batch.
        self._trees(len(prefix), nodes).copy_(mask[index.clamp(max=len(mask) - 1)])

    # Once a layer

    @torch.compiler.disable
    def forward_extend(
        self,
        q: Tensor,
        k: Tensor | None,
        v: Tensor | None,
        layer: Any,
        forward_batch: Any,
        save_kv_cache: bool = True,
        sinks: Tensor | None = None,
        return_lse: bool = False,
        q_rope: Tensor | None = None,
        k_rope: Tensor | None = None,
        **others: object,
    ) -> Tensor | tuple[Tensor, Tensor]:
        _refusals.check_arguments(others)
        if is_capturing(q) and not self.forward_metadata.captured:
            self.init_forward_metadata_in_graph(forward_batch)
        step, pool = self.forward_metadata, self.token_to_kv_pool
        if layer in self._expanded:
            return _latent.attend_expanded(q, k, v, layer, step.offsets, step.key_offsets)
        in_window_pool = isinstance(pool, SWAKVPool) and pool.layers_mapping[layer.layer_id][1]

        if save_kv_cache and k is not None:
            if in_window_pool and step.window_slots is None:
                step.window_slots = pool.translate_loc_from_full_to_swa(forward_batch.out_cache_loc)
            slots = KVWriteLoc.for_layer(forward_batch, layer, swa_loc=step.window_slots)
            self._cache.write(pool, layer, slots, k, v, k_rope)

        q, q_tail = _layers.queries(q, q_rope, layer)
        k, v, stored = self._cache.read(pool, layer)
        options = self._scores(layer, sinks) | stored | {"q_tail": q_tail}
        reach, cross = self._reach(layer), layer.is_cross_attention
        kind = reach, cross, in_window_pool, q.shape, v.shape[2:], layer.logit_cap, sinks is None
        if (plan := step.plans.get(kind)) is None:
            plan = step.window_keys(reach, len(q), pool) if in_window_pool else step.keys(cross)
            plan |= {"cu_seqlens_q": step.offsets, **_masks.options(reach, step.drafts, step.ahead)}
            plan["schedule"] = kiln.schedule(q, k, v, **plan, **options)
            step.plans[kind] = plan

        out = _layers.output(forward_batch, q, layer)
        result = kiln.attention_paged(q, k, v, **plan, **options, out=out, return_lse=return_lse)
        return (result[0].flatten(1), result[1]) if return_lse else result.flatten(1)

    forward_decode = forward_extend

    def _reach(self, layer: Any) -> Reach:
        if layer.is_cross_attention:
            return Reach(causal=False, window=-1, chunk=0)
        causal = layer.attn_type == AttentionType.DECODER
        return Reach(causal, layer.sliding_window_size, self._chunk if layer.use_irope else 0)

    def _scores(self, layer: Any, sinks: Tensor | None) -> dict[str, Any]:
        return {
            "scale": layer.scaling,
            "softcap": layer.logit_cap or 0.0,
            "sinks": sinks,
            "batch_invariant": self._batch_invariant,
        }

    # At start-up

    def _load_kernels(self, runner: Any, layers: dict[Any, Tensor | None]) -> None:
        """Plans an empty step of each form for each layer, which loads the kernel of its calls."""
        zero = torch.zeros(1, dtype=torch.int32, device=runner.device)
        forms = [(drafts, None) for drafts in self._forms_of_drafts(zero)]
        images = [(None, zero)] if _images.attends_within_images(runner.model) else []
        for layer, sinks in layers.items():
            if layer in self._expanded:
                _latent.load_expanded(layer, runner)
                continue
            q = zero.new_empty(1, layer.tp_q_head_num, layer.qk_head_dim, dtype=runner.dtype)
            k, v, stored = self._cache.example(self.token_to_kv_pool, layer)
            options = self._scores(layer, sinks) | stored
            for drafts, ahead in [*forms, *images]:
                masks = _masks.options(self._reach(layer), drafts, ahead)
                kiln.schedule(q, k, v, zero[None], zero, **masks, **options)

    def _forms_of_drafts(self, zero: Tensor) -> list[Drafts | None]:
        return [None, _masks.tree(self._trees(1, 1))] if self._verifies_trees else [None]

    # The rest of the graph runners' contract

    def shared_read_ends(self, fm: Any) -> Any:
        """Every layer reads the table, so the scheduler must not write it until the last has."""
        return SharedReadEnds.POST_REPLAY if fm.is_cuda_graph() else SharedReadEnds.UNKNOWN

    def init_cuda_graph_state(self, max_bs: int, max_num_tokens: int) -> None:
        """A step's tensors live in the pool of the graph that recorded them."""

    def get_cuda_graph_seq_len_fill_value(self) -> int:
        return 1

    def update_verify_buffers_to_fill_after_draft(
        self, spec_info: Any, cuda_graph_bs: int | None
    ) -> None:
        """Nothing is derived from a tree until the pass that verifies it."""
