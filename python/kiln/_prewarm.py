"""Getting kernels ahead of their first call: into the cache, or loaded in the background."""

import os
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from kiln import _core
from kiln._error import Error
from kiln._kernel import Kernel, Shape, _dtype_name, _fields, _name_or_none, _wrap


@dataclass(frozen=True)
class PrewarmReport:
    compiled: int
    """Binaries, each counted once."""
    cached: int
    failures: dict[str, Error]
    """By the description of each kernel that is not ready."""
    notes: tuple[str, ...]
    """What was assumed where a file is silent."""


def prewarm(
    *sources: str | os.PathLike[str] | Shape,
    jobs: int = 0,
    progress: Callable[[int, int], object] | None = None,
    **choices: object,
) -> PrewarmReport:
    """Fills the cache, as `kiln prewarm` does, and loads nothing.

    Each source is a `Shape`, or the path of a config.json, a model's folder, a manifest or a
    record. The choices are the command's flags, such as `tp=8` or `target=["sm_90", "sm_80"]`.
    `progress(done, total)` counts binaries. A kernel that fails gives a warning and is in the
    report, and stops no other.
    """
    lists = {key: _listed(key, value) for key, value in choices.items() if value is not None}
    files, parts = [], []
    for source in sources:
        if isinstance(source, Shape):
            parts.append({key: _listed(key, value) for key, value in vars(source).items()} | lists)
        elif isinstance(source, str | os.PathLike):
            files.append(os.fsencode(source))
        else:
            raise Error(f"a source is {source!r}; it must be a path or a kiln.Shape")
    plans = [(files, lists)] if files or not sources else []
    plans += [([], part) for part in parts]

    def warn(text: str) -> None:
        warnings.warn(text, RuntimeWarning, stacklevel=3)

    compiled, cached, failed, notes = _core.prewarm(plans, jobs, progress, warn)
    failures = {kernel: Error(message, code) for kernel, message, code in failed}
    for kernel, error in failures.items():
        warn(f"cannot prewarm {kernel}: {error}")
    return PrewarmReport(compiled, cached, failures, tuple(notes))


def _listed(key: str, value: object) -> list[object]:
    values = list(value) if isinstance(value, list | tuple | set | range) else [value]
    return [_name_or_none(dtype) for dtype in values] if key.endswith("dtype") else [*values]


def get_kernel_async(
    shape: Shape,
    dtype: object,
    target: str | None = None,
    *,
    prefill: str | None = None,
    decode: str | None = None,
) -> Future[Kernel]:
    """`get_kernel` for the device that is current now, in the background.

    The future gives the kernel or its error, and cannot be cancelled. `asyncio.wrap_future` makes
    it awaitable.
    """
    wait = _core.begin_kernel(_fields(shape), _dtype_name(dtype), (target, prefill, decode))
    future: Future[Kernel] = Future()
    future.set_running_or_notify_cancel()

    def settle() -> None:
        try:
            kernel = _wrap(wait(), shape.variant, prefill, decode)
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(kernel)

    # No daemon: the interpreter must not shut down under a thread that is inside Kiln.
    threading.Thread(target=settle, name="kiln", daemon=False).start()
    return future
