"""A call goes straight to the extension, unless PyTorch must know of it. Imports no library."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from kiln import _block_mask, _core
from kiln._block_mask import BlockMask
from kiln._frameworks import NeedsTorch, Tensor
from kiln._schedule import Schedule

Made = TypeVar("Made")


def attend(
    kernel: str | _core.Kernel,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    keywords: Mapping[str, object],
    request: str = "",
) -> Any:
    """With the kernel of this topology that the arguments call for, or with a loaded one, for which
    a graph holds the `request`."""
    if "block_mask" in keywords:
        keywords = _block_mask.as_lists(q, k, keywords)
    watched = _is_watched(q)
    if not watched:
        try:
            if "variant" in keywords:
                return _block_mask.attend(kernel, q, k, v, keywords)
            return _core.attend(kernel, q, k, v, keywords)
        except NeedsTorch:
            pass
    from kiln import _torch

    return _torch.attend(kernel, q, k, v, keywords, request, watched)


def schedule(
    kernel: _core.Kernel | None, q: Tensor, k: Tensor, v: Tensor, keywords: Mapping[str, Any]
) -> Schedule:
    return _between_graphs(_fill, q, kernel, q, k, v, keywords)


def block_mask(topology: str, q: Tensor, *rest: Any) -> BlockMask:
    return _between_graphs(_block_mask.make, q, topology, q, *rest)


def _between_graphs(make: Callable[..., Made], lead: Tensor, *arguments: Any) -> Made:
    if not _is_watched(lead):
        try:
            return make(*arguments)
        except NeedsTorch:
            pass
    from kiln import _torch

    made: Made = _torch.untraced(make, *arguments)
    return made


def _fill(
    kernel: _core.Kernel | None, q: Tensor, k: Tensor, v: Tensor, keywords: Mapping[str, Any]
) -> Schedule:
    memory, made_for = _core.schedule(kernel, q, k, v, keywords)
    refilled: Schedule | None = keywords.get("schedule")
    return refilled or Schedule(memory, tuple(made_for))


def _operation(name: str) -> Callable[..., Any]:
    """One whose function has the same name and arguments in `_core` and in `_torch`."""
    direct = getattr(_core, name)

    def call(*arguments: Any) -> Any:
        watched = _is_watched(arguments[0])
        if not watched:
            try:
                return direct(*arguments)
            except NeedsTorch:
                pass
        from kiln import _torch

        return getattr(_torch, name)(*arguments, watched=watched)

    return call


write_cache: Callable[..., None] = _operation("write_cache")
quantize: Callable[..., Tensor] = _operation("quantize")
merge: Callable[..., tuple[Tensor, Tensor]] = _operation("merge")


def _is_watched(tensor: Tensor) -> bool:
    """Whether PyTorch is recording what happens to it, and would miss a write through a pointer."""
    torch: Any = sys.modules.get("torch")
    return isinstance(tensor, getattr(torch, "Tensor", ())) and (
        torch.compiler.is_dynamo_compiling()
        or torch._C._len_torch_dispatch_stack() > 0  # torch.export, make_fx, FakeTensorMode
        or torch._C._is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
    )
