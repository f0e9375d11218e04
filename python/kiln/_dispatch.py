"""A call goes straight to the extension, unless PyTorch must know of it. Imports no library."""

import sys
from collections.abc import Mapping
from typing import Any

from kiln import _core
from kiln._frameworks import NeedsTorch, Tensor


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
    watched = _is_watched(q)
    if not watched:
        try:
            return _core.attend(kernel, q, k, v, keywords)
        except NeedsTorch:
            pass
    from kiln import _torch

    return _torch.attend(kernel, q, k, v, keywords, request, watched)


def merge(*tensors: Tensor) -> tuple[Tensor, Tensor]:
    watched = _is_watched(tensors[0])
    if not watched:
        try:
            return _core.merge(*tensors)
        except NeedsTorch:
            pass
    from kiln import _torch

    return _torch.merge(tensors, watched)


def _is_watched(tensor: Tensor) -> bool:
    """Whether PyTorch is recording what happens to it, and would miss a write through a pointer."""
    torch: Any = sys.modules.get("torch")
    return isinstance(tensor, getattr(torch, "Tensor", ())) and (
        torch.compiler.is_dynamo_compiling()
        or torch._C._len_torch_dispatch_stack() > 0  # torch.export, make_fx, FakeTensorMode
        or torch._C._is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
    )
