"""Kiln as an attention back end of SGLang: `--attention-backend kiln`."""

from kiln.sglang import _drafts
from kiln.sglang._backend import KilnBackend

__all__ = ["KilnBackend"]

_drafts.register()
