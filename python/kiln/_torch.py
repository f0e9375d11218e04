"""The calls that PyTorch must know of: those that it traces, those that autograd follows, and those
on subclasses that take over its operators."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from kiln import _block_mask, _core, _torch_ops
from kiln._autograd import forward_only
from kiln._error import Error
from kiln._frameworks import intercepts


def attend(
    kernel: str | _core.Kernel,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    keywords: Mapping[str, object],
    request: str,
    watched: bool,
) -> Any:
    arguments = _torch_ops.flatten(q, k, v, keywords)
    written = [arguments[name] for name in _torch_ops.written_names(keywords)]
    launch: Any = _block_mask.attend
    if _needs_operator(watched, arguments.values()):
        launch, kernel = _torch_ops.attend, request or kernel
    return forward_only(lambda: launch(kernel, q, k, v, keywords), arguments.values(), written)


def write_cache(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    keywords: Mapping[str, object],
    watched: bool,
) -> None:
    inputs = k, v, k_cache, v_cache, *keywords.values()
    launch: Any = _torch_ops.write_cache if _needs_operator(watched, inputs) else _core.write_cache
    forward_only(lambda: launch(k, v, k_cache, v_cache, keywords) or (), inputs, (k_cache, v_cache))


def quantize(*arguments: Any, watched: bool) -> Tensor:
    launch: Callable[..., Tensor] = _core.quantize
    if _needs_operator(watched, arguments):
        launch = _torch_ops.quantize
    return forward_only(lambda: launch(*arguments), arguments)


def merge(*tensors: Any, watched: bool) -> tuple[Tensor, Tensor]:
    launch: Callable[..., tuple[Tensor, Tensor]] = _core.merge
    if _needs_operator(watched, tensors):
        launch = _torch_ops.merge
    return forward_only(lambda: launch(*tensors), tensors)


def untraced(fill: Callable[..., Any], *arguments: Any) -> Any:
    """A schedule or a block mask is made between graphs, and is an input of those that follow."""
    return torch.compiler.disable(_eagerly)(fill, *arguments)


def _eagerly(fill: Callable[..., Any], *arguments: Any) -> Any:
    if torch._C._is_tracing() or torch._C._len_torch_dispatch_stack() > 0:
        raise Error(
            "a block mask or a schedule cannot be traced; make it beforehand, and pass it in"
        )
    with _torch_ops.below_dispatch():
        return fill(*arguments)


def _needs_operator(watched: bool, arguments: Iterable[object]) -> bool:
    if not torch.compiler.is_dynamo_compiling() and torch._C._is_tracing():
        raise Error("torch.jit.trace cannot record Kiln's calls; use torch.export or torch.compile")
    return watched or any(isinstance(each, Tensor) and intercepts(each) for each in arguments)
