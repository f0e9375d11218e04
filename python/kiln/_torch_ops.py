"""The operations as PyTorch operators, which is how torch.compile and its like get to see them.

An operator takes lists of tensors, integers and so on, and the names of their items in one string.
So it serves every keyword, and the extension remains the one place that checks them.
"""

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from kiln import _block_mask, _core
from kiln._error import Error
from kiln._frameworks import NeedsTorch
from kiln._schedule import Schedule
from kiln._variant import Variant

# What the operator's lists hold, after the first: the tensors that it writes.
_KINDS: tuple[Any, ...] = (Tensor, bool, (int, torch.SymInt), (float, torch.SymFloat), str)
_GROUPS = (
    "str names, Tensor(a!)[] written, Tensor[] read, bool[] flags, SymInt[] integers, "
    "float[] reals, str[] texts"
)
_CACHE_PARTS = ("k_group_scales", "v_group_scales", "k_tail", "v_tail")
_VARIANT_PARTS = ("score", "mask", "first_key", "last_key", "is_tensor_mask")


def written_names(keywords: Mapping[str, object]) -> list[str]:
    """Of the arguments that an attention call writes to."""
    appends = keywords.get("k_new") is not None
    optional = ["out", "lse", "max_logits", *(_CACHE_PARTS if appends else ())]
    return ["k", "v"] * appends + [name for name in optional if keywords.get(name) is not None]


def attend(topology: str, q: Tensor, k: Tensor, v: Tensor, keywords: Mapping[str, object]) -> Any:
    """`_core.attend`, through the dispatcher. A kernel's request may stand for `topology`."""
    flat, written = flatten(q, k, v, keywords), written_names(keywords)
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        if not isinstance(tensor, Tensor):
            raise Error(f"{name} cannot be traced; it must be a PyTorch tensor, as the others are")
    out, lse = _attend(topology, *_grouped(flat, written))
    out, lse = flat.get("out", out), flat.get("lse", lse)
    return (out, lse) if flat.get("return_lse") else out


def write_cache(
    k: Tensor, v: Tensor, k_cache: Tensor, v_cache: Tensor, keywords: Mapping[str, object]
) -> None:
    """Likewise `_core.write_cache`."""
    flat = _parts({"k": k, "v": v, "k_cache": k_cache, "v_cache": v_cache, **keywords})
    _write_cache(*_grouped(flat, ["k_cache", "v_cache", *_CACHE_PARTS]))


def quantize(x: Tensor, scale: object, hadamard: object, out: Tensor | None) -> Tensor:
    """Likewise `_core.quantize`."""
    new: Tensor = _quantize(
        *_grouped(_parts({"x": x, "scale": scale, "hadamard": hadamard, "out": out}), ["out"])
    )
    return new if out is None else out


def merge(*tensors: Tensor | None) -> tuple[Tensor, Tensor]:
    """Likewise `_core.merge`."""
    out, lse = (
        new if given is None else given.copy_(new)
        for given, new in zip(tensors[4:], _merge(*tensors[:4]), strict=True)
    )
    return out, lse


def _grouped(flat: Mapping[str, Any], written: list[str]) -> list[Any]:
    """As an operator takes them: the names, and then a list for each kind."""
    groups: list[dict[str, Any]] = [{} for _ in range(1 + len(_KINDS))]
    for name, value in flat.items():
        if name in written and not isinstance(value, torch.Tensor):
            raise Error(f"{name} is written to, so it must be a tensor of PyTorch's to be traced")
        groups[0 if name in written else 1 + _kind_of(name, value)][name] = value
    names = " ".join([name for group in groups for name in group])
    return [names, *[list(group.values()) for group in groups]]


def _kind_of(name: str, value: object) -> int:
    for index, kind in enumerate(_KINDS):
        if isinstance(value, kind):
            return index
    raise Error(f"{name} cannot be traced; use PyTorch's tensors, and Python's numbers")


def flatten(q: Tensor, k: Tensor, v: Tensor, keywords: Mapping[str, object]) -> dict[str, Any]:
    """The arguments of an attention call, with those that have parts taken apart."""
    return _parts({"q": q, "k": k, "v": v, **keywords})


def _parts(flat: dict[str, Any]) -> dict[str, Any]:
    if isinstance(flat.get("kv_dtype"), torch.dtype):
        flat["kv_dtype"] = str(flat["kv_dtype"])
    if isinstance(flat.get("window"), (tuple, list)) and len(flat["window"]) == 2:
        flat["window.left"], flat["window.right"] = flat.pop("window")
    if isinstance(flat.get("variant"), Variant):
        variant = flat.pop("variant")
        flat.update({f"variant.{part}": getattr(variant, part) for part in _VARIANT_PARTS})
        flat.update({f"values.{name}": value for name, value in variant.values.items()})
    if isinstance(flat.get("schedule"), Schedule):
        schedule = flat.pop("schedule")
        flat["schedule.memory"] = schedule._memory
        flat.update({f"schedule.{i}": figure for i, figure in enumerate(schedule._made_for)})
    return {name: value for name, value in flat.items() if value is not None}


def _unflatten(names: str, groups: tuple[list[Any], ...]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for name, value in zip(names.split(), itertools.chain(*groups), strict=True):
        whole, _, part = name.partition(".")
        if part:
            arguments.setdefault(whole, {})[part] = value
        else:
            arguments[name] = value
    if isinstance(window := arguments.get("window"), dict):
        arguments["window"] = window["left"], window["right"]
    if isinstance(parts := arguments.get("variant"), dict):
        arguments["variant"] = variant = Variant(**arguments.pop("values", {}))
        for part, value in parts.items():
            setattr(variant, part, value)
    if isinstance(parts := arguments.get("schedule"), dict):
        arguments["schedule"] = Schedule(parts.pop("memory"), tuple(parts.values()))
    return arguments


@functools.lru_cache(maxsize=256)
def _requested_kernel(request: str, device: torch.device) -> _core.Kernel:
    with torch.cuda.device(device if device.type == "cuda" else -1):
        return _core.get_kernel(*json.loads(request))


@contextlib.contextmanager
def below_dispatch() -> Iterator[None]:
    try:
        with torch.no_grad():
            yield
    except NeedsTorch:
        raise Error("a subclass of torch.Tensor gave Kiln no plain tensor; unwrap it") from None


@torch.library.custom_op(
    "kiln::attend",
    mutates_args={"written"},
    schema=f"(str topology, {_GROUPS}) -> (Tensor, Tensor)",
)
def _attend(topology: str, names: str, *groups: list[Any]) -> tuple[Tensor, Tensor]:
    """Gives `(out, lse)`. One that the caller has passed, or does not want, is left empty."""
    keywords = _unflatten(names, groups)
    q, k, v = keywords.pop("q"), keywords.pop("k"), keywords.pop("v")
    kernel = topology if topology.isalpha() else _requested_kernel(topology, q.device)
    with below_dispatch():
        result = _block_mask.attend(kernel, q, k, v, keywords)
    out, lse = result if keywords.get("return_lse") else (result, q.new_empty(0))
    out = q.new_empty(0) if "out" in keywords else out
    return out, q.new_empty(0) if "lse" in keywords else lse


@_attend.register_fake
def _(topology: str, names: str, *groups: list[Any]) -> tuple[Tensor, Tensor]:
    arguments = _unflatten(names, groups)
    q, v = arguments["q"], arguments["v"]
    out, lse = q.new_empty(0), q.new_empty(0)
    if "out" not in arguments:
        dtype = torch.bfloat16 if q.dtype == torch.float8_e4m3fn else q.dtype
        if not topology.isalpha() and json.loads(topology)[0].get("out_dtype") == "fp8":
            dtype = torch.float8_e4m3fn
        out = q.new_empty((*q.shape[:-1], _value_dim(topology, v, arguments)), dtype=dtype)
    if arguments.get("return_lse") and "lse" not in arguments:
        lse = q.new_empty(q.shape[:-1], dtype=torch.float32)
    return out, lse


def _value_dim(topology: str, v: Tensor, arguments: Mapping[str, Any]) -> int:
    if not topology.isalpha():
        return int(json.loads(topology)[0]["v_head_dim"])
    pairs = re.search("fp4|e2m1", f"{v.dtype} {arguments.get('kv_dtype')}".lower()) is not None
    tail: int = arguments["v_tail"].shape[-1] if "v_tail" in arguments else 0
    return v.shape[-1] * (2 if pairs else 1) + tail


@torch.library.custom_op("kiln::write_cache", mutates_args={"written"}, schema=f"({_GROUPS}) -> ()")
def _write_cache(names: str, *groups: list[Any]) -> None:
    keywords = _unflatten(names, groups)
    k, v, k_cache, v_cache = (keywords.pop(name, None) for name in ("k", "v", "k_cache", "v_cache"))
    with below_dispatch():
        _core.write_cache(k, v, k_cache, v_cache, keywords)


@torch.library.custom_op(
    "kiln::quantize", mutates_args={"written"}, schema=f"({_GROUPS}) -> Tensor"
)
def _quantize(names: str, *groups: list[Any]) -> Tensor:
    """Its result is empty if the caller has passed `out`."""
    given = _unflatten(names, groups)
    hadamard: Any = given.get("hadamard")  # None is dropped on the way here, and refused below.
    with below_dispatch():
        out: Tensor = _core.quantize(given["x"], given.get("scale"), hadamard, given.get("out"))
    return out.new_empty(0) if "out" in given else out


@_quantize.register_fake
def _(names: str, *groups: list[Any]) -> Tensor:
    given = _unflatten(names, groups)
    x: Tensor = given["x"]
    return x.new_empty(0 if "out" in given else x.shape, dtype=torch.float8_e4m3fn)


@torch.library.custom_op("kiln::merge", mutates_args=())
def _merge(out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor) -> tuple[Tensor, Tensor]:
    with below_dispatch():
        return _core.merge(out_a, lse_a, out_b, lse_b, None, None)


@_merge.register_fake
def _(out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor) -> tuple[Tensor, Tensor]:
    return out_a.new_empty(out_a.shape), lse_a.new_empty(lse_a.shape)
