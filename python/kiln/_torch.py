"""The calls that PyTorch must know of: those that it traces, and those that autograd follows."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from kiln import _core, _torch_ops
from kiln._autograd import forward_only
from kiln._error import Error


def attend(
    kernel: str | _core.Kernel,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    keywords: Mapping[str, object],
    watched: bool,
) -> Any:
    launch: Any = _torch_ops.attend if watched else _core.attend
    if watched and not isinstance(kernel, str):
        if not torch.compiler.is_dynamo_compiling():
            raise Error("a Kernel cannot be traced; call kiln.attention or its like instead")
        launch = _attend_outside_graph
    arguments = _torch_ops.flatten(q, k, v, keywords)
    written = [arguments[name] for name in _torch_ops.written_names(keywords)]
    return forward_only(lambda: launch(kernel, q, k, v, keywords), arguments.values(), written)


def merge(tensors: tuple[Tensor, ...], watched: bool) -> tuple[Tensor, Tensor]:
    launch: Callable[..., tuple[Tensor, Tensor]] = _torch_ops.merge if watched else _core.merge
    return forward_only(lambda: launch(*tensors), tensors)


_attend_outside_graph = torch.compiler.disable(_core.attend, reason="a kiln.Kernel is opaque")
