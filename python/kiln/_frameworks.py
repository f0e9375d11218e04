"""What DLPack leaves to each library of arrays: allocation, streams, and types that it lacks.

The extension calls these on every launch. No library is imported here: one whose tensor has been
passed is loaded already.
"""

import functools
import sys
from typing import Any, TypeAlias

from kiln._error import Error

Tensor: TypeAlias = Any
"""Anything with a `__dlpack__` method."""

Exported: TypeAlias = tuple[object, str | None, Tensor | None]
"""A DLPack producer or capsule; the elements' type, if it holds integers in their place; and
PyTorch's tensor whose storage must hold it, since a view can outlive or outgrow that.

None in place of the first says that the tensor is writable, and has DLPack's C exchange API.
"""


_NARROW = "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e8m0fnu", "float4_e2m1fn_x2"


class NeedsTorch(BaseException):
    """Ends a call before it has written anything, so that it is made again under PyTorch's eye.

    The extension would take an `Exception` for a fault of the tensor, and report it as such.
    """


class Framework:
    """Any DLPack producer. It can allocate if it follows the array API standard."""

    def export(self, tensor: Tensor, written: bool) -> Exported:
        """Shares the tensor's memory, with no copy, or raises the reason why not."""
        if not hasattr(tensor, "__dlpack__"):
            raise TypeError(f"its type, {type(tensor).__name__}, has no __dlpack__ method")
        return tensor, None, None

    def detach(self, tensor: Tensor) -> Tensor:
        """A tensor with the same type and axes that can be exported, and is not to be read."""
        return tensor

    def mark_written(self, tensor: Tensor) -> None:
        """Tells the library that Kiln is going to change the tensor."""

    def empty(self, like: Tensor, shape: tuple[int, ...], dtype: str) -> Tensor | None:
        """A row-major tensor on the device of `like`, or None if there is no way to make one."""
        if not hasattr(like, "__array_namespace__"):
            return None
        namespace = like.__array_namespace__()
        if not hasattr(namespace, dtype):
            return None
        return namespace.empty(shape, dtype=getattr(namespace, dtype), device=like.device)

    def current_stream(self, gpu: int) -> int | None:
        """The `cudaStream_t` on which work is queued. With None, Kiln waits for its launches."""
        return None


class NumPy(Framework):
    def __init__(self, module: Any) -> None:
        self._module = module

    def export(self, tensor: Tensor, written: bool) -> Exported:
        # These come from ml_dtypes, and NumPy exports only its own types.
        dtype = tensor.dtype.type.__name__
        if dtype == "bfloat16" or dtype in _NARROW:
            return tensor.view(f"u{tensor.itemsize}"), dtype, None
        return tensor, None, None

    def empty(self, like: Tensor, shape: tuple[int, ...], dtype: str) -> Tensor | None:
        try:
            return self._module.empty(shape, dtype)
        except TypeError:
            raise Error(f"a new {dtype} array needs `import ml_dtypes` first") from None


class CuPy(NumPy):
    def export(self, tensor: Tensor, written: bool) -> Exported:
        array: Tensor
        array, dtype, _ = super().export(tensor, written)
        # By default the null stream would be made to wait, which breaks a graph capture.
        return array.__dlpack__(stream=-1), dtype, None

    def empty(self, like: Tensor, shape: tuple[int, ...], dtype: str) -> Tensor | None:
        if dtype in _NARROW:
            raise Error(f"CuPy has no arrays of {dtype}; give an `out` from another library")
        with like.device:
            return super().empty(like, shape, dtype)

    def current_stream(self, gpu: int) -> int:
        return int(self._module.cuda.get_current_stream(gpu).ptr)


class Torch(Framework):
    """python/src/torch.h takes a short cut past `export` and `empty` for ordinary tensors."""

    def __init__(self, module: Any) -> None:
        self.torch = module
        # Several times quicker than `__dlpack__`, and it takes tensors on any GPU.
        self._to_dlpack = module.utils.dlpack.to_dlpack
        self._increment_version = module.autograd.graph.increment_version
        self._plain = module.Tensor
        self._narrow = {getattr(module, name): name for name in _NARROW if hasattr(module, name)}
        self._exchanges = hasattr(module.Tensor, "__dlpack_c_exchange_api__")  # Quicker still.

    def export(self, tensor: Tensor, written: bool) -> Exported:
        if tensor.requires_grad and self.torch.is_grad_enabled():
            raise NeedsTorch
        if type(tensor) is not self._plain and intercepts(tensor):
            raise NeedsTorch
        if tensor.is_neg():  # Its memory holds the opposite of its values.
            if written:
                raise ValueError("it is written to, but it is a negated view")
            return self._to_dlpack(tensor.resolve_neg()), None, None
        if tensor.dtype in self._narrow:  # Only recent versions export these.
            held = self._narrow[tensor.dtype]
            return self._to_dlpack(tensor.view(self.torch.uint8)), held, tensor
        return None if self._exchanges else self._to_dlpack(tensor), None, tensor

    def detach(self, tensor: Tensor) -> Tensor:
        if intercepts(tensor):
            return self.torch.empty([1] * tensor.ndim, dtype=tensor.dtype)
        return tensor.detach()

    def mark_written(self, tensor: Tensor) -> None:
        # Or a backward pass that has saved it would use the new values.
        self._increment_version(tensor)

    def empty(self, like: Tensor, shape: tuple[int, ...], dtype: str) -> Tensor:
        return like.new_empty(size=shape, dtype=getattr(self.torch, dtype))

    def current_stream(self, gpu: int) -> int:
        # `torch.cuda.current_stream` builds an object, which costs as much as the launch.
        return int(self.torch._C._cuda_getCurrentRawStream(gpu))


def intercepts(tensor: Tensor) -> bool:
    """Whether a PyTorch tensor's class takes over operators, so that only it knows its values."""
    return bool(
        type(tensor).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__
    )


_KNOWN = (("numpy", "ndarray", NumPy), ("torch", "Tensor", Torch), ("cupy", "ndarray", CuPy))
_adapters: dict[type, Framework] = {}  # Threads that miss the cache at once must agree on one.


@functools.cache
def framework_of(kind: type) -> Framework:
    """The same object for a library's tensor type and for all its subclasses."""
    for library, type_name, adapter in _KNOWN:
        module = sys.modules.get(library)
        if module is not None and issubclass(kind, base := getattr(module, type_name)):
            return _adapters.setdefault(base, adapter(module))
    return Framework()
