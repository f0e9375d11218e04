"""A causal mask that takes no memory until something other than Kiln reads it.

transformers has None for such a mask, and leaves its meaning to a flag on each layer. But some
layers have the wrong flag, and a model that drops queries cannot slice None to match.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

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
_METADATA = (
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES),
    *(getattr(Tensor, name) for name in _METHODS),
)


class _Whole:
    """What a mask and its slices share, as views share their storage."""

    def __init__(self, shape: tuple[int, ...], diagonal: int) -> None:
        self.shape = shape
        self.diagonal = diagonal
        self.built: Tensor | None = None


class CausalMask(Tensor):
    """A boolean `[B, 1, Sq, Sk]`, in which query i sees the keys up to i + `diagonal`.

    Slices of its queries and keys are of this type too. Any other operation builds the tensor,
    once, and works on that.
    """

    whole: _Whole
    corner: tuple[int, int]
    """The query and the key of the whole at which this starts."""

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in _METADATA:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **(kwargs or {}))
        if function is Tensor.__getitem__ and (part := _sliced(*args)) is not None:
            return part
        args, kwargs = tree_map_only(CausalMask, built, (args, kwargs or {}))
        return function(*args, **kwargs)


def causal_mask(shape: tuple[int, ...], diagonal: int, device: torch.device) -> CausalMask:
    return _part_of(_Whole(shape, diagonal), (0, 0), shape, device)


def diagonal_of(mask: CausalMask) -> int | None:
    """None once it has been built, since it may then have been written to."""
    if mask.whole.built is not None:
        return None
    return mask.whole.diagonal + mask.corner[0] - mask.corner[1]


def built(mask: CausalMask) -> Tensor:
    whole, (query, key) = mask.whole, mask.corner
    if whole.built is None:
        ones = torch.ones(whole.shape, dtype=torch.bool, device=mask.device)
        whole.built = ones.tril_(whole.diagonal)
    return whole.built[:, :, query : query + mask.shape[2], key : key + mask.shape[3]]


def _part_of(
    whole: _Whole, corner: tuple[int, int], shape: tuple[int, ...], device: torch.device
) -> CausalMask:
    mask = torch.empty((), dtype=torch.bool, device=device).expand(shape).as_subclass(CausalMask)
    mask.whole, mask.corner = whole, corner
    return mask


def _sliced(mask: Tensor, index: Any) -> CausalMask | None:
    """None unless the index is `[:, :, a:b]`, `[..., :c]` or their like, and hides no row."""
    if not isinstance(mask, CausalMask) or not isinstance(index, tuple):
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
    if mask.whole.diagonal + corner[0] < corner[1]:
        return None
    return _part_of(mask.whole, corner, (mask.shape[0], 1, len(queries), len(keys)), mask.device)
