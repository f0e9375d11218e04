"""A mask that is not built until something other than Kiln reads it.

transformers has None for a causal mask, and leaves its meaning to a flag on each layer. But some
layers have the wrong flag, and a model that drops queries cannot slice None to match. For any other
it has a byte for each query and key.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from transformers.utils.import_utils import is_tracing

from kiln.transformers import _patterns
from kiln.transformers._patterns import Pattern

_ALL = slice(None)
# What needs no values. torch.compile asks for most of these of a tensor that it is given.
_PROPERTIES = (
    *("shape", "ndim", "dtype", "device", "layout", "is_cuda", "is_cpu", "is_meta"),
    *("is_sparse", "is_nested", "is_quantized", "is_mkldnn"),
    *("requires_grad", "is_leaf", "grad", "grad_fn", "_base", "_version"),
)
_METHODS = (
    *("size", "dim", "numel", "__len__", "is_floating_point", "is_complex", "element_size"),
    *("stride", "storage_offset", "untyped_storage", "_is_view"),
    *("is_conj", "is_neg", "is_inference"),
)
METADATA = (
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES),
    *(getattr(Tensor, name) for name in _METHODS),
)


class _Whole:
    """What a mask and its slices share, as views share their storage."""

    def __init__(self, shape: tuple[int, ...], pattern: Pattern) -> None:
        self.shape = shape
        self.pattern = pattern
        self.built: Tensor | None = None


class LazyMask(Tensor):
    """A boolean `[B, 1, Sq, Sk]` that holds only a pattern.

    Slices of its queries and keys are of this type too, as is a copy on another device. Any other
    operation builds the tensor, once, and works on that.
    """

    whole: _Whole
    corner: tuple[int, int]
    """The query and the key of the whole at which this starts."""
    extents: tuple[int, ...]
    """Its `shape`, without the microseconds that `__torch_function__` would cost each layer."""

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in METADATA:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **kwargs)
        if function is Tensor.contiguous:
            return args[0]
        if function is Tensor.__getitem__ and (part := _sliced(*args)) is not None:
            return part
        if function is Tensor.to and (moved := _moved(*args, **kwargs)) is not None:
            return moved
        args, kwargs = tree_map_only(LazyMask, built, (args, kwargs))
        return function(*args, **kwargs)


def lazy_mask(shape: tuple[int, ...], pattern: Pattern, device: torch.device) -> LazyMask:
    return _part_of(_Whole(shape, pattern), (0, 0), shape, device)


def pattern_of(mask: LazyMask) -> Pattern | None:
    """None if it may have been written to."""
    tensor = mask.whole.built
    if tensor is not None and (is_tracing() or tensor.is_inference() or tensor._version):
        return None
    pattern = mask.whole.pattern
    return pattern if mask.extents == mask.whole.shape else pattern.part(*_place(mask))


def built(mask: LazyMask) -> Tensor:
    whole = mask.whole
    if whole.built is None:
        with versioned():
            whole.built = _patterns.build(whole.pattern, whole.shape, mask.device)
    queries, keys = _place(mask)
    return whole.built[:, :, queries, keys]


def versioned() -> AbstractContextManager[Any]:
    """Makes tensors that count the writes to them, as those of inference mode do not."""
    return nullcontext() if is_tracing() else torch.inference_mode(False)


def _place(mask: LazyMask) -> tuple[slice, slice]:
    (query, key), shape = mask.corner, mask.extents
    return slice(query, query + shape[2]), slice(key, key + shape[3])


def _part_of(
    whole: _Whole, corner: tuple[int, int], shape: tuple[int, ...], device: torch.device
) -> LazyMask:
    mask = torch.empty((), dtype=torch.bool, device=device).expand(shape).as_subclass(LazyMask)
    mask.whole, mask.corner, mask.extents = whole, corner, shape
    return mask


def _sliced(mask: Tensor, index: Any) -> LazyMask | None:
    """None unless the index is `[:, :, a:b]`, `[..., :c]` or their like."""
    if not isinstance(mask, LazyMask) or not isinstance(index, tuple):
        return None
    if index and index[0] is Ellipsis:
        index = (_ALL,) * (5 - len(index)) + index[1:]
    index += (_ALL,) * (4 - len(index))
    if not all(isinstance(part, slice) and part.step is None for part in index):
        return None
    if len(index) != 4 or index[:2] != (_ALL, _ALL):
        return None
    queries, keys = range(mask.shape[2])[index[2]], range(mask.shape[3])[index[3]]
    corner = mask.corner[0] + queries.start, mask.corner[1] + keys.start
    return _part_of(mask.whole, corner, (mask.shape[0], 1, len(queries), len(keys)), mask.device)


def _moved(mask: Tensor, where: Any = None, *others: Any, **options: Any) -> LazyMask | None:
    """None unless `to` is given only a device, as for a model that spans several."""
    if not isinstance(mask, LazyMask) or not isinstance(where, (torch.device, str, int)):
        return None
    if others or set(options) - {"non_blocking"}:
        return None
    device = torch.empty(0, device=where).device
    if device == mask.device:
        return mask
    pattern = pattern_of(mask)
    return None if pattern is None else lazy_mask(mask.shape, pattern.to(device), device)
