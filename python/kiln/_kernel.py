"""Kernels as objects: to compile ahead of the first call, to inspect, or to force a choice."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict, Unpack

from kiln import _core, _dispatch
from kiln._attention import Options
from kiln._error import Error
from kiln._frameworks import Tensor
from kiln._schedule import Schedule
from kiln._variant import Variant


@dataclass(frozen=True, kw_only=True)
class Shape:
    """What is compiled in. Batch size, lengths, strides and all values are launch arguments."""

    topology: Literal["dense", "varlen", "paged"] = "dense"
    q_heads: int
    kv_heads: int = 0
    """0: the same as `q_heads`."""
    head_dim: int
    v_head_dim: int = 0
    """0: the same as `head_dim`."""
    page_size: int = 0
    mask: Literal["full", "causal", "window"] = "full"
    softcap: bool = False
    alibi: bool = False
    sinks: bool = False
    rope: Literal["none", "neox", "interleaved"] = "none"
    kv_dtype: object = None
    """None or "auto" for the type of q, or under 16-bit queries an FP8, such as "fp8"."""
    variant: Variant | None = None
    """Its values give their types, and serve the calls that pass no variant."""
    out_dtype: object = "auto"
    """Or "fp8", for a result that is quantised as it is stored."""
    sparse: Literal["none", "keys", "slots", "blocks"] = "none"
    """What lists name: a query's keys, slots of the pool, or the blocks of a block mask."""
    index_block: int = 0
    """The keys that an entry of a list stands for. 0: one."""
    scale_dtype: object = "auto"
    """Or "fp32", "fp8" or "ue8m0", if k and v have scales for each token."""
    scale_group: int = 0
    """The values that share such a scale. 0: all of a head's."""
    kv_tail: int = 0
    """The last columns of k, which are then stored apart in the type of q."""


@dataclass(frozen=True)
class Binary:
    """One of the compiled functions that a `Kernel` holds."""

    kernel: str
    key: str
    compiled: bool
    """False if it came from the cache."""
    registers: int
    spill_bytes: int


class KernelOptions(Options, total=False):
    cu_seqlens_q: Tensor | None
    cu_seqlens_k: Tensor | None
    block_table: Tensor | None
    cache_lens: Tensor | None
    k_new: Tensor | None
    v_new: Tensor | None


@dataclass(frozen=True)
class Kernel:
    """Every binary that one shape can need, loaded on one device. Made by `get_kernel`."""

    shape: Shape
    """With its defaults filled in."""
    dtype: str
    target: str
    binaries: tuple[Binary, ...]
    _loaded: _core.Kernel = field(repr=False, compare=False)
    _request: str = field(repr=False, compare=False)
    """The arguments of `_core.get_kernel` as JSON, which is what a graph can hold."""

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, **options: Unpack[KernelOptions]) -> Any:
        """As the attention function of its topology, with the further tensors as keywords."""
        return _dispatch.attend(self._loaded, q, k, v, self._with_variant(options), self._request)

    def schedule(
        self, q: Tensor, k: Tensor, v: Tensor, **options: Unpack[KernelOptions]
    ) -> Schedule:
        """As `kiln.schedule`, for the calls of this kernel."""
        return _dispatch.schedule(self._loaded, q, k, v, self._with_variant(options))

    def _with_variant(self, options: KernelOptions) -> KernelOptions:
        if options.get("variant") is None:
            options["variant"] = self.shape.variant
        return options


def get_kernel(
    shape: Shape,
    dtype: object,
    target: str | None = None,
    *,
    prefill: str | None = None,
    decode: str | None = None,
) -> Kernel:
    """The kernel for a shape: from memory, else the cache on disk, else the compiler.

    `dtype` is a name such as "bf16", or a framework's dtype. `target` is a name such as "cpu" or
    "sm_90"; by default the current GPU's, else the CPU. The kernel of a target that this machine
    lacks is compiled and cached, and cannot be called. `prefill` and `decode` force a kernel.
    """
    loaded = _core.get_kernel(_fields(shape), _dtype_name(dtype), target, prefill, decode)
    return _wrap(loaded, shape.variant, prefill, decode)


def _fields(shape: Shape) -> dict[str, Any]:
    if not isinstance(shape, Shape):
        raise Error(f"shape is {shape!r}; it must be a kiln.Shape")
    return dict(
        vars(shape),
        kv_dtype=_name_or_none(shape.kv_dtype),
        out_dtype=_name_or_none(shape.out_dtype),
        scale_dtype=_name_or_none(shape.scale_dtype),
    )


def _wrap(
    loaded: _core.Kernel, variant: Variant | None, prefill: str | None, decode: str | None
) -> Kernel:
    binaries = tuple(Binary(**binary) for binary in loaded.binaries())
    shape = Shape(**loaded.shape(), variant=variant)
    fields = loaded.shape() | {"variant": None, "variant_json": loaded.variant_json()}
    request = json.dumps([fields, loaded.dtype(), loaded.target(), prefill, decode])
    return Kernel(shape, loaded.dtype(), loaded.target(), binaries, loaded, request)


def _dtype_name(dtype: object) -> str:
    return dtype.__name__ if isinstance(dtype, type) else str(dtype)


def _name_or_none(dtype: object) -> str | None:
    return None if dtype is None or _dtype_name(dtype) == "auto" else _dtype_name(dtype)


class Stats(TypedDict):
    compiles: int
    """Binaries compiled."""
    disk_hits: int
    """Binaries read from the cache directory."""
    bundle_hits: int
    """Binaries read from a bundle."""
    remote_hits: int
    """Binaries read from the remote tier."""
    memory_hits: int
    """Calls that found their kernel loaded."""
    compile_seconds: float


def stats() -> Stats:
    """Where this process has got its kernels so far."""
    return _core.stats()
