"""The back ends of an EAGLE draft model, which SGLang takes from lists of its own."""

import math
from typing import Any

import torch
from sglang.srt.layers.attention.triton_backend import TritonAttnBackend
from sglang.srt.plugins.hook_registry import HookRegistry, HookType
from torch import Tensor

from kiln.sglang import _masks
from kiln.sglang._backend import KilnBackend
from kiln.sglang._masks import Drafts
from kiln.sglang._sparse import SparseBackend, SparseDraftBackends, is_sparse
from kiln.sglang._step import Step, uniform_offsets


def register() -> None:
    factory = "sglang.srt.speculative.draft_utils.DraftBackendFactory"
    HookRegistry.register(f"{factory}._create_backend", _offer, HookType.BEFORE)
    HookRegistry.apply_hooks()


def _offer(
    factory: Any, name: str, backends: dict[str, Any], error: str, stamps_children: bool = False
) -> None:
    """Adds Kiln to the `backends` that the factory is about to choose from."""
    create = _decode_backends if stamps_children else _extend_backend
    backends["kiln"] = lambda: ("kiln", create(factory, factory.draft_model_runner))


def _decode_backends(factory: Any, runner: Any) -> Any:
    drafts = factory.topk, factory.speculative_num_steps
    if is_sparse(runner):
        return SparseDraftBackends(runner, *drafts, **_seeding(factory))
    return DraftDecodeBackends(runner, *drafts)


def _extend_backend(factory: Any, runner: Any) -> Any:
    if is_sparse(runner):
        return SparseBackend(runner, **_seeding(factory))
    return DraftExtendBackend(runner)


def _seeding(factory: Any) -> dict[str, bool]:
    return {"seed_dsa_topk_from_draft_extend": factory.seed_dsa_topk_from_draft_extend}


@TritonAttnBackend.register
class DraftExtendBackend(KilnBackend):
    """SGLang captures this phase only for the classes that it lists, so it counts as Triton's."""


class DraftDecodeBackend(KilnBackend):
    """One of the steps that grow `topk` chains of drafts, each by one token."""

    def __init__(self, runner: Any, topk: int, steps: int, depth: int) -> None:
        self._topk, self._steps, self._depth = topk, steps, depth
        super().__init__(runner)

    def _add_queries(self, step: Step, batch: Any) -> None:
        step.offsets = uniform_offsets(step.lens, self._topk)
        step.added = step.most_added = self._depth + 1
        if self._topk > 1:
            # SGLang gives each chain whole pages, and starts it where the prefix ends in its last.
            size = self._page_size
            stride = (step.lens % size + self._steps + size - 1) // size * size
            step.drafts = _masks.branches(stride, self._depth)
            step.added += (self._topk - 1) * stride
            step.most_added += (self._topk - 1) * math.ceil((size - 1 + self._steps) / size) * size
        step.lens = step.lens + step.added

    def _forms_of_drafts(self, zero: Tensor) -> list[Drafts | None]:
        return [_masks.branches(zero.to(torch.int64), 0) if self._topk > 1 else None]


class DraftDecodeBackends:
    """A back end for each step but the last, which only samples."""

    needs_cpu_seq_lens = False
    forward_metadata = None

    def __init__(self, runner: Any, topk: int, steps: int) -> None:
        self.kv_index_translator = runner.kv_index_translator
        self.attn_backends = self.attn_backend_list = [
            DraftDecodeBackend(runner, topk, steps, depth) for depth in range(steps - 1)
        ]

    def init_forward_metadata_in_graph(self, forward_batch: Any) -> None:
        for backend in self.attn_backends:
            backend.init_forward_metadata_in_graph(forward_batch)

    init_forward_metadata = init_forward_metadata_in_graph

    def init_forward_metadata_out_graph(self, forward_batch: Any, in_capture: bool = False) -> None:
        """The graph has recorded all that there is to do."""

    def init_cuda_graph_state(self, max_bs: int, max_num_tokens: int) -> None:
        """As for `KilnBackend`, there is none."""
