"""Attention in one step of continuous batching."""

from collections.abc import Callable, Mapping
from typing import Any, Unpack

import torch
from torch import Tensor

import kiln
from kiln._attention import Options
from kiln._error import Error
from kiln.transformers import _lazy_mask, _masks
from kiln.transformers._pages import Group


class _NoMask(Tensor):
    """A model takes this for a mask that is ready, and makes none. It has no values to read."""

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function not in _lazy_mask.METADATA:
            raise _refusal("the model", "reads its attention mask")
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs or {})


class Step:
    """What the layers of a step share. It waits for nothing, so a CUDA graph can capture it."""

    def __init__(
        self, groups: list[Group], tables: Tensor, decodes: bool, inputs: Mapping[str, Any]
    ) -> None:
        """`tables [B, groups, 1 + W]` has each sequence's count of keys, and then its pages.

        `decodes` says that none has more than one query. `inputs` is what transformers has made
        for the model. Sequences that pad the step are empty, and its padded tokens are in none.
        """
        self._groups, self._tables, self._decodes = groups, tables, decodes
        self._slots = inputs["write_index"]
        self._cu_seqlens_q, self._cu_seqlens_k = inputs["cu_seq_lens_q"], inputs["cu_seq_lens_k"]
        self._tokens: int = inputs["input_ids"].shape[1]
        self.keywords = frozenset(inputs)
        """Those of transformers' own batching, which it hands down to every layer."""
        self.mask = tables.new_empty((1, 1, self._tokens, 0), dtype=torch.bool).as_subclass(_NoMask)
        self._updated: tuple[int, Tensor, Tensor] | None = None
        self._layers = sorted(layer for group in groups for layer in group.pools)
        self._turn = 0
        self._shared: dict[object, Any] = {}

    def update(self, key: Tensor, value: Tensor, layer: int) -> None:
        """Notes what a layer would have cached. `attend` stores it, when that is safe."""
        self._updated = layer, key, value

    def admit(self, module: object, mask: Tensor | None, others: Mapping[str, object]) -> None:
        """Raises if a layer hides or favours keys in a way of its own."""
        own = {"a mask of its own": None if mask is self.mask else mask, **others}
        for name, value in own.items():
            if value is not None:
                raise _refusal(module, f"passes {name}")

    @torch.compiler.disable  # type: ignore[untyped-decorator, unused-ignore]
    def attend(
        self,
        module: torch.nn.Module,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        window: int | None,
        options: Options,
    ) -> Any:
        """Takes the step's own tokens as `[1, H, T, D]`, and gives `[1, T, H, D]`."""
        q, k, v = (x[0].transpose(0, 1) for x in (query, key, value))
        if not self._groups:  # MLA: the model has expanded the latents of every key.
            [cu_seqlens_k] = self._cu_seqlens_k.values()
            bounds = self._cu_seqlens_q, cu_seqlens_k
            return kiln.attention_varlen(q, k, v, *bounds, **_with(options, causal=True))[None]

        layer = self._begin(module, key, value)
        index = next(i for i, group in enumerate(self._groups) if layer in group.pools)
        group, slots = self._groups[index], self._slots[index]
        pools = group.pools[layer]
        if window is not None and window != group.window:
            raise _refusal(module, f"has a window of {window}, and its cache one of {group.window}")

        if group.window is None or self._decodes:
            kiln.write_cache(k, v, *pools, slots)
            if group.window is None:
                return self._paged(index, q, pools, _with(options, causal=True))[None]
            return self._paged(index, q, pools, _with(options, variant=_ring(group.window)))[None]

        # New keys would overwrite some in the ring that earlier queries see, so they go in last.
        ring = _with(options, variant=_ring(group.window - 1), return_lse=True)
        old: tuple[Tensor, Tensor] = self._paged(index, q, pools, ring)
        new = self._among_themselves(q, k, v, group.window, options)
        kiln.write_cache(k, v, *pools, slots)
        return kiln.merge(*old, *new)[0][None]

    def _begin(self, module: Any, key: Tensor, value: Tensor) -> int:
        """Gives the layer's index."""
        layer: int | None = getattr(module, "layer_idx", None)
        if self._updated is not None:
            layer, cached_key, cached_value = self._updated
            if key is not cached_key or value is not cached_value:
                raise _refusal(module, "attends to other keys or values than those that it caches")
        if layer is None:
            raise _refusal(module, "has no layer_idx")
        # A layer that came twice would overwrite its keys. One that never comes may keep a state.
        if layer != (due := self._layers[self._turn]):
            raise _refusal(module, f"attends as layer {layer} where its cache expects layer {due}")
        if not self._turn:  # A step runs again to be captured, and must then plan again.
            self._shared.clear()
        self._turn = (self._turn + 1) % len(self._layers)
        return layer

    def _paged(self, index: int, q: Tensor, pools: tuple[Tensor, Tensor], options: Options) -> Any:
        kind = index, q.shape[1]
        if kind not in self._shared:
            rows = self._tables[:, index]
            one_each = self._decodes and len(rows) == self._tokens
            batch = rows[:, 1:], rows[:, 0].contiguous(), None if one_each else self._cu_seqlens_q
            self._shared[kind] = batch, kiln.schedule(q, *pools, *batch, **options)
        batch, schedule = self._shared[kind]
        return kiln.attention_paged(q, *pools, *batch, **_with(options, schedule=schedule))

    def _among_themselves(
        self, q: Tensor, k: Tensor, v: Tensor, window: int, options: Options
    ) -> tuple[Tensor, Tensor]:
        """The result and the log-sum-exp over the step's own keys, with a padded batch's kernel."""
        if window not in self._shared:
            first, last = _masks.documents(self._cu_seqlens_q, self._cu_seqlens_q, q[None])
            at = torch.arange(self._tokens, device=q.device)
            first, last = first.maximum(at - window + 1), last.minimum(at)
            self._shared[window] = _masks.runs_variant(first, last)
        options = _with(options, variant=self._shared[window], return_lse=True)
        if (sinks := options.get("sinks")) is not None:  # The ring's part has counted them.
            options["sinks"] = torch.full_like(sinks, -torch.inf)
        out, lse = kiln.attention(q[None], k[None], v[None], **options)
        return out[0], lse[0]


def _ring(reach: int) -> kiln.Variant:
    """A sequence's first query sees the last `reach` keys, and each later query one fewer."""
    return kiln.Variant(first_key="kv_len + q_idx - reach", reach=reach)


def _with(options: Options, **more: Unpack[Options]) -> Options:
    return options | more


def _refusal(culprit: object, cause: str) -> Error:
    name = culprit if isinstance(culprit, str) else type(culprit).__name__
    return Error(f"{name} {cause}, so Kiln cannot batch it continuously; use generate")
