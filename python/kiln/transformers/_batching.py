"""Joins transformers' continuous batching, which has no interface for that.

It gives a block table only to FlashAttention's decodes, and gathers a copy of the cache for any
other step. For a model on Kiln, its inputs are made by a subclass that adds a table to every step.
Every hook here leaves other models as they were.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.generation import continuous_batching
from transformers.generation.continuous_batching import initialization
from transformers.generation.continuous_batching.input_outputs import ContinuousBatchingIOs

from kiln._error import Error
from kiln.transformers import _models, _pages
from kiln.transformers._step import Step

_NARROWEST_TABLE = 32


@functools.cache
def take_part() -> None:
    # The manager would refuse Kiln, or put FlashAttention in its place.
    manager = continuous_batching.ContinuousBatchingManager
    _unless(manager, "switch_to_cb_friendly_attn", lambda _, model, *__, **___: _ours(model.config))

    # With a block table, decodes have no limit on the sum of their lengths. The stock check also
    # refuses the kinds of layer that transformers cannot batch, so any other model still meets it.
    for name in "ensure_block_table_is_available", "ensure_decode_fast_path_is_available":
        _unless(initialization, name, lambda config, *_: _ours(config) and _all_full(config))

    # With no version, these ask whether attention does without a mask. If so they set no memory
    # aside for one, and default to CUDA graphs and asynchronous batching.
    for module in initialization, continuous_batching.cache:
        _unless(module, "is_flash_attention_requested", _needs_no_mask)
    _keep_graphs_off_the_cpu(manager)

    def new(kind: type, *_: Any, config: Any = None, **__: Any) -> Any:
        return object.__new__(_Inputs if _ours(config) else kind)

    ContinuousBatchingIOs.__new__ = staticmethod(new)


def _unless(owner: Any, name: str, applies: Callable[..., bool]) -> None:
    """Has a function do nothing, and give True, where `applies`. A version may lack it."""
    if (stock := getattr(owner, name, None)) is not None:

        @functools.wraps(stock)
        def hook(*args: Any, **kwargs: Any) -> Any:
            return applies(*args, **kwargs) or stock(*args, **kwargs)

        setattr(owner, name, hook)


def _keep_graphs_off_the_cpu(manager: Any) -> None:
    """The default goes by whether the machine has a GPU, and not by where the model is."""
    stock = manager.__init__

    @functools.wraps(stock)
    def create(
        self: Any,
        model: Any,
        generation_config: Any,
        continuous_batching_config: Any,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        settings = continuous_batching_config
        if _ours(model.config) and model.device.type == "cpu" and settings.use_cuda_graph is None:
            settings = copy.copy(settings)
            settings.use_cuda_graph = False
        stock(self, model, generation_config, settings, *args, **kwargs)

    manager.__init__ = create


def _ours(config: Any) -> bool:
    return getattr(config, "_attn_implementation", None) in _models.NAMES


def _all_full(config: Any) -> bool:
    if (kinds := getattr(config, "layer_types", None)) is not None:
        return set(kinds) == {"full_attention"}
    return getattr(config, "sliding_window", None) is None


def _needs_no_mask(config: Any = None, **which: Any) -> bool:
    return not which and _ours(config)


class _Inputs(ContinuousBatchingIOs):  # type: ignore[misc]
    """transformers makes each step as one that reads no cache, with the slots of its new keys."""

    def __init__(self, *, cache: Any, **arguments: Any) -> None:
        self._groups = _pages.take_over(cache)
        if self._groups:
            cache.update = _update
        super().__init__(cache=cache, **arguments)
        self._await_zeros()
        self._decodes = False
        self._table_size = 0, 0
        self._tables: dict[tuple[int, int], Tensor] = {}

    def reset(self) -> None:
        super().reset()
        self._await_zeros()

    def _await_zeros(self) -> None:
        """Its buffers are cleared on the current stream, at the start and after a warm-up.

        In 5.17 the stream that copies the first step into them does not wait for that, and on a
        busy GPU the zeros then erase it.
        """
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()

    def prepare_batch_tensors(
        self,
        requests_in_batch: list[Any],
        logits_processors: Any,
        use_block_table: bool = False,
        num_q_tokens: int = 0,
        max_kv_read: int = 0,
        use_padding: bool = False,
        use_decode_fast_path: bool = False,  # The older name of `use_block_table`.
    ) -> None:
        self._decodes = all(each.query_length == 1 for each in requests_in_batch)
        rows = [self._row(each.state, each.query_length) for each in requests_in_batch]
        reads = 0 if self._groups else max_kv_read
        super().prepare_batch_tensors(
            requests_in_batch, logits_processors, False, num_q_tokens, reads, use_padding
        )

        longest = max((len(blocks) for row in rows for blocks, _ in row), default=0)
        width = self.cache.max_blocks_per_request or _NARROWEST_TABLE
        while width < longest:  # Each width has graphs of its own.
            width *= 2
        count = self._get_num_sequences(use_padding)
        self._table_size = 1 << (count - 1).bit_length(), width
        table = np.zeros((count, len(self._groups), 1 + width), np.int32)
        for i, row in enumerate(rows):
            for j, (blocks, keys) in enumerate(row):
                table[i, j, : 1 + len(blocks)] = keys, *blocks
        self._table()[:count].copy_(torch.from_numpy(table))

    def _row(self, request: Any, queries: int) -> list[tuple[list[int], int]]:
        """What each group holds when it is attended. A ring takes several new keys only after."""
        name, past = request.request_id, request.position_offset
        return [
            group.blocks(name, past, past if group.window and not self._decodes else past + queries)
            for group in self._groups
        ]

    def _table(self) -> Tensor:
        """One for each size, at the address that a graph has captured."""
        if self._table_size not in self._tables:
            rows, width = self._table_size
            self._tables[rows, width] = torch.empty(
                (rows, len(self._groups), 1 + width),
                dtype=torch.int32,
                device=self.device,
                pin_memory=self.input_ids.is_pinned(),
            )
        return self._tables[self._table_size]

    def _transfer_inputs(self, other: "_Inputs", stream: Any, non_blocking: bool = False) -> None:
        super()._transfer_inputs(other, stream, non_blocking)
        other._decodes, other._table_size = self._decodes, self._table_size
        with torch.cuda.stream(stream):
            other._table().copy_(self._table(), non_blocking=non_blocking)

    def get_model_kwargs(self, use_padding: bool = False) -> dict[str, Any]:
        inputs: dict[str, Any] = super().get_model_kwargs(use_padding)
        tables = self._table()[: self._get_num_sequences(use_padding)]
        step = Step(self._groups, tables, self._decodes, inputs)
        return inputs | {"attention_mask": step.mask, "kiln_step": step}

    def _get_graph_key(self) -> tuple[int, ...]:
        return self.num_q_tokens, self.max_kv_read, self._decodes, *self._table_size


@torch.compiler.disable  # type: ignore[untyped-decorator, unused-ignore]
def _update(
    key_states: Tensor, value_states: Tensor, layer_idx: int, kwargs: Any = None
) -> tuple[Tensor, Tensor]:
    """Stands for the cache's `update`, which the newer versions' layers call before attention."""
    if not kwargs or "kiln_step" not in kwargs:
        raise Error(f"layer {layer_idx} is not given its model's keywords; use generate")
    kwargs["kiln_step"].update(key_states, value_states, layer_idx)
    return key_states, value_states
