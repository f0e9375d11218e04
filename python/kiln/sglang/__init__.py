"""Kiln as an attention back end of SGLang: `--attention-backend kiln`."""

from typing import Any

from kiln.sglang import _drafts
from kiln.sglang._backend import KilnBackend
from kiln.sglang._sparse import SparseBackend, is_sparse

__all__ = ["KilnBackend", "SparseBackend", "create"]


def create(runner: Any) -> KilnBackend | SparseBackend:
    """The back end for a runner's model."""
    return SparseBackend(runner) if is_sparse(runner) else KilnBackend(runner)


_drafts.register()
