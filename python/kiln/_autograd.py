"""Kiln has no backward pass. This lets a forward pass work, and makes the backward one fail."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from kiln._error import Error

Result = TypeVar("Result")


def forward_only(
    run: Callable[[], Result], inputs: Iterable[object], written: Iterable[object] = ()
) -> Result:
    """Calls `run`. A gradient that reaches its results, or what it has `written`, is an error."""
    tensors = [tensor for tensor in inputs if isinstance(tensor, Tensor)]
    if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise Error("a tensor has a tangent, and Kiln has no forward-mode derivative; detach it")
    sources = [tensor for tensor in tensors if tensor.requires_grad]
    if not sources or not torch.is_grad_enabled():
        return run()

    with torch.no_grad():
        result = run()
    barrier = _barrier(sources)
    for tensor in (*(result if isinstance(result, tuple) else (result,)), *written):
        if not isinstance(tensor, Tensor):
            raise Error(
                "a tensor requires grad, but a result is not PyTorch's and cannot carry that; "
                "detach it, or use torch.no_grad()"
            )
        # Writes no element, and still makes the tensor depend on the barrier. An autograd.Function
        # could do that for a new tensor, but torch.compile does not trace one that works in place.
        tensor[..., :0].copy_(barrier)
    return result


@torch.library.custom_op("kiln::barrier", mutates_args=())
def _barrier(sources: list[Tensor]) -> Tensor:
    """A scalar that depends on `sources`, and that no gradient can pass."""
    return sources[0].new_zeros((), dtype=torch.float32)


# An operator, so that it fails when a backward pass runs, and not when torch.compile traces one.
@torch.library.custom_op("kiln::refuse_backward", mutates_args=())
def _refuse_backward(gradient: Tensor) -> Tensor:
    raise Error(
        "Kiln has no backward pass, and a gradient has reached its attention; train with another "
        "implementation, or detach the result"
    )


def _remember_shapes(ctx: Any, inputs: tuple[list[Tensor]], output: Tensor) -> None:
    ctx.shapes = [source.shape for source in inputs[0]]


def _backward(ctx: Any, gradient: Tensor) -> list[Tensor]:
    refusal = _refuse_backward(gradient)
    return [refusal.expand(shape) for shape in ctx.shapes]


_barrier.register_fake(lambda sources: sources[0].new_empty((), dtype=torch.float32))
_barrier.register_autograd(_backward, setup_context=_remember_shapes)
_refuse_backward.register_fake(torch.empty_like)
